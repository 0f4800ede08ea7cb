"""Show a parallel environment to RLlib in the one way that RLlib reads correctly.

Each life is an agent of its own. A dormant agent is left out, and its reward is held back until
its transition closes. Steps on which nobody acts are played here, unseen.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from marl_nb.core.kinds import make_trainable
from marl_nb.core.lifecycle import Agent, Lifecycle, LifecycleError, Moment, snapshot
from marl_nb.rllib.codec import Codec

EMPTY_EPISODE_LIMIT = 1_000
"""Episodes in a row in which nobody acts, after which the environment is taken to be broken."""


class Life(int):
    """The id by which RLlib knows one life of `agent`. It prints as the agent's own id.

    It is a number because RLlib walks through sets of ids: strings would come in another order in
    every process, and a seed would not repeat.
    """

    agent: Agent

    def __new__(cls, number: int, agent: Agent = None) -> Self:
        life = super().__new__(cls, number)
        life.agent = agent
        return life

    def __str__(self) -> str:
        return str(self.agent)

    def __repr__(self) -> str:
        return f"Life({int(self)}, {self.agent!r})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Report(NamedTuple):
    """What RLlib is told about one life at one step."""

    observation: np.ndarray
    info: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


class Adapter(MultiAgentEnv):
    """A `MultiAgentEnv` that plays `config["make_env"]()` by the lifecycle contract.

    `config["agents"]` lists the ids known beforehand, and `config["masked"]` says whether the
    environment gives action masks. `configure` finds out both.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.env = make_trainable(config["make_env"])
        self._lifecycle = Lifecycle(self.env)
        self._masked = config["masked"]
        self._first_lives = {a: Life(n, a) for n, a in enumerate(config["agents"], start=1)}
        self._declared = {a: Codec(self.env, a, self._masked) for a in self._first_lives}
        self._codecs = dict(self._declared)
        self.possible_agents = list(self._first_lives.values())
        self._worker = getattr(config, "worker_index", None) or 0
        self._seed: int | None = None
        self._seeds = np.random.default_rng()

    def get_observation_space(self, agent_id: Life) -> spaces.Box:
        return self._codec(agent_id.agent).observation_space

    def get_action_space(self, agent_id: Life) -> spaces.Space[Any]:
        return self._codec(agent_id.agent).action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        # RLlib gives different runners' copies equal seeds. And when it samples whole episodes it
        # repeats its seed at every reset, which would make them all the same episode.
        if seed is not None and seed != self._seed:
            self._seed, self._seeds = seed, np.random.default_rng([seed, self._worker])
        self._codecs = dict(self._declared)
        self._unused = dict(self._first_lives)
        self._count = len(self._first_lives)
        self._living: dict[Agent, Life] = {}
        self._seen: dict[Life, np.ndarray] = {}
        self._late: dict[Life, Report] = {}
        for _ in range(EMPTY_EPISODE_LIMIT):
            moment = self._lifecycle.reset(int(self._seeds.integers(2**31)), options or None)
            if reports := self._play_to_a_decision(moment):
                observations, _, _, _, infos = self._tell(reports, over=False)
                return observations, infos
        raise LifecycleError(f"Nobody acted in {EMPTY_EPISODE_LIMIT:,} episodes in a row.")

    def step(self, action_dict: Mapping[Life, Any]) -> tuple[dict, dict, dict, dict, dict]:
        actions = {}
        for life, action in action_dict.items():
            codec = self._codecs[life.agent]
            if not codec.allows(self._seen[life], action):
                raise LifecycleError(
                    f"its mask forbids action {action}. The mask is the end of the observation "
                    "vector: a custom module must apply it, and a connector must not rescale it.",
                    self._lifecycle.moment.time,
                    life.agent,
                )
            actions[life.agent] = codec.decode(action)
        known = list(self._living.values())
        reports, self._late = self._late, {}
        reports |= self._play_to_a_decision(self._lifecycle.step(actions))
        over = self._lifecycle.moment.over
        # RLlib ends the episode once all the lives that it knows have ended, even if others begin
        # at that step. So it hears of one of those ends a step late.
        if not over and all(life in reports and reports[life].ends for life in known):
            self._late = {known[0]: reports.pop(known[0])}
        return self._tell(reports, over)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _play_to_a_decision(self, moment: Moment) -> dict[Life, Report]:
        reports = {}
        while True:
            rewards = {}
            for t in moment.closed:
                if not (t.terminated or t.truncated):
                    rewards[t.agent] = t.reward
                    continue
                life = self._living.pop(t.agent)
                last = self._seen.pop(life)
                if t.agent in moment.final:
                    try:
                        last = self._encode(t.agent, t.next_observation, moment, acts=False)
                    except LifecycleError:
                        if t.truncated:  # after a death it is never used, so it may be nonsense
                            raise
                info = snapshot(moment.infos.get(t.agent) or {})
                reports[life] = Report(last, info, t.reward, t.terminated, t.truncated)
            for agent, observation in moment.acting.items():
                life = self._living.get(agent) or self._begin_life(agent)
                seen = self._seen[life] = self._encode(agent, observation, moment, acts=True)
                info = snapshot(moment.infos.get(agent) or {})
                reports[life] = Report(seen, info, rewards.get(agent, 0.0))
            if moment.acting or moment.over:
                return reports
            moment = self._lifecycle.step({})

    def _tell(self, reports: dict[Life, Report], over: bool) -> tuple[dict, dict, dict, dict, dict]:
        self.agents = list(reports)
        terminateds: dict[Any, bool] = {life: True for life, r in reports.items() if r.terminated}
        truncateds: dict[Any, bool] = {life: True for life, r in reports.items() if r.truncated}
        cut_off = over and bool(truncateds)
        if cut_off:
            # If every life had a flag of its own and one had ever died, RLlib would call them all
            # dead. "__all__" alone truncates those that have no flag.
            truncateds = {}
        terminateds["__all__"], truncateds["__all__"] = over and not cut_off, cut_off
        observations = {life: report.observation for life, report in reports.items()}
        rewards = {life: report.reward for life, report in reports.items()}
        infos = {life: report.info for life, report in reports.items()}
        return observations, rewards, terminateds, truncateds, infos

    def _begin_life(self, agent: Agent) -> Life:
        life = self._unused.pop(agent, None)
        if life is None:
            self._count += 1
            life = Life(self._count, agent)
        self._living[agent] = life
        return life

    def _encode(self, agent: Agent, observation: Any, moment: Moment, acts: bool) -> np.ndarray:
        mask = moment.mask(agent)
        if mask is not None and acts and not self._masked:
            raise LifecycleError(
                "it has an action mask, but there was none when the networks were laid out. Give "
                "every acting agent a mask at every step, all ones if nothing is forbidden.",
                moment.time,
                agent,
            )
        return self._codec(agent).encode(observation, mask, moment.time, acts)

    def _codec(self, agent: Agent) -> Codec:
        if agent not in self._codecs:
            codec = Codec(self.env, agent, self._masked)
            if not any(map(codec.fits, self._declared.values())):
                raise LifecycleError(
                    f"Agent {agent!r} has spaces that no network was laid out for. List it, or an "
                    "agent like it, in possible_agents."
                )
            self._codecs[agent] = codec
        return self._codecs[agent]
