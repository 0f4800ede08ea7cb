"""Lesson 08: translate an old buffer config, and compute what prioritized replay computes."""

from typing import Any

import numpy as np

from marl_nb.exercises.base import Exercise, expect


def modernise(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "MultiAgentPrioritizedEpisodeReplayBuffer",
        "capacity": old["capacity"],
        "alpha": old["prioritized_replay_alpha"],
        "beta": old["prioritized_replay_beta"],
    }


def _test_modernise(attempt: Any) -> None:
    for capacity, alpha, beta in ((5000, 0.6, 0.4), (200, 0.3, 0.9)):
        old = {
            "type": "MultiAgentPrioritizedReplayBuffer",
            "capacity": capacity,
            "prioritized_replay_alpha": alpha,
            "prioritized_replay_beta": beta,
            "prioritized_replay_eps": 1e-6,
        }
        new = attempt(dict(old))
        expect(isinstance(new, dict), f"Return a dict, not {type(new).__name__}.")
        kind = new.get("type")
        expect(isinstance(kind, str), '"type" must be the name of a buffer class, as a string.')
        expect("Episode" in kind, f"{kind} does not take episodes, which the new stack hands it.")
        expect(
            kind.rpartition(".")[2] == modernise(old)["type"],
            f"{kind} is not the buffer that is multi-agent, prioritized and made for episodes.",
        )
        expect("beta" in new, 'Without "beta", the first draw fails.')
        expect("alpha" in new, 'This would run, but with no "alpha" the buffer uses 1.0.')
        for key, value in (("capacity", capacity), ("alpha", alpha), ("beta", beta)):
            expect(new.get(key) == value, f"The old {key} was {value}. Yours is {new.get(key)}.")
        ignored = sorted(map(str, new.keys() - modernise(old).keys()))
        expect(
            not ignored, f"Leave out {ignored}: they look like settings, and nothing reads them."
        )


def chances_and_weights(errors: Any, alpha: float, beta: float) -> tuple[Any, Any]:
    mass = np.abs(errors) ** alpha
    chances = mass / mass.sum()
    weights = (len(errors) * chances) ** -beta
    return chances, weights / weights.max()


def _test_chances(attempt: Any) -> None:
    for values, alpha, beta in (([1, 4], 1, 1), ([1, 4, 16], 0.5, 0.5), ([0.2, -3, 1], 0.6, 0.4)):
        errors = np.array(values, float)
        case = f"For errors {values}, alpha {alpha} and beta {beta},"
        with np.errstate(invalid="ignore"):
            answer = attempt(errors.copy(), alpha, beta)
        expect(np.shape(answer) == (2, len(errors)), "Return two arrays, each as long as errors.")
        (chances, weights), right = np.array(answer), chances_and_weights(errors, alpha, beta)
        expect(
            (chances > 0).all(), f"{case} a chance is not positive. Only an error's size counts."
        )
        expect(np.isclose(chances.sum(), 1), f"{case} the chances add up to {chances.sum():.3g}.")
        expect(
            np.allclose(chances, right[0]),
            f"{case} the chances should be {right[0].round(3)}, not {chances.round(3)}.",
        )
        expect(
            weights.argmax() == chances.argmin(),
            f"{case} the transition that is drawn least often should have the largest weight.",
        )
        expect(np.isclose(weights.max(), 1), f"{case} scale the weights so that the largest is 1.")
        expect(
            np.allclose(weights, right[1]),
            f"{case} the weights should be {right[1].round(3)}, not {weights.round(3)}.",
        )


new_stack = Exercise(
    _test_modernise,
    modernise,
    "Build a fresh dict with four keys. The class's name gains one word, two keys lose their "
    "prefix, and `prioritized_replay_eps` has no successor.",
    "Three of the four entries changed, and a mistake in one of them would have raised nothing.",
)
priorities = Exercise(
    _test_chances,
    chances_and_weights,
    "Start from `np.abs(errors) ** alpha`, and divide by its sum. A weight is "
    "`(len(errors) * chance) ** -beta`, divided by the largest of them.",
    "With beta 1, chance times weight is the same for every transition: the green bars are level.",
)
