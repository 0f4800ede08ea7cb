"""`ppo_config` beside RLlib's own adapter, end to end. docs/performance.md has the figures.

python benchmarks/rllib_speed.py [cues] [orchard] [simple_spread] [endless]

RLlib's side gets our batches, epochs, network and rates, and samples in this process too. The two
take turns, an iteration each, and are timed in CPU seconds.
"""

import gc
import statistics
import sys
import time
from functools import partial

import numpy as np
import psutil
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from tasks import Orchard

from marl_nb import rllib

AGENTS = 16
SHARED_SETTINGS = (
    *("train_batch_size_per_learner", "minibatch_size", "num_epochs", "lr", "gamma", "lambda_"),
    *("clip_param", "vf_clip_param", "use_kl_loss", "entropy_coeff", "grad_clip"),
)


class Cues(ParallelEnv):
    """Each agent sees eight numbers, and earns 1 for naming the largest of the first four."""

    metadata, render_mode = {"name": "cues"}, None
    seen, moves = spaces.Box(-1, 1, (8,), np.float32), spaces.Discrete(4)
    possible_agents = [f"agent_{number}" for number in range(AGENTS)]

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.look(), self.each({})

    def step(self, actions):
        rewards = {agent: float(actions[agent] == right) for agent, right in self.answers.items()}
        self.time += 1
        over = self.time == 50
        self.agents = [] if over else self.agents
        return self.look(), rewards, self.each(False), self.each(over), self.each({})

    def look(self):
        cues = self.rng.random((AGENTS, 8), np.float32) * 2 - 1
        self.answers = dict(zip(self.possible_agents, cues[:, :4].argmax(1).tolist(), strict=True))
        return dict(zip(self.possible_agents, cues, strict=True))

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Naps(BaseParallelWrapper):
    """On each step only a share of the agents are awake. The rest see zeros, and do action 0."""

    def __init__(self, make_env, share):
        super().__init__(make_env())
        self.share, self.rng = share, np.random.default_rng(0)

    def reset(self, seed=None, options=None):
        observations, _ = self.env.reset(seed=int(self.rng.integers(2**31)))
        return self.look(observations)

    def step(self, actions):
        done = {agent: actions[agent] if self.awake[agent] else 0 for agent in self.agents}
        observations, *rest, _ = self.env.step(done)
        observations, infos = self.look(observations)
        return observations, *rest, infos

    def look(self, seen):
        draws = self.rng.random(len(seen)) < self.share
        self.awake = dict(zip(seen, draws.tolist(), strict=True))
        seen = {agent: value if self.awake[agent] else 0 * value for agent, value in seen.items()}
        return seen, {agent: {"active": awake} for agent, awake in self.awake.items()}


def orchard():
    env = Orchard()
    env.possible_agents = Cues.possible_agents
    return env


def simple_spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(N=AGENTS)


def stock_config(make_env, ours):
    class Stock(ParallelPettingZooEnv):
        def __init__(self, config):
            super().__init__(make_env())

    return (
        PPOConfig()
        .environment(Stock)
        .env_runners(num_env_runners=0)
        .multi_agent(policies=["shared"], policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=ours.model_config)
        .training(**{name: getattr(ours, name) for name in SHARED_SETTINGS})
        .debugging(log_sys_usage=False)
    )


def timed(algo):
    gc.collect()  # so that neither pays for the other's garbage
    start = time.process_time()
    played = algo.train()["env_runners"]
    return time.process_time() - start, played["episode_return_mean"]


def race(make_env, iterations):
    print(f"{make_env.__name__}\nactive  RLlib's s  our s  ratio  RLlib's return  our return")
    for share in (1.0, 0.4):
        napping = partial(Naps, make_env, share)
        ours = rllib.ppo_config(napping)
        algos = [
            config.reporting(metrics_num_episodes_for_smoothing=5).debugging(seed=0).build_algo()
            for config in (stock_config(napping, ours), ours)
        ]
        rounds = np.array([[timed(algo) for algo in algos] for _ in range(iterations)])
        (slow, fast), (theirs, mine) = np.median(rounds[..., 0], axis=0), rounds[-1, :, 1]
        ratio = statistics.median(rounds[:, 0, 0] / rounds[:, 1, 0])
        print(f"{share:6.0%}{slow:11.2f}{fast:7.2f}{ratio:6.2f}x{theirs:16.1f}{mine:12.1f}")


class Parade(Cues):
    """It never ends. On each step the eldest of four agents dies, and one with a new id joins."""

    possible_agents, episode_over = [], False

    def reset(self, seed=None, options=None):
        self.agents = [0, 1, 2, 3]
        return dict.fromkeys(self.agents, np.zeros(8, np.float32)), {}

    def step(self, actions):
        dead, *rest = self.agents
        self.agents = [*rest, rest[-1] + 1]
        everyone = [dead, *self.agents]
        seen = dict.fromkeys(everyone, np.zeros(8, np.float32))
        return seen, dict.fromkeys(everyone, 1.0), {dead: True}, {}, {}


def endless():
    algo = rllib.ppo_config(Parade).training(num_epochs=1).build_algo()
    print("one endless episode\n   lives  seconds for an iteration  MB held")
    for iteration in range(1, 31):
        start = time.process_time()
        lives = algo.train()["num_env_steps_sampled_lifetime"]
        if iteration in (3, 30):
            seconds, held = time.process_time() - start, psutil.Process().memory_info().rss >> 20
            print(f"{lives:8.0f}{seconds:26.2f}{held:9}")


PARTS = {
    "cues": partial(race, Cues, 4),
    "orchard": partial(race, orchard, 4),
    "simple_spread": partial(race, simple_spread, 2),
    "endless": endless,
}

if __name__ == "__main__":
    with rllib.session():
        torch.set_num_threads(1)
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
