"""The widgets and exercises of lessons 04 and 05."""

from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_envs import small
from stable_baselines3.common.buffers import RolloutBuffer
from test_exercises import blank

from marl_nb.envs import ScriptedEnv
from marl_nb.exercises import lesson04, lesson05
from marl_nb.widgets.credit import CreditFlow, credit
from marl_nb.widgets.rollout import RolloutView

AGENTS = ["a", '<b>&"']


def words(widget):
    assert widget.canvas.value == widget.picture()
    return " ".join(ElementTree.fromstring(widget.picture()).itertext())


def filled_buffer():
    """Three steps of four rows. Each cell's observation and reward is 10 * step + row."""
    buffer = RolloutBuffer(3, spaces.Box(0, 99, (1,)), spaces.Discrete(9), gamma=0, n_envs=4)
    for step in range(3):
        cells, zeros = 10.0 * step + np.arange(4), torch.zeros(4)
        buffer.add(cells[:, None], np.arange(4), cells, np.zeros(4), zeros, zeros)
    buffer.compute_returns_and_advantage(zeros, np.zeros(4))
    return buffer


@pytest.mark.parametrize("updated", [False, True])
def test_the_rollout_view_shows_the_cell_that_is_picked(updated):
    buffer, real = filled_buffer(), np.arange(12).reshape(3, 4) != 7
    if updated:
        next(buffer.get())
    view = RolloutView(buffer, real, AGENTS)
    assert "11 of 12 cells are real" in words(view) and "row 0: a real decision" in words(view)
    view.copy.value, view.agent.value, view.step.value = 1, 1, 1
    assert "Step 1, row 3: a placeholder observation [13.00] action 3 (ignored)" in words(view)
    assert "reward 13.00, advantage +13.00" in words(view) and 'row 3: <b>&"' in words(view)
    for choice in ("rewards", "advantages"):
        view.showing.value = choice
        assert f"{choice}: bars" in words(view)


def test_the_rollout_view_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="3 steps and 4 rows"):
        RolloutView(filled_buffer(), np.ones((4, 3)), AGENTS)


def test_only_zero_filling_carries_credit_across_a_death():
    assert credit("AT.AT", 4, 0.5, "zero-filled") == {0: 0.125, 1: 0.25, 2: 0.5, 3: 1}
    assert credit("AT.AT", 4, 0.5, "decision") == credit("AT.AT", 4, 0.5, "clock") == {3: 1}


@pytest.mark.parametrize("way", ["decision", "clock"])
@pytest.mark.parametrize("paid", [3, 6, 9])
def test_the_credit_that_is_drawn_is_what_the_trainer_gives(way, paid):
    script = "AArrAAT.AT"

    def make_env():
        return ScriptedEnv({"a": script}, reward=lambda agent, time: float(time == paid))

    buffer = small(make_env, 1, n_steps=9, gamma=0.5, gae_lambda=1, discount=way).learn(1)
    buffer = buffer.rollout_buffer
    shares = credit(script, paid, 0.5, way)
    drawn = [shares.get(t.step, 0) for t in buffer.transitions]
    assert buffer.returns == pytest.approx(drawn, abs=1e-6)


def test_each_control_of_the_credit_flow_changes_it():
    flow = CreditFlow()
    pictures = {words(flow)}
    for control, value in [(flow.sleep, 1), (flow.gamma, 0.5)] + [
        (flow.when, flow.PLACES[i]) for i in (0, 2)
    ]:
        control.value = value
        pictures.add(words(flow))
    assert len(pictures) == 5


def returns(stops=True, bootstraps=True, by_clock=False, order=-1):
    def attempt(transitions, gamma, value):
        found, future = [], 0
        for t in reversed(transitions):
            if stops and (t.terminated or t.truncated):
                future = value(t.next_observation) if t.truncated and bootstraps else 0
            future = t.reward + gamma ** (t.elapsed if by_clock else 1) * future
            found.append(future)
        return found[::order]

    return attempt


@pytest.mark.parametrize(
    ("exercise", "attempt", "message"),
    [
        (lesson04.indicator, blank, "Replace"),
        (lesson04.indicator, lambda o, a, all_: np.append(o, all_.index(a)), "five numbers"),
        (lesson04.indicator, lambda o, a, all_: np.append([a == b for b in all_], o), "first"),
        (lesson04.indicator, lambda o, a, all_: np.append(o, [1, 0, 0]), "'medic' is at place 1"),
        (lesson04.teams, blank, "Replace"),
        (lesson04.teams, lambda r, n: r.sum(axis=1), "shape (3, 2)"),
        (lesson04.teams, lambda r, n: r.reshape(len(r), n, -1).sum(axis=1), "side by side"),
        (lesson04.teams, lambda r, n: r.reshape(len(r), -1, n).mean(axis=2), "the mean"),
        (lesson05.per_life, blank, "Replace"),
        (lesson05.per_life, returns(stops=False), "Nothing flows"),
        (lesson05.per_life, returns(bootstraps=False), "cut off"),
        (lesson05.per_life, returns(by_clock=True), "one gamma"),
        (lesson05.per_life, returns(order=1), "reverse order"),
        (lesson05.per_life, lambda *args: None, "list of 3 returns"),
        (lesson05.break_even, blank, "Replace"),
        (lesson05.break_even, lambda payout, gamma: payout / (1 - gamma), "is worth 100"),
        (lesson05.break_even, lambda payout, gamma: payout / 2, "is worth 5"),
    ],
)
def test_wrong_answers_are_told_what_is_off(exercise, attempt, message):
    verdict = exercise.check(attempt)
    assert not verdict and message in verdict.message
