"""Episodes as they were played, and what playing them again shows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pettingzoo import ParallelEnv

from marl_nb.core.lifecycle import Agent, Lifecycle, Moment, snapshot
from marl_nb.diagnose.findings import Findings
from marl_nb.diagnose.subject import Subject
from marl_nb.diagnose.values import fingerprints

TAPED = 20_000
"""How many observations are kept for playing again. The episodes share them."""


class Outcome(NamedTuple):
    """What must be the same when a step is played again."""

    observation: dict[Agent, int]
    reward: Mapping[Agent, float]
    termination: Mapping[Agent, bool]
    truncation: Mapping[Agent, bool]

    @classmethod
    def of(cls, moment: Moment) -> "Outcome":
        """The moment must come from a `Subject`, whose dicts are not used again."""
        seen = moment.acting | moment.final if moment.final else moment.acting
        prints = dict(zip(seen, fingerprints(seen.values()), strict=True))
        return cls(prints, moment.rewards, moment.terminations, moment.truncations)


@dataclass
class Tape:
    """One episode. Its beginning is kept, as far as there is `room`."""

    seed: int
    room: int
    steps: int = 0
    actions: list[Mapping[Agent, Any]] = field(default_factory=list)
    """As they were sent, with those that dormant agents ignore."""
    outcomes: list[Outcome] = field(default_factory=list)
    is_whole: bool = False
    """Whether it holds the episode up to its end."""

    def keep(self, actions: Mapping[Agent, Any] | None, outcome: Outcome, over: bool) -> None:
        """Note a step, or with no actions the reset."""
        if self.room >= 0:
            self.actions += [] if actions is None else [actions]
            self.outcomes.append(outcome)
            self.room -= len(outcome.observation) or 1
            self.is_whole = over


class Replay(Lifecycle):
    """Plays tapes on a `Subject`."""

    env: Subject

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, forgetful=True)

    def moments(self, tape: Tape) -> Iterator[Moment]:
        """The tape's episode. Other actions can be taken with `go`, from any moment on."""
        if tape.outcomes:
            self.env.remember(self.reset(tape.seed))
            yield self.moment
            yield from map(self.go, tape.actions)

    def go(self, actions: Mapping[Agent, Any]) -> Moment:
        self.env.remember(self.step(copied(actions)))
        return self.moment


def copied(actions: Mapping[Agent, Any]) -> Mapping[Agent, Any]:
    """Actions that the environment cannot change."""
    return dict(actions) if set(map(type, actions.values())) == {int} else snapshot(dict(actions))


def plainly_repeats(env: ParallelEnv, tapes: list[Tape]) -> bool:
    """A quick look, with nothing mended. If it fails, `first_difference` says whether and how."""
    with suppress(Exception):
        env.reset()
        for tape in tapes:
            result: Any = (env.reset(seed=tape.seed)[0], {}, {}, {})
            for step, (prints, *rest) in enumerate(tape.outcomes):
                if step:
                    result = env.step(copied(tape.actions[step - 1]))
                seen = fingerprints([result[0][agent] for agent in prints])
                if seen != list(prints.values()) or rest != list(result[1:4]):
                    return False
        return True
    return False


def first_difference(
    subject: Subject, tapes: list[Tape], findings: Findings
) -> tuple[int, int, Agent, str] | None:
    """The seed, the step, the agent and the kind of value that first came out differently."""
    for tape in tapes:
        findings.seed, findings.step = tape.seed, 0
        for before, moment in zip(tape.outcomes, Replay(subject).moments(tape), strict=True):
            if before != (now := Outcome.of(moment)):
                old: Any
                new: Any
                for what, old, new in zip(Outcome._fields, before, now, strict=True):
                    for agent in {**old, **new}:
                        if (old.get(agent) or 0) != (new.get(agent) or 0):
                            return tape.seed, moment.time, agent, what
            findings.step = moment.time + 1
    return None
