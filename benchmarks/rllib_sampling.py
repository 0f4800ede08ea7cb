"""Sampling through our adapter, beside RLlib's own. docs/performance.md has the figures.

python benchmarks/rllib_sampling.py
"""

import gc
import statistics
import time
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

from marl_nb import rllib
from marl_nb.envs import ScriptedEnv
from marl_nb.rllib.runner import Runner

LENGTH, TURN, ROUNDS = 100, 1000, 7


class Steady(ParallelEnv):
    """Everyone acts on every step, and it costs next to nothing, which leaves the adapters bare."""

    metadata = {}

    def __init__(self, agents):
        self.possible_agents = [f"agent_{number}" for number in range(agents)]
        self.spaces = spaces.Box(-1, 1, (8,), np.float32), spaces.Discrete(4)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self.observe(), self.each({})

    def step(self, actions):
        self.time += 1
        over = self.time == LENGTH
        self.agents = [] if over else self.agents
        return self.observe(), *map(self.each, (1.0, False, over, {}))

    def observe(self):
        """An array for each agent, as in a real environment. RLlib copies a shared one once."""
        return {agent: np.zeros(8, np.float32) for agent in self.possible_agents}

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def ours(make_env):
    return Runner(config=rllib.ppo_config(make_env))


def stock(make_env):
    class Stock(ParallelPettingZooEnv):
        def __init__(self, config):
            super().__init__(make_env())

    config = (
        PPOConfig()
        # Both skip RLlib's rescaling of actions, which discrete ones do not need.
        .environment(Stock, normalize_actions=False, clip_actions=False)
        .env_runners(num_env_runners=0)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
        .multi_agent(policies=["shared"], policy_mapping_fn=lambda *_, **__: "shared")
    )
    return MultiAgentEnvRunner(config=config)


def speed(runner, steps):
    """Environment steps for each second of CPU time."""
    gc.collect()  # so that neither pays for the other's garbage
    start = time.process_time()
    runner.sample(num_timesteps=steps)
    runner.get_metrics()
    return steps / (time.process_time() - start)


def main():
    print("agents  RLlib's steps/s  our steps/s  ratio")
    for agents in (2, 8, 32):
        runners = [build(partial(Steady, agents)) for build in (stock, ours)]
        # In turns, so that a busy machine slows both alike.
        pairs = [[speed(runner, TURN) for runner in runners] for _ in range(ROUNDS)]
        theirs, mine = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(b / a for a, b in pairs)
        print(f"{agents:6}{theirs:17.0f}{mine:13.0f}{ratio:6.2f}x")

    print("\nlives in 600 steps of 2 agents  our steps/s")
    for length in (600, 40, 4):
        lives = ("A" * (length - 1) + "T") * (600 // length)
        runner = ours(partial(ScriptedEnv, {"a": "A" * 599 + "U", "b": lives}))
        median = statistics.median(speed(runner, 599) for _ in range(3))
        print(f"{1 + 600 // length:30}{median:13.0f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with rllib.session():
        main()
