import numpy as np
import pytest
from oracle import both_styles
from scipy import stats

from marl_nb import compare, evaluate, record
from marl_nb.envs import ScriptedEnv, TrackingEnv
from marl_nb.envs.tracking import nearest_neighbour
from marl_nb.evaluation import estimate


@both_styles
def test_returns_and_lengths_per_agent_and_life(style):
    scripts = {"a": "AArrzAT..AU", "b": "..AAAT....."}
    result = evaluate(lambda: ScriptedEnv(scripts, style), None, episodes=3)
    means = result.table().map(lambda e: e.mean)
    assert means.loc["team"].tolist() == [9, 7, 3, 3, 7 / 3]
    assert means.loc["a"].tolist() == [6, 4, 2, 3, 2]
    assert [(x.steps, x.terminated) for x in result.lives[:3]] == [(6, True), (3, True), (1, False)]


def test_the_interval_is_students():
    samples = [3.0, 5.5, 4.0, 9.0, 1.0]
    interval = stats.t.interval(0.95, 4, np.mean(samples), stats.sem(samples))
    assert estimate(samples) == pytest.approx((4.5, *interval))
    assert repr(estimate([4.5])) == "4.50"


def test_lives_that_share_an_episode_do_not_narrow_the_interval():
    assert estimate([30, 50, 10], [10, 10, 10]) == pytest.approx(estimate([3, 5, 1]))


def test_policies_are_compared_on_the_same_seeds():
    policies = {"random": None, "again": None, "nearest": nearest_neighbour}
    results = compare(TrackingEnv, policies, episodes=4, seed=7)
    third = record(TrackingEnv(), nearest_neighbour, seed=9)
    assert results["nearest"].returns[2] == pytest.approx(
        sum(t.reward for t in third.transitions())
    )
    assert results.difference("random", "again") == (0, 0, 0)
    assert results.gap_closed("nearest", "random", "nearest") == 1
    with pytest.raises(ValueError, match="no gap"):
        results.gap_closed("again", "nearest", "random")


def test_names_stay_text_in_the_table_and_the_plot():
    name = '<b>&"$\\oops$'
    results = compare(lambda: ScriptedEnv({name: "AAU"}), {name: None}, episodes=2)
    assert "<b>" not in results._repr_html_() + results[name]._repr_html_()
    axes = results.plot()
    axes.figure.canvas.draw()
    assert axes.get_yticklabels()[0].get_text() == name


def test_an_instance_is_refused():
    with pytest.raises(TypeError, match="lambda: TrackingEnv"):
        evaluate(TrackingEnv(), None)
