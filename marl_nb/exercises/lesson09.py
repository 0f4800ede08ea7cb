"""Exercises for lesson 09: giving agents a memory."""

# mypy: disable-error-code="var-annotated"
# (an answer is shown to learners as it stands here)

import math
from typing import Any

import numpy as np

from marl_nb.exercises.base import Exercise, expect


def window_times(script: str, time: int, length: int) -> list[int | None]:
    times = []
    for t, state in enumerate(script[: time + 1]):
        if state == "A":
            times.append(t)
        elif state in "TU":
            times = []
    return ([None] * length + times)[-length:]


def _test_window(attempt: Any) -> None:
    for script, time, right, note in (
        ("AAAAAU", 3, [1, 2, 3], "The window ends at `time`, and the oldest row comes first."),
        ("AAAAAU", 0, [None, None, 0], "Pad with None at the front, up to `length`."),
        ("AAzrAU", 4, [0, 1, 4], "A dormant step adds no row, and a sleep forgets nothing."),
        ("AAT.AAU", 5, [None, 4, 5], "A new life starts with an empty window."),
        ("AAUAAU", 3, [None, None, 3], "A life that is cut off ends too."),
    ):
        got = attempt(script, time, 3)
        expect(
            np.ndim(got) == 1 and list(got) == right,
            f"For {script} at time {time}, with length 3, expected {right} but got {got!r}. {note}",
        )


def mean_reading(observation: dict[str, np.ndarray]) -> float:
    real = observation["real_rows"] == 1
    return observation["observation"][real].mean()


def _test_mean(attempt: Any) -> None:
    for readings, note in (
        ([1, 2, 4, 5], "All four rows are real. Mind how shapes (4, 1) and (4,) broadcast."),
        ([2, 4], 'Rows of padding are not readings: "real_rows" tells them apart.'),
        ([3, 0, 6], 'A real reading can be 0, so go by "real_rows" and not by the values.'),
    ):
        padding = [0] * (4 - len(readings))
        observation = {
            "observation": np.array(padding + readings, np.float32)[:, None],
            "real_rows": np.array(padding + [1] * len(readings), np.float32),
        }
        got, right = attempt(observation), sum(readings) / len(readings)
        expect(
            got is not None and np.size(got) == 1,
            f"Return one number, not {got!r}. The window has shape (4, 1), and the mask (4,).",
        )
        expect(
            math.isclose(np.ravel(got)[0], right, rel_tol=1e-5),
            f"For a life that has read {readings}, expected {right:g} but got {got}. {note}",
        )


window = Exercise(
    _test_window,
    window_times,
    "Walk from time 0 to `time` with a list: an `A` adds to it, and a `T` or `U` empties it. Then "
    "put enough `None`s in front, and keep the last `length` entries.",
    "That is all that `History` does, with observations in place of times.",
)
mean = Exercise(
    _test_mean,
    mean_reading,
    'Index the window with `observation["real_rows"] == 1`, and average what is left.',
    "With the mask, a young life is no longer mistaken for a quiet one.",
)
