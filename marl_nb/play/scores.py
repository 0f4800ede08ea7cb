"""Play seeded episodes, here or in workers, and keep only what each agent earned."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

from marl_nb.core.kinds import EnvFactory, as_parallel, build
from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.play.collector import play
from marl_nb.play.policies import portable
from marl_nb.play.workers import Workers, share_out


@dataclass
class Life:
    """One life in one episode. `length` counts its decisions, `steps` the time that it lasted."""

    episode: int
    agent: Agent
    life: int
    reward: float = 0.0
    length: int = 0
    steps: int = 0
    terminated: bool = False


class Score(NamedTuple):
    """One episode: its lives, and all that was paid to each agent, within a life or not."""

    lives: list[Life]
    paid: dict[Agent, float]


def score(episode: int, moments: Iterable[Moment]) -> Score:
    lives: list[Life] = []
    latest: dict[Agent, Life] = {}
    paid: dict[Agent, float] = defaultdict(float)
    for moment in moments:
        for agent, reward in moment.paid.items():
            paid[agent] += reward
        for agent, reward in moment.late.items():
            latest[agent].reward += reward
        for t in moment.closed:
            life = latest[t.agent]
            life.reward += t.reward
            life.length += 1
            life.steps += t.elapsed
            life.terminated = t.terminated
        for agent in moment.began:
            latest[agent] = Life(episode, agent, latest[agent].life + 1 if agent in latest else 0)
            lives.append(latest[agent])
    return Score(lives, dict.fromkeys(latest, 0.0) | paid)


@dataclass
class Trial:
    """Policies to be played on the same seeds."""

    make_env: EnvFactory
    policies: Sequence[Any]
    seeds: range
    max_steps: int | None
    deterministic: bool

    def run(self, workers: int) -> list[list[Score]]:
        """Each policy's scores, in the order of the seeds."""
        shares = share_out(self.seeds, workers)
        policies = [portable(policy) for policy in self.policies] if workers else self.policies
        trial = replace(self, policies=policies)
        with closing(Workers([lambda: trial] * len(shares), remote=workers > 0)) as pool:
            parts = pool.call("play", [(seeds,) for seeds in shares])
        return [list(chain(*scores)) for scores in zip(*parts, strict=True)]

    def play(self, seeds: range) -> list[list[Score]]:
        scores = []
        for policy in self.policies:
            with closing(as_parallel(build(self.make_env))) as env:
                games = (play(env, policy, s, self.max_steps, self.deterministic) for s in seeds)
                scores.append(
                    [score(*game) for game in enumerate(games, self.seeds.index(seeds[0]))]
                )
        return scores
