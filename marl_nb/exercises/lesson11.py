"""Lesson 11: two questions to ask of any new environment."""

from collections.abc import Callable
from math import isclose
from numbers import Real
from typing import Any

from marl_nb.core.lifecycle import Agent
from marl_nb.envs import ScriptedEnv
from marl_nb.exercises.base import Exercise, expect
from marl_nb.play.episode import Episode, record


def dormant_share(episode: Episode) -> float:
    transitions = episode.transitions()
    return 1 - len(transitions) / sum(t.elapsed for t in transitions)


def _test_dormant_share(attempt: Callable[[Episode], Any]) -> None:
    cases = [
        ({"a": "AAAAU"}, 0.0, "Nobody is ever dormant there."),
        ({"a": "AzzzAU"}, 0.6, "A gap counts by its length: 3 of its 5 steps."),
        ({"a": "AzAAU", "b": "AT..."}, 0.2, "An absent agent is not alive, so not dormant either."),
    ]
    for scripts, share, why in cases:
        got = attempt(record(ScriptedEnv(scripts, "pool")))
        expect(isinstance(got, Real), f"Return one number, from 0 to 1, not {got!r}.")
        expect(
            isclose(got, share, abs_tol=1e-6),
            f"For {scripts} the share is {share}, but you return {got}. {why}",
        )


def losing_lives(episode: Episode) -> set[tuple[Agent, int]]:
    returns = {(t.agent, t.life): 0.0 for t in episode.transitions()}
    for t in episode.transitions():
        returns[t.agent, t.life] += t.reward
    return {life for life, total in returns.items() if total < 0}


def _test_losing_lives(attempt: Callable[[Episode], Any]) -> None:
    pay = {1: -1.0, 2: 3.0, 5: 1.0, 6: -2.0}
    got = attempt(record(ScriptedEnv({"a": "AAT.AAU"}, reward=lambda agent, time: pay[time])))
    story = "Agent 'a' earns -1 and 3 in life 0, then 1 and -2 in life 1"
    expect(isinstance(got, (set, list)), f"Return a set of (agent, life) pairs, not {got!r}.")
    expect(got, f"{story}. You found no losing life: did you add its two lives together?")
    expect(("a", 0) not in got, f"{story}. Life 0 gains 2 in all: judge its sum, not one reward.")
    expect(set(got) == {("a", 1)}, f"{story}. Expected {{('a', 1)}}, but you return {got}.")

    pay = {1: -1.0, 2: -1.0, 3: 5.0}
    got = attempt(record(ScriptedEnv({"a": "AATr", "b": "AU"}, reward=lambda _, time: pay[time])))
    expect(
        ("a", 0) not in got,
        "Agent 'a' earns -1 twice, and is paid 5 after its death. That belongs to its life too, "
        "and `episode.transitions()` has it in the last reward.",
    )
    expect(("b", 0) in got, "Agent 'b' earns -1 and is cut off. That is a losing life too.")


dormancy = Exercise(
    _test_dormant_share,
    dormant_share,
    "A transition covers `t.elapsed` steps of a life, and the agent acts on just one of them.",
    "The larger this share, the further apart decisions are, and the nearer to 1 gamma must be.",
)
losses = Exercise(
    _test_losing_lives,
    losing_lives,
    "Add up `t.reward` in a dict whose keys are `(t.agent, t.life)`.",
    "If most lives lose even under a good policy, and agents can end them, they will learn to.",
)
