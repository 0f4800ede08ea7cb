"""The exercises of lessons 01 and 07: blanks and plausible wrong answers get messages that help."""

import pytest
from test_exercises import blank

from marl_nb.exercises import lesson01, lesson07


def edited(exercise, module, old, new):
    """The solution, with one slip."""
    source, names = exercise.source(), dict(vars(module))
    assert old in source
    exec(source.replace(old, new), names)
    return names[exercise.answer.__name__]


REMOVAL = "self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]"
SLIPS = [
    (
        lesson01,
        "play_an_episode",
        "for agent in env.agents}",
        "for agent in observations}",
        "acts no more",
    ),
    (
        lesson01,
        "play_an_episode",
        "while env.agents",
        "while len(env.agents) == 2",
        "One agent's end",
    ),
    (lesson01, "play_an_episode", "observations, rewards,", "_, rewards,", "Keep the new ones"),
    (lesson01, "play_an_episode", "seed=seed", "", "Pass the seed"),
    (lesson01, "write_step", "self.time += 1", "raise NotImplementedError", "Replace"),
    (lesson01, "write_step", REMOVAL, "pass", "stays in env.agents"),
    (lesson01, "write_step", "== 0)", "== 0 or self.time == 6)", "truncate it"),
    (lesson01, "write_step", "float(actions[agent])", "1.0", "earns nothing"),
    (lesson07, "mend_the_shares", " if total else 0.0", "", "nan"),
    (lesson07, "mend_the_shares", "rewards.items()", "rewards.items() if total", "same keys"),
    (lesson07, "mend_the_rewards", "if agent not in finished", "if reward", "has no reward"),
    (lesson07, "mend_the_rewards", " if agent not in finished", "", "after its last step"),
    (
        lesson07,
        "mend_the_endings",
        "not survivors}",
        "not survivors or time_is_up}",
        "nobody has a future",
    ),
    (
        lesson07,
        "mend_the_endings",
        "truncateds = ",
        "truncateds = dict.fromkeys(survivors, time_is_up) | ",
        "EveryoneCutOff",
    ),
]


@pytest.mark.parametrize(("module", "name", "old", "new", "words"), SLIPS)
def test_a_slip_is_named(module, name, old, new, words):
    if name == "mend_the_rewards":
        pytest.importorskip("ray")
    exercise = getattr(module, name)
    verdict = exercise.check(edited(exercise, module, old, new))
    assert not verdict and words in verdict.message


@pytest.mark.parametrize(("module", "name"), list(dict.fromkeys(slip[:2] for slip in SLIPS)))
def test_a_blank_asks_to_be_filled_in(module, name):
    verdict = getattr(module, name).check(blank)
    assert not verdict and "Replace `raise NotImplementedError`" in verdict.message
