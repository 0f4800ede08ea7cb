"""How good is a policy? Returns per team, agent and life over seeded episodes, with intervals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from marl_nb.core.kinds import EnvFactory, as_parallel, build
from marl_nb.core.lifecycle import Agent
from marl_nb.play.collector import play

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Estimate(NamedTuple):
    """A mean with its 95% confidence interval, whose ends are NaN after a single sample."""

    mean: float
    low: float
    high: float

    def __repr__(self) -> str:
        margin = self.high - self.mean
        digits = 1 if abs(self.mean) >= 20 else 2 if abs(self.mean) >= 0.2 else 4
        return f"{self.mean:.{digits}f}" + ("" if np.isnan(margin) else f" ± {margin:.{digits}f}")


def estimate(totals: Sequence[float] | np.ndarray, counts: Sequence[int] | None = None) -> Estimate:
    """The mean of independent samples, with Student's t interval.

    With `counts`, each sample is a total over that many items, and the mean is per item. The lives
    of one episode are not independent, so it is the episodes that set the interval's width.
    """
    from scipy.special import stdtrit

    values = np.asarray(totals, dtype=float)
    sizes = np.ones(len(values)) if counts is None else np.asarray(counts, dtype=float)
    if not sizes.sum():
        return Estimate(np.nan, np.nan, np.nan)
    mean, n = float(values.sum() / sizes.sum()), len(values)
    if np.count_nonzero(sizes) < 2:
        return Estimate(mean, np.nan, np.nan)
    error = np.std(values - mean * sizes, ddof=1) / np.sqrt(n) / sizes.mean()
    margin = float(stdtrit(n - 1, 0.975) * error)
    return Estimate(mean, mean - margin, mean + margin)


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


class Summary:
    """Something that shows as a small table, in a terminal and in a notebook."""

    caption: str

    def table(self) -> "pd.DataFrame":
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{self.table().map(repr).to_string()}\n{self.caption}"

    def _repr_html_(self) -> str:
        return f"{self.table().map(repr).to_html()}<small>{escape(self.caption)}</small>"


@dataclass(repr=False)
class Evaluation(Summary):
    """What `evaluate` measured. A return is the plain sum of the rewards of transitions."""

    seeds: range
    lives: list[Life]

    @property
    def caption(self) -> str:  # type: ignore[override]
        return (
            f"Means over {len(self.seeds)} episodes, with 95% intervals. Lengths count decisions."
        )

    @property
    def returns(self) -> np.ndarray:
        """The team return of each episode: the sum over all its lives."""
        return self._totals(self.lives)["reward"]

    @property
    def team(self) -> Estimate:
        """The mean team return."""
        return estimate(self.returns)

    def row(self) -> dict[str, Estimate]:
        """The figures for all agents together."""
        return self._row(self.lives)

    def table(self) -> "pd.DataFrame":
        """Estimates for the team and for each agent. An agent that never acts earns 0."""
        import pandas as pd

        by_agent = defaultdict(list)
        for life in self.lives:
            by_agent[life.agent].append(life)
        rows = [self.row(), *map(self._row, by_agent.values())]
        return pd.DataFrame(rows, index=pd.Index(["team", *by_agent], tupleize_cols=False))

    def plot(self) -> "Axes":
        """Each episode's team return, and their mean with its interval."""
        return Comparison({"policy": self}).plot()

    def _row(self, lives: list[Life]) -> dict[str, Estimate]:
        totals = self._totals(lives)
        counts = totals["lives"].tolist()
        return {
            "return": estimate(totals["reward"]),
            "length": estimate(totals["length"]),
            "lives": estimate(counts),
            "return per life": estimate(totals["reward"], counts),
            "length per life": estimate(totals["length"], counts),
        }

    def _totals(self, lives: list[Life]) -> dict[str, np.ndarray]:
        episodes, n = np.array([life.episode for life in lives], dtype=int), len(self.seeds)
        return {
            "reward": np.bincount(episodes, [life.reward for life in lives], n),
            "length": np.bincount(episodes, [life.length for life in lives], n),
            "lives": np.bincount(episodes, minlength=n),
        }


class Comparison(Summary, dict[str, Evaluation]):
    """A dict from each policy's name to its `Evaluation`, all on the same seeds."""

    @property
    def caption(self) -> str:  # type: ignore[override]
        return next(iter(self.values())).caption

    def table(self) -> "pd.DataFrame":
        """One row of estimates for each policy."""
        import pandas as pd

        table = pd.DataFrame([result.row() for result in self.values()], index=list(self))
        return table.drop(columns="length").rename(columns={"return": "team return"})

    def difference(self, name: str, other: str) -> Estimate:
        """How much more team return `name` earns than `other`, paired episode by episode."""
        return estimate(self[name].returns - self[other].returns)

    def gap_closed(self, name: str, worst: str, best: str) -> float:
        """Where `name` stands on a scale from `worst` (0) to `best` (1)."""
        gap = self.difference(best, worst).mean
        if gap <= 0:
            raise ValueError(f"There is no gap to close: {best!r} does not beat {worst!r}.")
        return self.difference(name, worst).mean / gap

    def plot(self) -> "Axes":
        """Each episode's team return as a dot, and each policy's mean with its interval."""
        from matplotlib import pyplot as plt

        _, axes = plt.subplots(figsize=(7, 0.9 + 0.5 * len(self)), layout="constrained")
        for row, result in enumerate(self.values()):
            heights = row + np.linspace(-0.18, 0.18, len(result.seeds))
            axes.scatter(result.returns, heights, s=14, color="#56b4e9", alpha=0.7, linewidths=0)
            mean, _, high = result.team
            axes.errorbar(mean, row, xerr=high - mean, fmt="D", color="#101a2b", capsize=4)
        axes.set_yticks(range(len(self)), [str(name) for name in self], parse_math=False)
        axes.set_ylim(len(self) - 0.5, -0.5)
        axes.set_xlabel("team return: each episode, and the mean with its 95% interval")
        axes.spines[["top", "right"]].set_visible(False)
        return axes


def evaluate(
    make_env: EnvFactory,
    policy: Any,
    episodes: int = 20,
    seed: int = 0,
    *,
    max_steps: int | None = None,
) -> Evaluation:
    """Play `policy` on the seeds `seed`, `seed + 1`, and so on. `max_steps` is as in `record`."""
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, not {episodes}.")
    if isinstance(policy, Mapping) and not callable(policy):
        raise TypeError("evaluate takes one policy. For several, use compare(make_env, policies).")
    env = as_parallel(build(make_env))
    seeds = range(seed, seed + episodes)
    lives: dict[tuple[int, Agent, int], Life] = {}
    try:
        for episode, episode_seed in enumerate(seeds):
            for moment in play(env, policy, episode_seed, max_steps):
                for t in moment.closed:
                    key = episode, t.agent, t.life
                    life = lives.get(key) or lives.setdefault(key, Life(*key))
                    life.reward += t.reward
                    life.length += 1
                    life.steps += t.elapsed
                    life.terminated = t.terminated
    finally:
        env.close()
    return Evaluation(seeds, list(lives.values()))


def compare(
    make_env: EnvFactory,
    policies: Mapping[str, Any],
    episodes: int = 20,
    seed: int = 0,
    *,
    max_steps: int | None = None,
) -> Comparison:
    """Evaluate each of the named `policies` on the same seeds."""
    if not isinstance(policies, Mapping) or not policies:
        raise TypeError('policies must be a dict of named policies, such as {"random": None}.')
    return Comparison(
        (name, evaluate(make_env, policy, episodes, seed, max_steps=max_steps))
        for name, policy in policies.items()
    )
