"""The exercises of lesson 12."""

from itertools import permutations
from typing import Any

import numpy as np

from marl_nb.exercises.base import Exercise, expect


def team_returns(rewards: list[dict[str, float]], gamma: float) -> list[float]:
    returns, future = [], 0.0
    for paid in reversed(rewards):
        future = sum(paid.values()) + gamma * future
        returns.append(future)
    return returns[::-1]


def _test_returns(attempt: Any) -> None:
    cases: list[tuple[list[dict[str, float]], list[float], str]] = [
        ([{"a": 1, "b": 3}], [4], "Add up what everyone is paid."),
        ([{"a": 1}, {"a": 2}], [2, 2], "A step's own rewards count in full, the next at gamma."),
        ([{"a": 0, "b": 0}, {"b": 0}, {"b": 8}], [2, 4, 8], "A death does not end the sum."),
        ([{"a": 1}, {}, {"c": 8}], [3, 4, 8], "A step with nobody there still costs one gamma."),
    ]
    for rewards, right, rule in cases:
        answer = attempt(rewards, 0.5)
        expect(
            np.shape(answer) == np.shape(right),
            f"Give a list with one number for each step of {rewards}, not {answer!r}.",
        )
        expect(
            np.allclose(answer, right),
            f"For {rewards} and gamma 0.5, expected {right} but got "
            f"{np.round(answer, 3).tolist()}. {rule}",
        )


for_the_team = Exercise(
    _test_returns,
    team_returns,
    "Walk backwards, and keep `future`, the return of what follows. Each step makes it "
    "`sum(paid.values()) + gamma * future`.",
    "No line of it asks who is alive, and that is why it reaches past a death.",
)


def summary(observations: dict[str, np.ndarray]) -> np.ndarray:
    rows = np.array(list(observations.values()))
    return np.concatenate([rows.mean(axis=0), rows.max(axis=0), [len(rows)]])


def _test_summary(attempt: Any) -> None:
    def of(*rows: np.ndarray, names: str = "abcdefg") -> np.ndarray:
        answer = np.asarray(attempt(dict(zip(names, map(np.copy, rows), strict=False))), float)
        expect(answer.ndim == 1, f"Give one vector, not an array of shape {answer.shape}.")
        return answer

    a, b, c = np.array([[1.0, 0, 0.5], [0, 1, 0.25], [0, 0, 1]])
    lengths = [len(of(*[a] * size)) for size in (1, 2, 7)]
    expect(
        len(set(lengths)) == 1,
        f"Teams of 1, 2 and 7 gave {lengths} numbers, but a network takes only one length.",
    )
    expect(
        all(np.allclose(of(*order, names="xyz"), of(a, b, c)) for order in permutations([a, b, c])),
        "The same three agents, renamed and in another order, gave another summary.",
    )
    expect(
        not np.allclose(of(a, a), of(a, a, a)),
        "Two agents that see the same look just like three. The critic could not notice a death.",
    )
    expect(
        not any(np.allclose(of(a, b), of(a, b + step)) for step in np.eye(3))
        and not np.allclose(of(a, a, b), of(a, b, b)),
        "What one agent sees changed, and the summary did not.",
    )


any_team = Exercise(
    _test_summary,
    summary,
    "Stack the observations as rows, and use what ignores the order of rows, such as "
    "`rows.mean(axis=0)`. A mean forgets how many there were, so add that.",
    "The team critic does the same, to features that it has learned.",
)
