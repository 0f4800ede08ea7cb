"""One copy of an environment, played episode after episode, and the spaces its agents share."""

from itertools import count
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from marl_nb.core.lifecycle import IDLE_LIMIT, Agent, Lifecycle, LifecycleError, Moment, snapshot

PADDING = {"observation": "PadObservationsParallelV1", "action": "PadActionSpaceParallelV1"}

_episode_numbers = count()


class SharedSpaces:
    """The one observation space and the one action space that every agent must have."""

    def __init__(self, env: ParallelEnv) -> None:
        agents = list(getattr(env, "possible_agents", None) or _first_to_act(env))
        self.first = agents[0]
        self.observation = env.observation_space(self.first)
        self.action = env.action_space(self.first)
        self._known: set[Agent] = set()
        for agent in agents:
            self.check(env, agent)
        self._known.update(agents)

    def check(self, env: ParallelEnv, agent: Agent) -> None:
        """Refuse an agent whose spaces differ from the first one's."""
        if agent in self._known:
            return
        for kind, wrapper in PADDING.items():
            shared, own = getattr(self, kind), getattr(env, f"{kind}_space")(agent)
            if own is not shared and own != shared:
                raise ValueError(
                    f"One shared policy needs one {kind} space, but agent {self.first!r} has "
                    f"{shared} and agent {agent!r} has {own}. Pad them to one size in make_env, "
                    f"with pettingzoo.utils.wrappers.{wrapper}(env). SuperSuit's padding loses "
                    "the rewards of an agent that is away."
                )


def _first_to_act(env: ParallelEnv) -> list[Agent]:
    copy = Copy(env)
    copy.seeds = np.random.default_rng(0)
    copy.reset()
    while not copy.books.moment.acting:
        copy.step({})
    return list(copy.books.moment.acting)


class Copy:
    """An environment, its lifecycle, and the figures of the episode that it is in."""

    def __init__(self, env: ParallelEnv, max_steps: int | None = None) -> None:
        self.env = env
        self.books = Lifecycle(env, max_steps=max_steps)
        self.seeds = np.random.default_rng()
        """Draws a seed for each episode. Many environments forget theirs at reset(seed=None)."""
        self.spaces: SharedSpaces | None = None
        self._idle = 0

    def reset(self, options: dict[str, Any] | None = None) -> None:
        """Start an episode."""
        self.episode = next(_episode_numbers)
        self._living: set[Agent] = set()
        self._team_return = 0.0
        self._decisions = self._agent_steps = self._lives = 0
        self._count(self.books.reset(int(self.seeds.integers(2**31)), options))

    def step(self, actions: dict[Agent, Any]) -> tuple[Moment, dict[str, Any]]:
        """Take a step, and start a new episode if this one ends. Gives the moment and an info."""
        self._idle = 0 if actions else self._idle + 1
        if self._idle > IDLE_LIMIT:
            raise LifecycleError(f"Nobody has acted for {IDLE_LIMIT:,} steps, in any episode.")
        moment = self.books.step(actions)
        self._count(moment)
        info: dict[str, Any] = {"agents": moment.infos}
        if moment.over:
            info["agents"] = snapshot(dict(moment.infos))  # reset may refill the same dicts
            info["episode"] = {
                "r": self._team_return,
                "l": moment.time,
                "decisions": self._decisions,
                "agent_steps": self._agent_steps,
                "lives": self._lives,
            }
            self.reset()
        return moment, info

    def _count(self, moment: Moment) -> None:
        self._team_return += moment.team_reward
        self._decisions += len(moment.acting)
        self._agent_steps += len(self.books.open)
        self._living.difference_update(moment.ended)
        if len(self._living) < len(self.books.open):
            for agent in moment.acting:
                if agent not in self._living:
                    self._living.add(agent)
                    self._lives += 1
                    if self.spaces:
                        self.spaces.check(self.env, agent)
