import pytest
from test_exercises import blank

from marl_nb.exercises import lesson11


def counts_gaps(episode):
    return sum(t.elapsed > 1 for t in episode.transitions()) / len(episode.transitions())


def counts_the_absent(episode):
    return 1 - len(episode.transitions()) / (episode.steps * len(episode.agents))


def any_negative_reward(episode):
    return {(t.agent, t.life) for t in episode.transitions() if t.reward < 0}


def sums_by_agent(episode):
    losers = [a for a in episode.agents if sum(t.reward for t in episode.transitions(a)) < 0]
    return {(t.agent, t.life) for t in episode.transitions() if t.agent in losers}


@pytest.mark.parametrize(
    ("exercise", "attempt", "message"),
    [
        (lesson11.dormancy, blank, "Replace"),
        (lesson11.dormancy, counts_gaps, "by its length"),
        (lesson11.dormancy, counts_the_absent, "absent agent is not alive"),
        (lesson11.losses, blank, "Replace"),
        (lesson11.losses, any_negative_reward, "judge its sum"),
        (lesson11.losses, sums_by_agent, "two lives together"),
    ],
)
def test_wrong_answers_are_told_why(exercise, attempt, message):
    verdict = exercise.check(attempt)
    assert not verdict.passed
    assert message in verdict.message
