"""What the collector hands to a trainer: plain, picklable records, which nothing changes later.

A decision is known by its copy, episode, agent, life and step, or in short by its `number`.
`Decisions` and `Outcomes` are tables, with a list for each column.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple, TypeVar

from marl_nb.core.lifecycle import Agent


class Decisions(NamedTuple):
    """The decisions that are due."""

    copy: list[int]
    episode: list[int]
    agent: list[Agent]
    life: list[int]
    step: list[int]
    number: list[int]
    observation: list[Any]
    mask: list[Any]


class Outcomes(NamedTuple):
    """What came of earlier decisions. The columns mean what they do in a `Transition`."""

    copy: list[int]
    episode: list[int]
    agent: list[Agent]
    life: list[int]
    step: list[int]
    number: list[int]
    previous: list[int]
    reward: list[float]
    elapsed: list[int]
    terminated: list[bool]
    truncated: list[bool]
    next_observation: list[Any]


class Member(NamedTuple):
    """An agent, by its latest observation and the steps since that was made."""

    agent: Agent
    observation: Any
    age: int


class Tick(NamedTuple):
    """One copy at one time. The fields mean what they do in a `Moment`."""

    copy: int
    episode: int
    time: int
    paid: Mapping[Agent, float]
    acting: Sequence[Agent]
    began: Sequence[Agent]
    living: Sequence[Agent]
    over: bool
    cut_off: bool
    infos: Mapping[Agent, Any]
    members: Sequence[Member] = ()
    """For a team's critic, on request: those whom the episode's end has cut off."""
    state: Any = None
    """With `members`: the environment's `state()` as a vector, if it has one."""


class Step(NamedTuple):
    """One step of every copy. A copy whose episode ends has a second tick, for its reset."""

    due: Decisions
    outcomes: Outcomes
    ticks: list[Tick]

    def only(self, keep: Callable[[int, int, Agent], bool]) -> "Step":
        """What concerns the agents for which `keep(copy, episode, agent)` is true."""

        def rows(table: Table) -> Table:
            kept = list(map(keep, table.copy, table.episode, table.agent))
            return type(table)(*(list(compress(column, kept)) for column in table))  # type: ignore[arg-type]

        def narrowed(tick: Tick) -> Tick:
            ours = {a for a in chain(tick.living, tick.paid) if keep(tick.copy, tick.episode, a)}
            return tick._replace(
                paid={agent: reward for agent, reward in tick.paid.items() if agent in ours},
                acting=[agent for agent in tick.acting if agent in ours],
                began=[agent for agent in tick.began if agent in ours],
                living=[agent for agent in tick.living if agent in ours],
                members=[m for m in tick.members if keep(tick.copy, tick.episode, m.agent)],
            )

        return Step(rows(self.due), rows(self.outcomes), list(map(narrowed, self.ticks)))


Table = TypeVar("Table", Decisions, Outcomes)


def joined(kind: type[Table], tables: Iterable[Table]) -> Table:
    """The rows of all the tables, in order."""
    whole: Any = kind._make([] for _ in kind._fields)
    for table in tables:
        for column, more in zip(whole, table, strict=True):
            column += more
    return whole


class Scoreboard:
    """Adds up the figures of each copy's episode."""

    def __init__(self) -> None:
        self._totals: dict[int, list[float]] = {}

    def add(self, tick: Tick) -> dict[str, float] | None:
        """Count a tick in. If it ends an episode, give its figures, with SB3's "r" and "l"."""
        if tick.time == 0:
            self._totals[tick.copy] = [0.0, 0, 0, 0]
        totals = self._totals[tick.copy]
        totals[0] += sum(tick.paid.values())
        totals[1] += len(tick.acting)
        totals[2] += len(tick.living)
        totals[3] += len(tick.began)
        if not tick.over:
            return None
        names = "r", "decisions", "agent_steps", "lives"
        return dict(zip(names, totals, strict=True), l=tick.time)
