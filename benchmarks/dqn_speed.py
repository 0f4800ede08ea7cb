"""DQN's training beside RLlib's own, and acting with `load_policy` beside a bare loop.

    python benchmarks/dqn_speed.py

Both DQNs have the same network, batches and number of updates. Times are CPU times, taken in turns.
"""

import tempfile
import time
from collections.abc import Callable
from statistics import median

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

import marl_nb
from marl_nb import rllib
from marl_nb.envs import HouseholdEnv

STEPS, ROUNDS, EPISODES = 288, 5, 10


def in_turns(**calls: Callable[[], object]) -> dict[str, float]:
    """Each call's median seconds, after one that warms it up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            start = time.process_time()
            call()
            times[name].append(time.process_time() - start)
    return {name: median(seconds[1:]) for name, seconds in times.items()}


def stock_config(ours: DQNConfig) -> DQNConfig:
    register_env("household", lambda _: ParallelPettingZooEnv(HouseholdEnv()))
    buffer = {"type": "MultiAgentPrioritizedEpisodeReplayBuffer", "alpha": 0.6, "beta": 0.4}
    network = ("fcnet_hiddens", "fcnet_activation", "head_fcnet_hiddens")
    return (
        DQNConfig()
        .environment("household")
        .env_runners(num_env_runners=0, batch_mode="complete_episodes", rollout_fragment_length=24)
        .multi_agent(policies=list(ours.policies), policy_mapping_fn=lambda agent, *_, **__: agent)
        .rl_module(model_config={key: ours.model_config[key] for key in network})
        .training(replay_buffer_config=buffer, train_batch_size_per_learner=128)
        .training(training_intensity=ours.training_intensity)
    )


def bare_loop(env: HouseholdEnv) -> None:
    for seed in range(EPISODES):
        env.reset(seed=seed)
        while env.agents:
            env.step(dict.fromkeys(env.agents, 0))


def main() -> None:
    with rllib.session(), tempfile.TemporaryDirectory() as folder:
        config = rllib.dqn_config(HouseholdEnv, str)
        ours, theirs = (
            one.training(num_steps_sampled_before_learning_starts=0)
            .reporting(min_sample_timesteps_per_iteration=STEPS, min_time_s_per_iteration=0)
            .build_algo()
            for one in (config, stock_config(config))
        )
        took = in_turns(ours=ours.train, theirs=theirs.train)
        for name, algo in (("ours", ours), ("theirs", theirs)):
            result = algo.train()
            rows = result["learners"]["battery"]["num_module_steps_trained"]
            steps = result["env_runners"]["num_env_steps_sampled"]
            print(f"{name}: {steps / took[name]:.0f} steps a second, {rows / steps:.0f} rows each")
        print(f"training is {took['theirs'] / took['ours']:.1f}x as fast as RLlib's own")

        ours.save_to_path(folder)
        policy, env = rllib.load_policy(folder), HouseholdEnv()
        took = in_turns(
            load=lambda: rllib.load_policy(folder),
            act=lambda: [marl_nb.record(env, policy, seed=seed) for seed in range(EPISODES)],
            random=lambda: [marl_nb.record(env, None, seed=seed) for seed in range(EPISODES)],
            bare=lambda: bare_loop(env),
        )
        print(f"load_policy: {1000 * took.pop('load'):.0f} ms")
        for name, seconds in took.items():
            step = 1e6 * seconds / EPISODES / 24
            print(f"{name}: {step:.0f} microseconds a step, {seconds / took['bare']:.1f}x bare")


if __name__ == "__main__":
    main()
