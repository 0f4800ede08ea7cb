"""The exercises of lesson 10."""

import math
from typing import Any

import numpy as np

from marl_nb.evaluation import Estimate, estimate
from marl_nb.exercises.base import Exercise, Wrong, expect


def lead(first: np.ndarray, second: np.ndarray) -> Estimate:
    return estimate(first.mean(axis=1) - second.mean())


def _test_lead(attempt: Any) -> None:
    rng = np.random.default_rng(0)
    runs = np.array([[50], [58], [66], [54]]) + rng.normal(0, 3, (4, 12))
    rule = 52 + rng.normal(0, 3, 12)
    answer, right = attempt(runs.copy(), rule.copy()), lead(runs, rule)
    expect(isinstance(answer, Estimate), f"Return what estimate(...) returns, not {answer!r}.")
    expect(
        not np.isclose(answer.mean, -right.mean), "The sign is wrong: subtract second from first."
    )
    expect(
        np.isclose(answer.mean, right.mean), f"The mean should be that of {right}, not {answer}."
    )
    expect(
        not np.allclose(answer, estimate((runs - rule).ravel())),
        f"{answer} counts 48 independent samples, but only 4 networks were trained.",
    )
    expect(
        not np.allclose(answer, estimate((runs - rule).mean(axis=0))),
        f"{answer} has one sample for each episode, which averages the luck of training away. "
        "Take one for each row.",
    )
    expect(
        np.allclose(answer, right),
        f"Expected {right}, but got {answer}. Give `estimate` one number for each of the 4 runs.",
    )


over_seeds = Exercise(
    _test_lead,
    lead,
    "Reduce each training run to one number: how far its mean is above the fixed policy's. Give "
    "those numbers to `estimate`.",
    "On the test's data this interval includes 0, and the pooled one does not.",
)


def runners_needed(sampling: float, learning: float, target: float) -> int | None:
    if target <= learning:
        return None
    return math.ceil(sampling / (target - learning))


def _test_runners(attempt: Any) -> None:
    cases = [
        (8, 2, 10, 1, "One runner is just enough."),
        (8, 2, 4, 4, "Learning takes 2 s however many there are, which leaves 2 s to sample."),
        (8, 2, 5, 3, "Runners come whole: round up."),
        (9, 2, 6, 3, "Two runners would take 6.5 s: round up."),
        (8, 2, 2, None, "Learning alone takes all the time that there is."),
        (8, 2, 1, None, "Learning alone takes longer than that."),
    ]
    for *given, right, why in cases:
        call = f"runners_needed{tuple(given)}"
        try:
            answer = attempt(*given)
        except ZeroDivisionError:
            raise Wrong(f"{call} should be {right}, but it divides by zero. {why}") from None
        expect(answer == right, f"{call} should be {right}, not {answer!r}. {why}")


scaling = Exercise(
    _test_runners,
    runners_needed,
    "With n runners an iteration takes `sampling / n + learning`. Solve for n, and round up with "
    "`math.ceil`. When is there no solution?",
    "Measure both times before you rent machines: runners shorten only one of them.",
)
