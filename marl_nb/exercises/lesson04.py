"""The exercises of lesson 04."""

from typing import Any

import numpy as np

from marl_nb.exercises.base import Exercise, expect


def with_indicator(observation: np.ndarray, agent: str, possible_agents: list[str]) -> np.ndarray:
    indicator = [agent == other for other in possible_agents]
    return np.append(observation, indicator)


def _test_indicator(attempt: Any) -> None:
    roster, seen = ["scout", "medic", "pilot"], np.array([0.5, -0.5])
    answers = [attempt(seen.copy(), agent, roster) for agent in roster]
    for place, (agent, answer) in enumerate(zip(roster, answers, strict=True)):
        expect(
            np.shape(answer) == (5,),
            "Two numbers and three agents should give five numbers, one more for each agent, "
            f"but the shape was {np.shape(answer)}.",
        )
        expect(np.allclose(answer[:2], seen), "The observation should come first, unchanged.")
        expect(
            np.allclose(answer[2:], np.eye(3)[place]),
            f"{agent!r} is at place {place} of {roster}, so it should end in "
            f"{np.eye(3)[place]}, not {np.asarray(answer[2:])}.",
        )


indicator = Exercise(
    _test_indicator,
    with_indicator,
    "Make a list with one entry for each of `possible_agents`, which is 1 for this agent alone. "
    "`np.append` joins it on.",
    "That is all that agent_indicator_v0 does to a flat observation.",
)


def team_rewards(rewards: np.ndarray, agents: int) -> np.ndarray:
    steps = len(rewards)
    return rewards.reshape(steps, -1, agents).sum(axis=2)


def _test_teams(attempt: Any) -> None:
    rewards = np.array([[1.0, 2, 4, 10, 20, 40], [0, 0, 1, 0, 3, 0], [0, 0, 0, 0, 0, 0]])
    answer = attempt(rewards, 3)
    expect(
        np.shape(answer) == (3, 2),
        "Three steps of two copies with three agents each should give shape (3, 2), "
        f"not {np.shape(answer)}.",
    )
    expect(
        not np.allclose(answer[0], [25, 52]),
        "You added every second row. The agents of one copy sit side by side: rows 0, 1 and 2.",
    )
    expect(not np.allclose(answer[0], [7 / 3, 70 / 3]), "That is the mean. A team earns the sum.")
    expect(
        np.allclose(answer, [[7, 70], [1, 3], [0, 0]]),
        f"The step {rewards[0]} should give [7, 70], and the step {rewards[1]} should give "
        f"[1, 3]. You gave {answer[0]} and {answer[1]}.",
    )
    expect(np.shape(attempt(rewards, 2)) == (3, 3), "With two agents, six rows are three copies.")


teams = Exercise(
    _test_teams,
    team_rewards,
    "Row `copy * agents + place` belongs to the agent at that place in that copy. Reshape to "
    "`(steps, copies, agents)`, and sum over one axis.",
    "SB3 never does this sum. The return that it logs is that of one row, idle ones included.",
)
