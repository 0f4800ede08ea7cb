"""SharedPPO beside SuperSuit's chain with stock PPO. docs/performance.md has the figures.

python benchmarks/sb3_speed.py [training] [unseen] [collection] [pool] [memory] [workers] [race]
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import psutil
import supersuit
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed
from tasks import TASKS

import marl_nb
from marl_nb.sb3 import AgentVecEnv, SharedPPO
from marl_nb.wrappers import FixedRoster

COPIES, STEPS = 8, 32
SETTINGS = {"n_steps": STEPS, "batch_size": 256, "n_epochs": 4, "gamma": 0.5, "learning_rate": 2e-3}
SETTINGS["gae_lambda"] = 0.95


class Cues(ParallelEnv):
    """Each acting agent sees eight numbers, and earns 1 for naming the largest of the first four.

    On each step `acting` of the agents act, drawn at random. In flag style the rest see zeros.
    """

    metadata = {"name": "cues"}
    render_mode = None
    LENGTH = 50

    def __init__(self, agents, acting, style="flag"):
        self.possible_agents = [f"agent_{number}" for number in range(agents)]
        self.acting, self.style = acting, style
        self.spaces = spaces.Box(-1, 1, (8,), np.float32), spaces.Discrete(4)
        self.blank = np.zeros(8, np.float32)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.time = 0
        return self.observe()

    def step(self, actions):
        earned = {agent: float(actions[agent] == right) for agent, right in self.answers.items()}
        self.time += 1
        observations, infos = self.observe()
        over = self.time == self.LENGTH
        rewards = dict.fromkeys(observations, 0.0) | earned
        if over:
            self.agents = []
        no, maybe = dict.fromkeys(observations, False), dict.fromkeys(observations, over)
        return observations, rewards, no, maybe, infos

    def observe(self):
        everyone = self.possible_agents
        count = int(self.acting + self.rng.random())  # a fraction is met on average
        awake = [everyone[i] for i in self.rng.choice(len(everyone), count, replace=False).tolist()]
        cues = self.rng.random((count, 8), np.float32) * 2 - 1
        self.answers = dict(zip(awake, cues[:, :4].argmax(axis=1).tolist(), strict=True))
        self.agents = list(everyone) if self.style == "flag" else awake
        observations = dict.fromkeys(self.agents, self.blank) | dict(zip(awake, cues, strict=True))
        return observations, {agent: {"active": agent in self.answers} for agent in self.agents}


def shared(make_env, seed=0, workers=0):
    return SharedPPO(
        "MlpPolicy", AgentVecEnv(make_env, COPIES, workers=workers), seed=seed, **SETTINGS
    )


def stock(make_env, seed=0, cpus=0, settings=SETTINGS):
    """The shortest chain that works. Everyone stays listed, so it needs no black death."""
    rows = supersuit.pettingzoo_env_to_vec_env_v1(make_env())
    set_random_seed(seed)
    chain = supersuit.concat_vec_envs_v1(rows, COPIES, cpus, base_class="stable_baselines3")
    return PPO("MlpPolicy", chain, **settings)


class Rollouts:
    """Runs a model's own collection and update one rollout at a time, and times each."""

    def __init__(self, model):
        self.model = model
        _, self.callback = model._setup_learn(10**12)
        self.collecting, self.updating = [], []

    def collect(self):
        model, start = self.model, time.process_time()
        model.collect_rollouts(model.env, self.callback, model.rollout_buffer, STEPS)
        self.collecting.append(time.process_time() - start)

    def update(self):
        start = time.process_time()
        self.model.train()
        self.updating.append(time.process_time() - start)


def per_step(seconds):
    """Microseconds for one step of one copy, over all rollouts but the first."""
    return 1e6 * statistics.fmean(seconds[1:]) / (COPIES * STEPS)


def in_turns(runs, rollouts):
    """Microseconds a step for each. They take turns, so that a busy machine slows all alike."""
    for _ in range(rollouts):
        for run in runs:
            run.collect()
            run.update()
    return [per_step(np.add(run.collecting, run.updating)) for run in runs]


def score(make_env, model):
    """The share of right answers."""
    result = marl_nb.evaluate(make_env, model, episodes=20)
    return sum(life.reward for life in result.lives) / sum(life.length for life in result.lives)


def training(rollouts=40):
    print("active  stock µs  shared µs  (collect + update)  ratio  stock score  shared score")
    for share in (1, 0.4, 0.15):
        make_env = partial(Cues, 16, 16 * share)
        runs = [Rollouts(build(make_env)) for build in (stock, shared)]
        slow, fast = in_turns(runs, rollouts)
        parts = f"({per_step(runs[1].collecting):.0f} + {per_step(runs[1].updating):.0f})"
        scores = "".join(f"{score(make_env, run.model):14.3f}" for run in runs)
        print(f"{share:6.0%}{slow:10.0f}{fast:11.0f}{parts:>20}{slow / fast:6.1f}x{scores}")


class Dials(Cues):
    """Sees 24 numbers, and sets two dials to the first two: another network, and Box actions."""

    def __init__(self, agents, acting):
        super().__init__(agents, acting)
        self.spaces = spaces.Box(-1, 1, (24,), np.float32), spaces.Box(-1, 1, (2,), np.float32)

    def observe(self):
        observations, infos = super().observe()
        self.seen = {agent: np.tile(cues, 3) for agent, cues in observations.items()}
        return self.seen, infos

    def step(self, actions):
        misses = {a: actions[a] - self.seen[a][:2] for a in self.answers}
        observations, rewards, *rest = super().step(dict.fromkeys(actions, -1))
        return observations, rewards | {a: 1 - float(m @ m) for a, m in misses.items()}, *rest


def unseen(rollouts=25):
    """Environments that the trainer's speed was not tuned on. Their own time is included.

    Stock PPO takes more gradient steps on the same rollouts, since it counts placeholders. So ours
    also trains on, for at most four times as long, until it is within 2% of that one's return.
    """
    print("environment   a step  stock return  our return  to an equal return")
    made = {f"dials, {share:.0%}": partial(Dials, 16, 16 * share) for share in (1, 0.4, 0.15)}
    for name, make_env in (made | {"satellites": TASKS["satellites"][0]}).items():
        runs = [Rollouts(stock(lambda m=make_env: fixed(m()))), Rollouts(shared(make_env))]
        slow, fast = in_turns(runs, rollouts)

        def earned(run, make_env=make_env):
            return marl_nb.evaluate(make_env, run.model).team.mean

        theirs, own = map(earned, runs)
        while (short := earned(runs[1]) < 0.98 * theirs) and len(runs[1].updating) < 4 * rollouts:
            in_turns(runs[1:], 5)
        ratio = "not reached" if short else f"{slow / fast * rollouts / len(runs[1].updating):.1f}x"
        print(f"{name:14}{slow / fast:5.1f}x{theirs:14.1f}{own:12.1f}{ratio:>20}")


def fixed(env):
    return env if isinstance(env, Cues) else FixedRoster(env)


class Slow(Cues):
    """A simulator that computes for 2 ms on each step."""

    def step(self, actions):
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return super().step(actions)


def workers(rollouts=4):
    """By the wall clock, so it needs two idle cores."""
    make_env = partial(Slow, 4, 4)
    models = {
        "no workers": shared(make_env),
        "workers=2": shared(make_env, workers=2),
        "SuperSuit, num_cpus=2": stock(make_env, cpus=2),
    }
    seconds = {name: [] for name in models}
    for _ in range(1 + rollouts):
        for name, model in models.items():
            start = time.perf_counter()
            model.learn(4 * COPIES * STEPS, reset_num_timesteps=False)
            seconds[name].append(time.perf_counter() - start)
    for name, model in models.items():
        model.env.close()
        own, alone = per_step(seconds[name]), per_step(seconds["no workers"])
        print(f"{name:22}{own:6.0f} µs a step{alone / own:6.2f}x")


def race(seeds=3, limit=60):
    """CPU seconds to close 80% of the gap, each with its own defaults. Scoring is not timed."""
    print("task        stock s  shared s  ratio")
    for task in ("tracking", "satellites"):
        make_env, hand_written = TASKS[task]
        low, high = (marl_nb.evaluate(make_env, p).team.mean for p in (None, hand_written))

        def seconds(model, make_env=make_env, goal=low + 0.8 * (high - low)):
            spent = 0.0
            while spent < limit and marl_nb.evaluate(make_env, model).team.mean < goal:
                start = time.process_time()
                model.learn(4_000, reset_num_timesteps=False)
                spent += time.process_time() - start
            return spent

        usual = stock(lambda m=make_env: fixed(m()), settings={})
        slow = seconds(usual)
        ours = (SharedPPO("MlpPolicy", AgentVecEnv(make_env, COPIES), seed=s) for s in range(seeds))
        fast = statistics.median(map(seconds, ours))
        short = "" if slow < limit else f"  (stock stopped at its limit of {limit} s)"
        print(f"{task:12}{slow:7.1f}{fast:10.1f}{slow / fast:6.1f}x{short}")


def bare_loop(envs):
    """The CPU time of one rollout's worth of steps, with a constant action and no learner."""
    start = time.process_time()
    for _ in range(STEPS):
        for env in envs:
            env.step(dict.fromkeys(env.agents, 0))
            if env.time == env.LENGTH:
                env.reset()
    return time.process_time() - start


def collect(make_env, builds, rollouts):
    """Microseconds a step: for the bare loop, then for each model's collection."""
    envs = [make_env() for _ in range(COPIES)]
    for env in envs:
        env.reset(seed=0)
    runs, bare = [Rollouts(build(make_env)) for build in builds], []
    for _ in range(rollouts):
        bare.append(bare_loop(envs))
        for run in runs:
            run.collect()
    return per_step(bare), *(per_step(run.collecting) for run in runs)


def collection():
    print("agents  bare µs  stock / bare  shared / bare  shared µs a decision")
    for agents, rollouts in ((8, 15), (64, 7), (640, 3)):
        bare, slow, fast = collect(partial(Cues, agents, agents), (stock, shared), rollouts)
        print(f"{agents:6}{bare:9.0f}{slow / bare:13.1f}x{fast / bare:14.1f}x{fast / agents:22.1f}")


def pool():
    print("pool  shared / bare  shared µs a decision, with 8 acting")
    for agents in (8, 64, 640):
        bare, fast = collect(partial(Cues, agents, 8, "pool"), (shared,), 15)
        print(f"{agents:4}{fast / bare:14.1f}x{fast / 8:22.1f}")


def memory(decisions=30_000):
    model = shared(partial(Cues, 16, 6.4, "pool"))
    print("decisions  resident MB")
    for more in (decisions, 9 * decisions):
        model.learn(more, reset_num_timesteps=False)
        print(f"{model.num_timesteps:9,}{psutil.Process().memory_info().rss / 1e6:13.1f}")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (memory, training, unseen, collection, pool, workers, race)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    for name in chosen:
        parts[name]()
        print()
