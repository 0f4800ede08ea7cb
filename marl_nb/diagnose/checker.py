"""`check`: play whole seeded episodes, play them again, and report every mistake."""

import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from marl_nb.core.kinds import EnvFactory, as_parallel, build
from marl_nb.core.lifecycle import Agent, Lifecycle, LifecycleError, Moment, snapshot
from marl_nb.diagnose.explainer import recognise
from marl_nb.diagnose.findings import Findings, brief
from marl_nb.diagnose.report import Report
from marl_nb.diagnose.rllib_subject import RllibSubject, holds_rllib_env
from marl_nb.diagnose.subject import Subject, Unreadable
from marl_nb.diagnose.values import fingerprint
from marl_nb.diagnose.verdicts import Habits, verdicts
from marl_nb.diagnose.watcher import Watcher
from marl_nb.play.collector import STEP_LIMIT
from marl_nb.play.policies import as_actor

REPLAYED_OF_ENDLESS = 2_000
"""How many steps of an episode that never ends are played again."""


class Outcome(NamedTuple):
    """What must be the same when a step is played again."""

    observation: dict[Agent, int]
    reward: Mapping[Agent, float]
    flag: dict[Agent, bool]

    @classmethod
    def of(cls, moment: Moment) -> "Outcome":
        seen = {agent: fingerprint(o) for agent, o in (moment.acting | moment.final).items()}
        return cls(seen, {a: r for a, r in moment.rewards.items() if r}, moment.ended)


@dataclass
class Tape:
    """One episode, as far as it was played: enough to play it again."""

    seed: int
    actions: list[Mapping[Agent, Any]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    cut_short: bool = False


class _PolicyFailed(Exception):
    """Carries the policy's own exception past the handler that blames the environment."""


def check(
    make_env: EnvFactory,
    policy: Any = None,
    *,
    episodes: int = 5,
    seed: int = 0,
    max_steps: int | None = None,
    seconds: float = 15,
) -> Report:
    """Find the mistakes in a PettingZoo parallel environment or an RLlib `MultiAgentEnv`.

    It plays `episodes` episodes, with seeds from `seed` up, and then plays them again to see
    whether they repeat. Actions are random, unless a `policy` is given to reach further.

    An episode that has not ended after 10,000 steps is reported. With `max_steps`, only that
    much of each episode is played. Play stops after `seconds`, and playing again takes about as
    long. Ray is not started.
    """
    counts = {"episodes": (episodes, 1), "seed": (seed, 0)}
    if max_steps is not None:
        counts["max_steps"] = (max_steps, 1)
    for name, (value, least) in counts.items():
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if not seconds > 0:
        raise ValueError(f"seconds must be more than 0, not {seconds!r}.")
    if not callable(make_env):
        build(make_env)  # says what to pass

    examination = _Examination(make_env, policy, max_steps, seconds)
    try:
        with examination.closing, examination.noting_failures():
            examination.run(range(seed, seed + episodes))
    except _PolicyFailed as failure:
        raise failure.args[0] from None
    return examination.report()


class _Examination:
    def __init__(
        self, make_env: EnvFactory, policy: Any, max_steps: int | None, seconds: float
    ) -> None:
        self.make_env, self.policy = make_env, policy
        self.max_steps, self.seconds = max_steps, seconds
        self.findings, self.habits = Findings(), Habits()
        self.tapes: list[Tape] = []
        self.subject: Subject | None = None
        self.closing = ExitStack()

    def run(self, seeds: range) -> None:
        self.subject = subject = self._new_subject(self.findings)
        deadline = time.monotonic() + self.seconds
        for seed in seeds:
            self.tapes.append(tape := Tape(int(seed)))
            with self.noting_failures():
                self._play(subject, tape, deadline)
            if tape.cut_short or not tape.outcomes:
                break
        if "seed" in subject.takes and self.tapes[0].outcomes:
            self._check_repeats(subject)

    def report(self) -> Report:
        found, subject = self.findings.sorted(), self.subject
        name = getattr(self.make_env, "__name__", "The environment")
        if subject is not None:
            name = type(subject.env.unwrapped).__name__
            if name in ("raw_env", "parallel_env"):  # as PettingZoo calls all its own
                name = str(subject.env.unwrapped)
        steps = sum(len(tape.actions) for tape in self.tapes)
        return Report(name, len(self.tapes), steps, found, verdicts(subject, self.habits, found))

    def _new_subject(self, findings: Findings) -> Subject:
        env = self.make_env()
        if not holds_rllib_env(env):
            try:
                as_parallel(env)
            except TypeError as error:
                got = "None" if env is None else f"a {type(env).__name__}"
                self.findings.add("wrong-kind", None, "a ParallelEnv", got, fix=str(error))
                raise Unreadable from None
        self.closing.callback(self._close, env)
        return (RllibSubject if holds_rllib_env(env) else Subject)(env, findings)

    def _close(self, env: Any) -> None:
        self.findings.seed = self.findings.step = None
        with self.noting_failures():
            env.close()

    def _play(self, subject: Subject, tape: Tape, deadline: float) -> None:
        findings, lifecycle, watcher = self.findings, Lifecycle(subject), Watcher(subject)
        findings.seed, findings.step = tape.seed, 0
        moment = lifecycle.reset(tape.seed)
        for agent in subject.possible_agents:  # those who never come must have spaces too
            subject.observation_space(agent), subject.action_space(agent)
        act = None
        while True:
            watcher.see(moment)
            subject.remember(moment)
            self.habits.see(moment, subject)
            tape.outcomes.append(Outcome.of(moment))
            if moment.over or moment.time == self.max_steps or self._give_up(tape, deadline):
                return
            try:
                act = act or as_actor(self.policy, subject, tape.seed)
                actions = act(watcher.without_bad_masks(moment)) if moment.acting else {}
                sent = lifecycle.complete(actions)
            except Exception as error:
                if any(finding.severity == "error" for finding in findings.sorted()):
                    raise Unreadable from error  # it may have been given nonsense
                raise _PolicyFailed(error) from error
            tape.actions.append(snapshot(dict(actions)))
            findings.step = moment.time + 1
            moment = lifecycle.read_step(subject.step(sent))

    def _give_up(self, tape: Tape, deadline: float) -> bool:
        assert self.subject is not None
        steps = len(tape.actions)
        if self.max_steps is None and steps == STEP_LIMIT:
            expected, got = f"an end within {steps:,} steps", "none"
            self.findings.add("never-ends", None, expected, got, severity=self.subject.fussy)
            del tape.outcomes[REPLAYED_OF_ENDLESS:]
            tape.cut_short = True
        elif time.monotonic() > deadline:
            if len(self.tapes) == 1:
                expected = f"one whole episode in {self.seconds:g} seconds"
                self.findings.add("out-of-time", None, expected, f"{steps:,} steps and no end")
            tape.cut_short = True
        return tape.cut_short

    def _check_repeats(self, first: Subject) -> None:
        """Play the tapes on a second environment, in another order and after an unseeded reset."""
        findings = self.findings
        findings.seed = findings.step = None
        second = self._new_subject(Findings())
        if second.env is first.env:
            findings.add("same-instance", None, "a new environment", "the first one again")
        with self.noting_failures():
            second.reset()  # SuperSuit and RLlib both begin so
        difference = self._first_difference(second, self.tapes[::-1])
        if difference is None:
            return
        # If the very same history does repeat, then the history is what mattered.
        third = self._new_subject(Findings())
        at_random = third.env is first.env or self._first_difference(third, self.tapes)
        findings.seed, findings.step, agent, what = difference
        code = "not-repeatable" if at_random else "reset-incomplete"
        grave = at_random or findings.step == 0 or what == "flag"
        expected = f"the same {what} as when this seed was first played"
        findings.add(code, agent, expected, "another", severity="error" if grave else "warning")

    def _first_difference(
        self, subject: Subject, tapes: list[Tape]
    ) -> tuple[int, int, Agent, str] | None:
        """The seed, the step, the agent and the kind of value that first came out differently."""
        for tape in tapes:
            lifecycle = Lifecycle(subject)
            for step, before in enumerate(tape.outcomes):
                self.findings.seed, self.findings.step = tape.seed, step
                if step == 0:
                    moment = lifecycle.reset(tape.seed)
                else:
                    moment = lifecycle.step(snapshot(tape.actions[step - 1]))
                subject.remember(moment)
                old: Any
                new: Any
                for what, old, new in zip(Outcome._fields, before, Outcome.of(moment), strict=True):
                    if old != new:
                        agent = next(a for a in {**old, **new} if old.get(a) != new.get(a))
                        return tape.seed, step, agent, what
        return None

    @contextmanager
    def noting_failures(self) -> Iterator[None]:
        """Turn whatever stops an episode into a finding."""
        try:
            yield
        except Unreadable:
            pass
        except _PolicyFailed:
            raise
        except LifecycleError as error:
            got = f"this: {error}"
            self.findings.add("lifecycle", error.agent, "a step with one plain meaning", got)
        except Exception as error:
            self._note_exception(error)

    def _note_exception(self, error: Exception) -> None:
        trace = traceback.TracebackException.from_exception(error)
        while len(trace.stack) > 1 and _is_ours(trace.stack[0].filename):
            del trace.stack[0]
        if len(trace.stack) > 1 and trace.stack[-1].name == "__missing__":
            del trace.stack[-1]
        details: dict[str, Any] = {"traceback": "".join(trace.format())}
        details["source"] = f"{trace.stack[-1].filename}:{trace.stack[-1].lineno}"
        if isinstance(error, KeyError) and error.args and hasattr(error, "sent"):
            agent, sent = error.args[0], brief(error.sent)
            expected, got = f"it to read only the actions of {sent}", f"KeyError: {agent!r}"
            self.findings.add("action-not-sent", agent, expected, got, **details)
            return
        if (known := recognise(error)) is not None:
            details["fix"] = f"{known.cause} {known.fix}"
        got = f"{type(error).__name__}: {str(error)[:300]}".removesuffix(": ")
        self.findings.add("exception", None, "no exception", got, **details)


def _is_ours(filename: str) -> bool:
    path = Path(filename)
    ours = {"checker", "subject", "rllib_subject", "watcher", "lifecycle"}
    return path.stem == "contextlib" or (path.stem in ours and "marl_nb" in path.parts)
