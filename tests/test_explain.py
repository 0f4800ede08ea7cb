"""`explain` on the live errors of SuperSuit, PettingZoo and SB3, and on text as people paste it."""

import ast
import re
import traceback
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import supersuit as ss
from gymnasium import spaces
from IPython.core.ultratb import AutoFormattedTB
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import aec_to_parallel, parallel_to_aec
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.monitor import Monitor
from test_check import ACTIONS, BOX, FIELDS, MISTAKES, Sound, floats, having, seeing

from marl_nb import explain
from marl_nb.diagnose import index
from marl_nb.diagnose.catalogue import ERRORS, RULES
from marl_nb.envs import ScriptedEnv
from marl_nb.envs.scripted import CASES
from marl_nb.wrappers import FixedRoster

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("garbage_waits")]

vectorised = ss.pettingzoo_env_to_vec_env_v1
Fields = seeing(FIELDS, {"place": floats(0, 0), "gear": 1})
OPEN, LONG, THREE = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 1, (3,)), spaces.Discrete(3)
Unlike = having(observation_space=lambda self, agent: BOX if agent == "a" else LONG)
Rosterless = having(__init__=lambda self: None)


def case(name, style="pool", placeholder=0):
    return ScriptedEnv(CASES[name], style, placeholder=placeholder)


def broken(name):
    return MISTAKES[name][0]()


def play(slots):
    slots.reset()
    for _ in range(8):
        slots.step(np.zeros(slots.num_envs, int))


def for_sb3(env):
    return ss.concat_vec_envs_v1(vectorised(env), 1, base_class="stable_baselines3")


def ppo(env, **options):
    return PPO("MlpPolicy", env, n_steps=8, batch_size=16, **options)


def skip_frames():
    env = case("late join")
    env.np_random = np.random.default_rng(0)
    play_parallel(ss.frame_skip_v0(env, 4))


def play_parallel(env):
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))


def as_aec_test(env):
    api_test(parallel_to_aec(env), 10)


def old_name():
    from supersuit import black_death_v2  # noqa: F401


def float_mask():
    parallel_api_test(having(info=lambda self, agent: {"action_mask": np.ones(2)})())


LIVE = [
    ("agent-death", lambda: play(vectorised(ss.black_death_v3(case("late join"))))),
    ("varying-agents", lambda: play(vectorised(Sound()))),
    ("black-death-argument", lambda: vectorised(Sound(), black_death=True)),
    ("black-death-needs-box", lambda: ss.black_death_v3(Fields()).reset()),
    ("unlike-observation-spaces", lambda: vectorised(Unlike())),
    ("unlike-observation-spaces", lambda: ss.agent_indicator_v0(Unlike())),
    (
        "unlike-action-spaces",
        lambda: vectorised(having(action_space=lambda s, a: ACTIONS if a == "a" else THREE)()),
    ),
    ("cannot-pad", lambda: ss.pad_observations_v0(Fields())),
    ("cannot-stack", lambda: ss.frame_stack_v1(Fields(), 2).reset()),
    ("cannot-add-indicator", lambda: ss.agent_indicator_v0(Fields())),
    ("indicator-names", lambda: ss.agent_indicator_v0(Sound(), type_only=True)),
    ("wrapper-needs-box", lambda: ss.observation_lambda_v0(Fields(), lambda o, s: o)),
    ("infinite-bounds", lambda: ss.normalize_obs_v0(seeing(OPEN, floats(0, 0))())),
    ("not-an-image", lambda: ss.color_reduction_v0(Sound())),
    ("frame-skip-late-joiner", skip_frames),
    ("wrapper-argument", lambda: ss.frame_stack_v1(Sound(), 4.0)),
    ("wrapper-argument", lambda: ss.reshape_v0(Sound(), (3, 3))),
    ("wrapper-argument", lambda: ss.reward_lambda_v0(Sound(), 2)),
    ("needs-parallel-env", lambda: vectorised(parallel_to_aec(Sound()))),
    ("needs-aec-env", lambda: ss.vectorize_aec_env_v0(Sound(), 2)),
    ("wrapper-after-vectorising", lambda: ss.black_death_v3(vectorised(Sound()))),
    ("wrapper-after-vectorising", lambda: ss.black_death_v3(gymnasium.make("CartPole-v1"))),
    ("wrapper-after-vectorising", lambda: ss.pad_observations_v0(vectorised(Sound()))),
    ("concat-before-vectorising", lambda: play(ss.concat_vec_envs_v1(Sound(), 2))),
    (
        "concat-before-vectorising",
        lambda: ppo(ss.concat_vec_envs_v1(Sound(), 1, 0, "stable_baselines3")),
    ),
    ("base-class", lambda: ss.concat_vec_envs_v1(vectorised(Sound()), 1, base_class="gym")),
    ("needs-possible-agents", lambda: vectorised(Rosterless())),
    ("needs-attribute", lambda: vectorised(NoRenderMode())),
    ("concat-has-no-seed", lambda: ppo(for_sb3(case("plain")), seed=0)),
    ("old-version-name", old_name),
    ("revived-agent", lambda: parallel_api_test(case("respawn"))),
    ("agents-differ-from-flags", lambda: parallel_api_test(having(remove=lambda s, a: None)())),
    ("api-test-assertion", lambda: parallel_api_test(case("gap"))),
    ("api-test-assertion", lambda: parallel_api_test(broken("lists"))),
    ("space-not-same-object", lambda: parallel_api_test(broken("rebuilt"))),
    ("agent-not-possible", lambda: parallel_api_test(stranger())),
    ("not-repeatable", lambda: parallel_seed_test(MISTAKES["unseeded"][0])),
    ("aec-test-on-parallel-env", lambda: api_test(Sound())),
    ("observation-not-in-space", lambda: as_aec_test(seeing(BOX, floats(2, 2))())),
    ("not-a-space", lambda: as_aec_test(having(observation_space=lambda s, a: {})())),
    ("wrong-value-type", lambda: as_aec_test(having(info=lambda s, a: [])())),
    ("not-parallelisable", lambda: aec_to_parallel(tictactoe.env())),
    ("reset-first", lambda: tictactoe.env().step(0)),
    ("mask-dtype", float_mask),
    ("reset-arguments", lambda: parallel_api_test(Seedless())),
    ("old-gym-returns", lambda: parallel_api_test(broken("four values"))),
    ("reset-without-infos", lambda: vectorised(Bare()).reset()),
    ("needs-np-random", lambda: play_parallel(ss.frame_skip_v0(Sound(), 2))),
    ("black-death-late-joiner", lambda: play_parallel(ss.black_death_v3(case("late join")))),
    ("finished-agent-in-dicts", lambda: as_aec_test(broken("__all__"))),
    ("sb3-given-supersuit-vector", lambda: ppo(vectorised(Sound()))),
    ("sb3-given-aec-vector", lambda: ppo(ss.vectorize_aec_env_v0(parallel_to_aec(Sound()), 2))),
    ("sb3-given-multi-agent-env", lambda: ppo(Sound())),
    ("sb3-given-multi-agent-env", lambda: check_env(Sound())),
    ("gymnasium-wrapper-on-pettingzoo", lambda: Monitor(Sound())),
    ("sb3-dict-observations", lambda: ppo(for_sb3(FixedRoster(Fields())))),
    ("sb3-predict-on-all-agents", lambda: ppo(for_sb3(Sound())).predict(Sound().reset()[0])),
    ("nan-in-network", lambda: ppo(for_sb3(case("gap", "flag", np.nan))).learn(16)),
    ("wrong-observation-shape", lambda: play(vectorised(broken("shape")))),
]


class NoRenderMode(Sound.__base__):
    metadata, possible_agents = {}, ["a"]


class Seedless(Sound):
    def reset(self):
        return super().reset()


class Bare(Sound):
    def reset(self, seed=None, options=None):
        return dict.fromkeys("abc", floats(0, 0))


def stranger():
    env = case("late join")
    env.possible_agents = ["a"]
    return env


def raised_by(provoke):
    with pytest.raises(Exception) as caught:
        provoke()
    return caught.value


def assert_explained(error, code):
    """As an exception, as Python's and a notebook's traceback, and by its last line alone."""
    text = "".join(traceback.format_exception(error))
    coloured = AutoFormattedTB(mode="Context").text(type(error), error, error.__traceback__)
    for form in (error, text, coloured):
        assert getattr(explain(form), "code", None) == code, text
        assert not explain(form).caveat
    if not ERRORS[code].needs_traceback:
        said = explain(error).message
        assert explain(said).code == code
        assert bool(explain(said).caveat) == bool(ERRORS[code].where)


@pytest.mark.parametrize(("code", "provoke"), LIVE, ids=[code for code, _ in LIVE])
def test_a_live_error_is_explained(code, provoke):
    assert_explained(raised_by(provoke), code)


def test_every_known_error_has_a_live_test():
    rllib_tests = (ROOT / "tests/test_explain_rllib.py").read_text(encoding="utf-8")
    strings = {n.value for n in ast.walk(ast.parse(rllib_tests)) if isinstance(n, ast.Constant)}
    assert set(ERRORS) - {code for code, _ in LIVE} - strings == set()


@pytest.mark.parametrize("known", ERRORS.values(), ids=ERRORS)
def test_no_entry_is_hidden_by_an_earlier_one(known):
    for message in known.messages:
        found = explain(message.replace("…", "x"))
        assert found is None if known.needs_traceback else found.code == known.code


DEATH = (
    "environment has agent death. Not allowed for pettingzoo_env_to_vec_env_v1 unless "
    "black_death is True"
)
PASTED = {
    "words alone": ("agent-death", DEATH),
    "in a question": ("agent-death", f'I keep getting "{DEATH}". Why?'),
    "wrapped": ("agent-death", "AssertionError: environment has\n  agent death. Not allowed"),
    "colours": ("agent-death", f"\x1b[0;31mAssertionError\x1b[0m: {DEATH}"),
    "colours in a notebook file": ("all-key", r"\u001b[31mKeyError\u001b[39m: '__all__'"),
    "curly quotes": ("damaged-installation", "KeyError: ‘infos’"),
    "pytest": ("revived-agent", "E       AssertionError: agent cannot be revived once dead"),
    "Windows": (
        "buffer-full",
        "  File “C:\\Users\\me\\ray\\rllib\\utils\\replay_buffers\\buffer.py”, line 7, in add\r\n"
        "    index = self._free_nodes.popleft()\r\nIndexError: pop from an empty deque\r\n",
    ),
    "nested by Ray": (
        "damaged-installation",
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
        "ray.exceptions.RayTaskError(KeyError): \x1b[36mray::Worker.apply()\x1b[39m (pid=7)\n"
        '(RolloutWorker pid=7)   File "ray/rllib/evaluation/env_runner_v2.py", line 637, in f\n'
        "(RolloutWorker pid=7) KeyError: 'infos'\n\n"
        "During handling of the above exception, another exception occurred:\n\n"
        "ray.tune.error.TuneError: ('Trials did not complete', [PPO_0])",
    ),
}


@pytest.mark.parametrize(("code", "text"), PASTED.values(), ids=PASTED)
def test_pasted_text(code, text):
    assert explain(text).code == code


@pytest.mark.parametrize(
    "unknown",
    [
        "",
        "hello",
        "AssertionError",
        "KeyError: 'speed'",
        "RuntimeError: the reactor is too hot",
        "IndexError: list index out of range",
        "ZeroDivisionError: division by zero",
        f'  File "mine.py", line 1\n    assert ok, "{DEATH}"\nNameError: no ok',
        ValueError("no such thing"),
        raised_by(lambda: {}["infos"]),
        raised_by(lambda: 1.0 / 0),
        raised_by(lambda: bool(np.zeros(2))),
    ],
)
def test_what_it_does_not_know_gives_none(unknown):
    assert explain(unknown) is None


def test_it_reads_as_text_and_as_html_and_the_message_stays_text():
    found = explain(f"AssertionError: {DEATH} <script>")
    assert "joins later" in str(found) and "FixedRoster" in str(found) and "lesson 03" in str(found)
    assert "&lt;script&gt;" in found._repr_html_() and "<script>" not in found._repr_html_()


def test_bad_input_and_long_logs():
    with pytest.raises(TypeError, match="NoneType"):
        explain(None)
    with pytest.raises(ValueError, match="at most"):
        explain(" " * 10_000_001)
    assert explain("[1" * 100_000 + "(pid=" * 10_000 + "x" * 100_000) is None
    assert explain("step 1 done\n" * 50_000 + f"AssertionError: {DEATH}").code == "agent-death"
    assert explain("step 1 done\n" * 50_000 + DEATH).code == "agent-death"


def test_every_entry_points_to_a_lesson():
    for entry in [*ERRORS.values(), *RULES.values()]:
        assert (ROOT / "notebooks" / f"{entry.lesson}.ipynb").is_file(), entry.code


def test_every_rule_has_a_test():
    def text(paths):
        return "".join(path.read_text(encoding="utf-8") for path in paths)

    tests = text((ROOT / "tests").glob("test_check*.py"))
    assert [code for code in RULES if not re.search(f'"{code}"', tests)] == []


def test_the_index_is_up_to_date():
    page = (ROOT / "docs/errors.md").read_text(encoding="utf-8")
    assert page == index.page(), "Run: python -m marl_nb.diagnose.index docs/errors.md"
