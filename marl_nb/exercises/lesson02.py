"""Exercises for lesson 02: agents that come and go."""

# Learners are shown the answers, so those carry nothing for the type checker.
# mypy: disable-error-code="var-annotated"

import math
from typing import Any

import numpy as np

from marl_nb.core.lifecycle import Transition
from marl_nb.envs.scripted import ScriptedEnv
from marl_nb.exercises.base import Exercise, Wrong, expect
from marl_nb.play.episode import record

STATES = {"A": "acting", "z": "dormant", "T": "terminated", "U": "truncated"}


def state_of(agent: Any, agents: list, terminations: dict, truncations: dict, infos: dict) -> str:
    if terminations.get(agent):
        return "terminated"
    if truncations.get(agent):
        return "truncated"
    if agent in agents and infos[agent].get("active", True):
        return "acting"
    return "dormant"


def _test_state(attempt: Any) -> None:
    scripts = {"a": "AAAAU", "b": "AzAT."}
    notes = {
        ("flag", "z"): 'In flag style it stays in `agents`: look at its info\'s "active".',
        ("pool", "z"): "In pool style it has left `agents` with neither flag set.",
        ("pool", "A"): 'An info with no "active" key means that the agent acts.',
    }
    for style in "flag", "pool":
        for m in record(ScriptedEnv(scripts, style)).moments[1:]:
            for agent, script in scripts.items():
                if (state := script[m.time]) == ".":
                    continue
                note = notes.get((style, state), "Look at the two flags before anything else.")
                where = f"In {style} style, at time {m.time} of {script}"
                try:
                    got = attempt(agent, m.agents, m.terminations, m.truncations, m.infos)
                except KeyError as error:
                    expect(False, f"{where}, there is no entry {error}. Use dict.get. {note}")
                right = STATES[state]
                expect(got == right, f"{where}, the agent is {right}, but you say {got!r}. {note}")
    both = attempt("a", [], {"a": True}, {"a": True}, {"a": {}})
    expect(both == "terminated", f"With both flags set, termination wins, but you say {both!r}.")


def decision_rewards(script: str, rewards: list[float]) -> list[float]:
    totals, is_open = [], False
    for state, reward in zip(script, rewards, strict=True):
        if is_open:
            totals[-1] += reward
        if state == "A":
            totals.append(0.0)
        is_open = state == "A" or (is_open and state != "U")
    return totals


def _test_rewards(attempt: Any) -> None:
    for script, rewards, right, note in (
        ("AAAT", [0, 1, 2, 4], [1, 2, 4], "A reward arrives one step after its decision."),
        ("AArzAU", [0, 1, 2, 0, 4, 8], [1, 6, 8], "Add up all that arrives during the sleep too."),
        ("AT.AU", [0, 1, 0, 0, 2], [1, 2], "Each A is one decision, in whichever life."),
        ("AT.rAU", [0, 1, 0, 2, 0, 4], [3, 4], "Pay after death goes to the last decision."),
        ("AU.rAU", [0, 1, 0, 2, 0, 4], [1, 4], "After a cut-off, no decision is open to be paid."),
        (".rAT", [0, 1, 0, 2], [2], "Before the first decision, there is none to be paid."),
    ):
        try:
            got = attempt(script, list(rewards))
        except IndexError as error:
            raise Wrong(f"For {script}, your answer raised IndexError: {error}. {note}") from None
        expect(
            np.ndim(got) == 1 and list(got) == right,
            f"For {script} with rewards {rewards}, expected {right} but got {got!r}. {note}",
        )


def target(transition: Transition, value: Any, gamma: float) -> float:
    if transition.terminated:
        return transition.reward
    return transition.reward + gamma**transition.elapsed * value(transition.next_observation)


def _test_target(attempt: Any) -> None:
    def value(observation: np.ndarray) -> float:
        return 10.0 * observation.argmax()

    for script, right, note in (
        ("AAT", 1 + 0.5 * 10, "Add gamma times the value of `next_observation` to the reward."),
        ("AT", 1, "A terminated life has no future, so the target is the reward alone."),
        ("AU", 1 + 0.5 * 10, "A life that was cut off still had a future: bootstrap."),
        ("ArzAT", 1 + 0.5**3 * 30, "It took three steps, and each costs one gamma."),
        ("ArzU", 1 + 0.5**3 * 30, "A sleep that ends in a cut-off costs its steps too."),
    ):
        env = ScriptedEnv({"a": script}, reward=lambda agent, time: float(time == 1))
        got = attempt(record(env).transitions()[0], value, 0.5)
        expect(
            isinstance(got, (int, float, np.number)) and math.isclose(got, right),
            f"For the first transition of {script}, expected {right:g} but got {got}. {note}",
        )


state = Exercise(
    _test_state,
    state_of,
    "Ask in this order: terminated, truncated, acting. Whoever is left is dormant. In pool style "
    "a dormant agent has no entry in any dict, so use `.get`.",
    "One function reads both styles, so a trainer need not care which you chose.",
)
credit = Exercise(
    _test_rewards,
    decision_rewards,
    "Walk along the script. At each time, first add the reward to the open decision, if there is "
    "one. Then an `A` opens a new decision, and a `U` closes it. A `T` does not.",
    "That is the bookkeeping of `episode.transitions()`, and of both trainers.",
)
bootstrap = Exercise(
    _test_target,
    target,
    "`terminated` says whether there is a future, and `elapsed` how far away it is. You do not "
    "need `truncated`.",
    "Only death zeroes the future, and every step on the way to it costs one gamma.",
)
