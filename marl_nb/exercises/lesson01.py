"""The exercises of lesson 01: write a parallel environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_nb.diagnose import check
from marl_nb.exercises.base import Exercise, Wrong, expect
from marl_nb.play.episode import record


def team_return(env: Any, policy: Callable, seed: int) -> float:
    observations, infos = env.reset(seed=seed)
    total = 0.0
    while env.agents:
        actions = {agent: policy(observations[agent]) for agent in env.agents}
        observations, rewards, terminations, truncations, infos = env.step(actions)
        total += sum(rewards.values())
    return total


class Countdown(ParallelEnv):
    """Agents see the time, and are paid their action. "short" leaves first."""

    possible_agents = ["short", "long"]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.seed, self.time, self.agents = seed, 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, ...]:
        expect(hasattr(self, "time"), "Call env.reset(seed=seed) before the first step.")
        expect(self.agents, "You stepped on after the end. Stop when env.agents is empty.")
        expect(isinstance(actions, dict), "env.step takes one dict, from agent to action.")
        expect(
            set(actions) == set(self.agents),
            f"At step {self.time + 1} you sent actions for {list(actions)}, but env.agents was "
            f"{self.agents}. An agent that has just finished is in the observations, but acts no "
            "more.",
        )
        self.time += 1
        here = self.agents
        dead = {agent: agent == "short" and self.time == 2 for agent in here}
        late = dict.fromkeys(here, self.time == 4)
        self.agents = [agent for agent in here if not (dead[agent] or late[agent])]
        return dict.fromkeys(here, self.time), dict(actions), dead, late, {a: {} for a in here}


def _test_team_return(attempt: Callable) -> None:
    def policy(observation: Any) -> int:
        expect(isinstance(observation, int), "Give policy one agent's observation at a time.")
        return 10**observation

    env = Countdown()
    total = attempt(env, policy, 7)
    expect(getattr(env, "seed", None) == 7, "Pass the seed on: env.reset(seed=seed).")
    expect(
        not env.agents,
        f"You stopped at step {env.time}, while {env.agents} could still act. One agent's end is "
        "not the episode's end.",
    )
    expect(total != 6, "The policy saw the first observations every time. Keep the new ones.")
    expect(total == 1122, f"The rewards of all agents and steps add up to 1122, not to {total}.")


play_an_episode = Exercise(
    _test_team_return,
    team_return,
    "Loop `while env.agents`, and build the actions from `env.agents` too, not from the keys of "
    "the observations.",
    "Every trainer has this loop at its heart.",
)


class Candles(ParallelEnv):
    metadata = {"name": "candles"}
    render_mode = None

    def __init__(self) -> None:
        self.possible_agents = ["tall", "short"]
        self.sees = spaces.Box(0, 1, (1,), np.float32)
        self.does: spaces.Space[Any] = spaces.Discrete(2)

    def observation_space(self, agent: str) -> Any:
        return self.sees

    def action_space(self, agent: str) -> Any:
        return self.does

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        self.wax, self.time = {"tall": 8, "short": 3}, 0
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self) -> dict:
        return {agent: np.array([self.wax[agent] / 8], np.float32) for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, ...]:
        self.time += 1
        for agent in self.agents:
            self.wax[agent] -= actions[agent]
        observations = self.observe()
        rewards = {agent: float(actions[agent]) for agent in self.agents}
        terminations = {agent: bool(self.wax[agent] == 0) for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.time == 6)
        infos = {agent: {} for agent in self.agents}  # type: ignore[var-annotated]
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return observations, rewards, terminations, truncations, infos


def _test_candles(attempt: Callable) -> None:
    for finding in check(attempt, max_steps=20).findings:
        if "NotImplementedError" in finding.got:
            raise NotImplementedError
        raise Wrong(f"check says: {finding.message} {finding.fix}")
    episode = record(attempt(), lambda seen: dict.fromkeys(seen, 1), max_steps=20)
    lives = episode.scripts()
    expect(
        lives["short"].startswith("AAAT"),
        "If it always burns, the short candle has no wax left at step 3, and no future: terminate "
        "it then.",
    )
    expect(
        not lives["tall"].endswith("AAAAAT"),
        "The tall candle still has wax at step 6. We stopped watching, but it did not die: "
        "truncate it.",
    )
    expect(
        lives["tall"] == "AAAAAAU", "The tall candle should burn on until it is cut off at step 6."
    )
    earned = sum(t.reward for t in episode.transitions())
    expect(earned == 9, f"3 + 6 steps of burning should earn 9, last steps included, not {earned}.")
    seen = [float(t.next_observation[0]) * 8 for t in episode.transitions("short")]
    expect(seen == [2, 1, 0], "Burn the wax first, and then observe: an agent sees the result.")
    resting = record(attempt(), lambda seen: dict.fromkeys(seen, 0), max_steps=20).transitions()
    expect(
        not any(t.reward or t.terminated for t in resting),
        "A candle that rests (action 0) uses no wax and earns nothing.",
    )


write_step = Exercise(
    _test_candles,
    Candles,
    "Keep the order of `Drones.step`: change the world, build all five dicts for `self.agents`, "
    "and only then remove the agents that have a flag.",
    "One candle is terminated and one is truncated, and each gets its last reward.",
)
