"""What reaches RLlib's loss is what `record` shows."""

from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("ray")

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import (
    both_styles,
    decode,
    drawn_scripts,
    every_case,
    expected,
    pay,
    scripted,
    styles,
    true_values,
)
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

from marl_nb import rllib
from marl_nb.envs import ScriptedEnv
from marl_nb.envs.scripted import CASES
from marl_nb.rllib.runner import Runner
from marl_nb.widgets.adapter_bench import AdapterBench

GAMMA = 0.5
TINY = {"fcnet_hiddens": [4]}


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with rllib.session():
        yield


class Spy(PPOTorchLearner):
    """Keeps the batch that the loss is given, with the critic's values for it."""

    def compute_loss_for_module(self, *, module_id, batch, **rest):
        values = self.module[module_id].compute_values(batch)
        self.seen.append({**batch, "values": values.detach()})
        return super().compute_loss_for_module(module_id=module_id, batch=batch, **rest)


def decision_times(scripts):
    return len({t for script in scripts.values() for t, c in enumerate(script) if c == "A"})


def reaching_the_loss(scripts, style, fragment, policy_of=None, episodes=2):
    """(agent, step, reward, next time, terminated) of each row that counts, over some episodes."""
    config = (
        rllib.ppo_config(lambda: scripted(scripts, style), policy_of)
        .rl_module(model_config=TINY)
        .training(gamma=GAMMA, lambda_=0.0)
        .learners(learner_class=Spy)
    )
    runner = Runner(config=config)
    learner = config.build_learner(spaces=runner.get_spaces())
    learner.seen, fragments, left = [], [], episodes * decision_times(scripts)
    while left:
        fragments += runner.sample(num_timesteps=min(fragment, left))
        left -= min(fragment, left)
    learner.update(episodes=fragments, timesteps={})
    rows = []
    for batch in learner.seen:
        for n in np.flatnonzero(batch["loss_mask"]):
            agent, step = decode(scripts, batch["obs"][n].numpy())
            next_agent, next_time = decode(scripts, batch["obs"][n + 1].numpy())
            reward, terminated = batch["rewards"][n].item(), bool(batch["terminateds"][n])
            future = 0 if terminated else GAMMA * batch["values"][n + 1].item()
            assert next_agent == agent
            assert batch["value_targets"][n].item() == pytest.approx(reward + future, abs=1e-5)
            rows.append((agent, step, reward, next_time, terminated))
    return sorted(rows)


def right_rows(scripts, episodes=2):
    rows = [(t.agent, t.step, t.reward, t.next_time, t.terminated) for t in expected(scripts)]
    return sorted(rows * episodes)


@every_case
@both_styles
@pytest.mark.parametrize("fragment", [1, 3, 100])  # 1 ends a fragment at every possible place
def test_the_sixteen_cases(scripts, style, fragment):
    assert reaching_the_loss(scripts, style, fragment) == right_rows(scripts)


@settings(max_examples=100)
@given(drawn_scripts(), styles, st.sampled_from([1, 2, 3, 5, 100]), st.sampled_from([None, str]))
def test_drawn_scripts(scripts, style, fragment, policy_of):
    assert reaching_the_loss(scripts, style, fragment, policy_of) == right_rows(scripts)


def test_hundreds_of_lives_in_one_episode():
    scripts = {"a": "AT" * 120, "b": "AAT" * 80, "c": "AzAU" * 60}
    assert reaching_the_loss(scripts, "pool", 64, episodes=1) == right_rows(scripts, episodes=1)


def test_the_critic_learns_the_true_values():
    scripts = {"a": "AArrAAT.AAT", "b": "..AAzrT.AAr", "c": "AAT..AzzzAU", "d": "ArAT......."}
    config = (
        rllib.ppo_config(lambda: scripted(scripts))
        .rl_module(model_config={"fcnet_hiddens": [32], "fcnet_activation": "linear"})
        .training(gamma=GAMMA, train_batch_size_per_learner=23, minibatch_size=None, num_epochs=10)
        .training(lr=0.01, grad_clip=None)
        .debugging(seed=0)
    )
    algo = config.build_algo()
    for _ in range(40):
        algo.train()
    critic = algo.learner_group._learner.module["shared"]
    values = critic.compute_values({"obs": torch.eye(44)}).reshape(4, 11)
    for (agent, time), value in true_values(scripts, GAMMA).items():
        assert values["abcd".index(agent), time].item() == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("fragment", [3, 100])
def test_metrics_add_up_the_lives_of_each_agent_and_policy(fragment):
    scripts = {7: "AAT.AAT.AU", ("b", 1): "AArrAAAAAU", "c": "...AT....."}
    config = rllib.ppo_config(lambda: ScriptedEnv(scripts), lambda a: "odd" if a == 7 else "rest")
    runner = Runner(config=config.env_runners(num_envs_per_env_runner=2))
    for _ in range(100 // fragment):
        runner.sample(num_timesteps=fragment)
    metrics = runner.get_metrics()

    def read(key):
        return {name: np.mean(stat.peek()) for name, stat in metrics[key].items()}

    assert read("agent_episode_returns_mean") == {"7": 5, "('b', 1)": 9, "c": 1}
    assert read("agent_steps") == {"7": 5, "('b', 1)": 7, "c": 1}
    assert read("module_episode_returns_mean") == {"odd": 5, "rest": 10}
    assert set(metrics["num_agent_steps_sampled"]) == {"7", "('b', 1)", "c"}


def stock_runner(make_env):
    return MultiAgentEnvRunner(
        config=PPOConfig()
        .environment(lambda_env(make_env))
        .env_runners(num_env_runners=0)
        .rl_module(model_config=TINY)
        .multi_agent(policies=["shared"], policy_mapping_fn=lambda *_, **__: "shared")
        .debugging(seed=0)
    )


def lambda_env(make_env):
    class Stock(ParallelPettingZooEnv):
        def __init__(self, config):
            super().__init__(make_env())

    return Stock


class TestUpstreamStillNeedsTheWorkaround:
    def test_a_death_turns_the_time_limit_into_a_death(self):
        runner = stock_runner(lambda: scripted(CASES["death, then the time limit"], "pool"))
        (episode,) = runner.sample(num_episodes=1)
        assert episode.agent_episodes["a"].is_terminated

    def test_a_late_joiner_fails(self):
        with pytest.raises(KeyError, match="b"):
            stock_runner(lambda: scripted(CASES["late join"], "pool")).sample(num_episodes=1)

    def test_a_handover_ends_the_episode(self):
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

        episode = MultiAgentEpisode()
        episode.add_env_reset(observations={"a": 0})
        flags = {"a": True, "__all__": False}
        episode.add_env_step({"a": 1, "b": 1}, {"a": 0}, {"a": 0}, terminateds=flags)
        assert episode.is_done

    def test_whole_episodes_all_get_the_same_seed(self):
        seeds = []
        runner = stock_runner(lambda: Seeds(seeds))
        seeds.clear()
        for _ in range(3):
            runner.sample(num_episodes=1)
        assert seeds == [0, 0, 0]


class Seeds(ScriptedEnv):
    def __init__(self, seeds):
        super().__init__(CASES["plain"], reward=pay)
        self.seeds = seeds

    def reset(self, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset()


def test_every_episode_of_every_copy_has_its_own_seed():
    seeds = []
    config = rllib.ppo_config(lambda: Seeds(seeds)).debugging(seed=0)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=2)
    seeds.clear()
    for worker in (1, 2):
        runner = Runner(config=config, worker_index=worker)
        for _ in range(3):
            runner.sample(num_episodes=2)
    assert len(set(seeds)) == len(seeds) == 12


def test_the_bench_of_lesson_06_tells_right_from_wrong():
    def ours(make_env):
        return Runner(config=rllib.ppo_config(make_env)).sample(num_episodes=1)[0]

    def stock(make_env):
        return stock_runner(make_env).sample(num_episodes=1)[0]

    bench = AdapterBench({"stock": stock, "<ours>": ours})
    assert bench.right("<ours>") == len(CASES)
    for case, scripts in CASES.items():
        bench.case.value = case
        assert "What <ours> adapter stored" in ElementTree.fromstring(bench.view.value).itertext()
        if "dormant at" not in case:
            drawn = {agent: script.replace("r", "z") for agent, script in scripts.items()}
            assert bench.outcomes["<ours>"][case].scripts == drawn
    outcomes = bench.outcomes["stock"]
    assert (outcomes["gap"].verdict, outcomes["late join"].verdict) == ("right", "crash")
    assert outcomes["death, then the time limit"][:2] == (
        "wrong",
        "a is stored as terminated, but was truncated.",
    )
