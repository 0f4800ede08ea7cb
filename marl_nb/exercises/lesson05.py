"""The exercises of lesson 05."""

from typing import Any

import numpy as np

from marl_nb.core.lifecycle import Transition
from marl_nb.envs import ScriptedEnv
from marl_nb.exercises.base import Exercise, Wrong, expect
from marl_nb.play.episode import record


def life_returns(transitions: list[Transition], gamma: float, value: Any) -> list[float]:
    returns, future = [], 0.0
    for t in reversed(transitions):
        if t.terminated:
            future = 0.0
        elif t.truncated:
            future = value(t.next_observation)
        future = t.reward + gamma**t.elapsed * future
        returns.append(future)
    return returns[::-1]


def _test_returns(attempt: Any) -> None:
    def value(observation: np.ndarray) -> float:
        return 10.0 * int(observation.argmax())  # ten times the time

    cases: list[tuple[str, list[float], str]] = [
        ("AT", [1], "Nothing follows a death, so do not ask the critic."),
        ("AAAT", [1.75, 1.5, 1], "Each is its own reward, plus gamma times the next return."),
        ("AzzzAT", [1.0625, 1], "Every step costs one gamma, and this sleep takes t.elapsed, 4."),
        ("AAT.AT", [1.5, 1, 1], "Nothing flows from one life back into the one before."),
        ("AAU", [6.5, 11], "A life that is cut off goes on with value(t.next_observation), 20."),
        ("AU.AT", [6, 1], "A life that is cut off bootstraps, even if another life follows."),
        ("AzzU", [4.75], "The critic's value, 30, also lies t.elapsed steps ahead."),
    ]
    for script, right, rule in cases:
        transitions = record(ScriptedEnv({"a": script})).transitions()
        answer = attempt(transitions, 0.5, value)
        expect(
            np.shape(answer) == np.shape(right),
            f"{script} has {len(right)} transition(s), so give a list of {len(right)}, "
            f"not {answer!r}.",
        )
        if len(right) > 1 and np.allclose(answer[::-1], right):
            raise Wrong("The returns are right, but in reverse order.")
        expect(
            np.allclose(answer, right),
            f"For {script}, with rewards of 1 and gamma 0.5, expected {right} but got "
            f"{np.round(answer, 4).tolist()}. {rule}",
        )


per_life = Exercise(
    _test_returns,
    life_returns,
    "Walk backwards, and keep `future`, the return of what follows. Before you use it, set it to 0 "
    "if `t.terminated`, and to `value(t.next_observation)` if `t.truncated`. It lies "
    "`t.elapsed` steps ahead.",
    "Of a whole sleep, one exponent is left: the transitions have already closed the gaps.",
)


def break_even_wage(payout: float, gamma: float) -> float:
    return payout * (1 - gamma)


def _test_wage(attempt: Any) -> None:
    for payout, gamma in ((1, 0.9), (-2, 0.5), (5, 0.99)):
        wage = attempt(payout, gamma)
        expect(np.ndim(wage) == 0 and wage is not None, f"Give one number, not {wage!r}.")
        expect(
            np.isclose(wage / (1 - gamma), payout),
            f"With gamma {gamma}, a wage of {wage:.3g} for ever is worth {wage / (1 - gamma):.3g}, "
            f"but the payout is {payout}. They should be equal.",
        )


break_even = Exercise(
    _test_wage,
    break_even_wage,
    "Holding on for ever is worth `wage * (1 + gamma + gamma**2 + ...)`, which is "
    "`wage / (1 - gamma)`. Set that equal to the payout.",
    "Below that wage, an agent that learns per life does best to die.",
)
