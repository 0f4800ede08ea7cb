"""The exercises of lesson 13."""

from typing import Any

import numpy as np

from marl_nb.exercises.base import Exercise, expect


def guarantee(aims: np.ndarray, goal: np.ndarray) -> float:
    return min(aims @ goal)


def _test_guarantee(attempt: Any) -> None:
    goal = np.array([[0.2, 1.0], [0.6, 0.5], [0.9, 0.4]])
    cases = [
        ([1, 0, 0], 0.2, "The keeper picks the dive that is worst for the striker."),
        ([0, 0, 1], 0.4, "A row of goal is an aim, and a column is a dive."),
        ([0.5, 0, 0.5], 0.55, "The keeper knows the chances, but not where this kick will go."),
        ([0.25, 0.25, 0.5], 0.575, "Weigh each row by its chance, and then let the keeper pick."),
    ]
    for aims, right, rule in cases:
        answer = attempt(np.array(aims, float), goal.copy())
        expect(isinstance(answer, float | np.floating), f"Give one number, not {answer!r}.")
        expect(
            np.isclose(answer, right),
            f"For aims {aims} and goal {goal.tolist()}, expected {right} but got {answer:.3g}. "
            + rule,
        )


worst_case = Exercise(
    _test_guarantee,
    guarantee,
    "`aims @ goal` holds the chance of a goal against each dive. Which would the keeper choose?",
    "No opponent appears among the arguments, so this number is about the striker alone.",
)


def new_rating(mine: float, theirs: float, score: float, k: float) -> float:
    expected = 1 / (1 + 10 ** ((theirs - mine) / 400))
    return mine + k * (score - expected)


def _test_rating(attempt: Any) -> None:
    cases = [
        ((1000, 1000, 1, 8), 1004, "Between equals the expected score is a half."),
        ((1000, 1000, 0.5, 8), 1000, "A draw between equals is no surprise."),
        ((1400, 1000, 1, 22), 1402, "With a lead of 400, the expected score is 10/11."),
        ((1400, 1000, 0.5, 22), 1391, "A draw against a weaker player costs points."),
        ((1000, 1800, 1, 101), 1100, "Each 400 points multiply the odds by ten."),
    ]
    for arguments, right, rule in cases:
        answer = attempt(*arguments)
        expect(isinstance(answer, int | float | np.number), f"Give one number, not {answer!r}.")
        expect(
            abs(answer - right) < 0.01,
            f"For new_rating{arguments}, expected {right} but got {answer:.1f}. {rule}",
        )


elo = Exercise(
    _test_rating,
    new_rating,
    "The expected score is `1 / (1 + 10 ** ((theirs - mine) / 400))`. Add `k` times the surprise.",
    "Beating a weak player earns almost nothing, so easy opponents cannot inflate a rating.",
)
