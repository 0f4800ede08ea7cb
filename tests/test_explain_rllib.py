"""`explain` on RLlib's live errors."""

import sys

import numpy as np
import pytest
from test_check import BOX, DROP, Sound, floats, stepping
from test_explain import assert_explained, raised_by

pytest.importorskip("ray")

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedEpisodeReplayBuffer as Buffer
from test_check_rllib import CASES, DICT, Native, put, setting
from test_replay import fill_with_a_crowd, outlast_a_rare_agent

from marl_nb import rllib
from marl_nb.clinic import Constellation
from marl_nb.clinic.damage import damaged_ray, sample_on_old_stack
from marl_nb.clinic.visit import hushed, plain_config
from marl_nb.envs import ScriptedEnv

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("garbage_waits")]


@pytest.fixture(scope="module", autouse=True)
def _session():
    with rllib.session(), hushed():
        yield


def sample(make_env):
    runner = MultiAgentEnvRunner(plain_config(make_env))
    runner.sample(num_timesteps=14)


def case(name):
    return lambda: sample(CASES[name][0])


def with_algo(config, use):
    algo = config.reporting(min_time_s_per_iteration=0).build_algo()
    try:
        use(algo)
    finally:
        algo.stop()


def ppo(use, make_env=Native):
    config = plain_config(make_env).training(train_batch_size_per_learner=16, minibatch_size=16)
    return lambda: with_algo(config, use)


def dqn(**buffer):
    def provoke():
        config = DQNConfig().environment(Native)
        config.env_runners(num_env_runners=0, batch_mode="complete_episodes")
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        config.training(num_steps_sampled_before_learning_starts=0)
        config.reporting(min_sample_timesteps_per_iteration=20)
        if buffer:
            config.training(replay_buffer_config=buffer)
        with_algo(config, lambda algo: algo.train())

    return provoke


def damaged():
    with damaged_ray():
        sample_on_old_stack(Constellation)


def flags_with_a_history():
    window = np.zeros((4, 25), bool)  # what shift="-24:0" makes of the column
    SampleBatch({"terminateds": window, "truncateds": window}).is_single_trajectory()


def late_joiner():
    sample(lambda: ParallelPettingZooEnv(ScriptedEnv({"a": "AAAAU", "b": "..AAU"})))


def mean_return(algo):
    return algo.train()["env_runners"]["episode_return_mean"]


LIVE = [
    ("all-key", case("no __all__")),
    ("data-for-finished-agent", case("paid when dead")),
    ("no-last-observation", case("sleeper cut off unseen")),
    ("no-reward", lambda: sample(put("rewards", "a", DROP, 4))),
    ("ids-not-in-agents", case("flat infos")),
    ("rllib-value-type", case("boxed reward")),
    ("rllib-given-other-env", lambda: sample(Sound)),
    (
        "spaces-not-by-agent",
        lambda: sample(setting(observation_spaces=None, observation_space=BOX)),
    ),
    ("gymnasium-wrapper-on-rllib", case("TimeLimit")),
    ("unknown-agent-id", case("keyed by policy")),
    ("unknown-agent-id", late_joiner),
    ("old-gym-returns", case("four values")),
    ("failed-in-step", case("reads every action")),
    ("failed-in-pre-check", lambda: sample(stepping(lambda self, result: result[9], Native))),
    ("nan-in-network", lambda: sample(put("observations", "a", floats(np.nan, 0), 4))),
    ("wrong-observation-shape", lambda: sample(put("observations", "a", floats(0), 4))),
    ("no-default-encoder", lambda: sample(setting(observation_spaces=dict.fromkeys("abc", DICT)))),
    ("damaged-installation", damaged),
    ("view-requirement-on-flags", flags_with_a_history),
    ("buffer-of-old-stack", dqn(type="MultiAgentPrioritizedReplayBuffer")),
    ("buffer-for-one-agent", dqn()),
    ("buffer-type-is-class", dqn(type=Buffer)),
    ("buffer-without-beta", dqn(type=Buffer.__name__, prioritized_replay_beta=0.4)),
    ("buffer-full", lambda: fill_with_a_crowd(Buffer(64))),
    ("buffer-lost-a-policy", lambda: outlast_a_rare_agent(Buffer(16))),
    ("old-stack-call", ppo(lambda algo: algo.get_policy("shared"))),
    ("old-stack-call", ppo(lambda a: a.compute_single_action(floats(0, 0), policy_id="shared"))),
    ("old-stack-setting", lambda: PPOConfig().rollouts(num_rollout_workers=1)),
    ("old-stack-setting", lambda: PPOConfig().env_runners(num_rollout_workers=1)),
    ("old-stack-setting", lambda: PPOConfig().training(sgd_minibatch_size=8)),
    ("old-stack-result", ppo(lambda algo: algo.train()["episode_reward_mean"])),
    ("no-episode-finished", ppo(mean_return, CASES["no end"][0])),
]


@pytest.mark.parametrize(("code", "provoke"), LIVE, ids=[code for code, _ in LIVE])
def test_a_live_error_is_explained(code, provoke):
    assert_explained(raised_by(provoke), code)


@pytest.mark.parametrize("name", ["no __all__", "paid when dead", "keyed by policy"])
def test_a_whole_algorithm_raises_what_its_runner_raises(name):
    whole = raised_by(ppo(lambda algo: algo.train(), CASES[name][0]))
    assert repr(whole) == repr(raised_by(case(name)))


def remote(environment):
    config = plain_config(Native).environment(environment).env_runners(num_env_runners=1)
    return lambda: with_algo(config, lambda algo: algo.train())


@pytest.mark.full
def test_a_module_that_only_this_process_can_import(tmp_path, monkeypatch):
    source = "from marl_nb.clinic import Constellation\nclass Mine(Constellation): pass\n"
    (tmp_path / "only_here.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    import only_here

    try:
        assert_explained(raised_by(remote(only_here.Mine)), "no-env-runner-started")
    finally:
        del sys.modules["only_here"]
