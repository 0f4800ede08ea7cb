"""The sweep that chose SharedPPO's defaults. docs/performance.md has the figures.

python benchmarks/defaults.py [--seeds 3] [--tasks tracking ...] [--settings defaults ...]

A task with a hand-written policy shows the share of the gap from random to that, as the mean over
the seeds and the worst. An outside task shows the team return.
"""

import argparse

import numpy as np
import torch
from tasks import OUTSIDE, TASKS

import marl_nb
from marl_nb.sb3 import AgentVecEnv, SharedPPO

FIRST_RELEASE = {"learning_rate": 3e-4, "n_epochs": 10, "gamma": 0.99, "gae_lambda": 0.95}
FIRST_RELEASE |= {"n_steps": 32, "batch_size": 256, "discount": "decision"}
SETTINGS = {
    "defaults": {},
    "0.1.0": FIRST_RELEASE | {"normalize_rewards": False},
    "lambda 0.95": {"gae_lambda": 0.95},
    "lambda 0.7": {"gae_lambda": 0.7},
    "rate 0.001": {"learning_rate": 1e-3},
    "rate 0.003": {"learning_rate": 3e-3},
    "4 epochs": {"n_epochs": 4},
    "16 steps": {"n_steps": 16},
    "gamma 0.95": {"gamma": 0.95},
    "raw rewards": {"normalize_rewards": False},
    "scaled observations": {"normalize_observations": True},
}


def trained(make_env, settings, seed, decisions):
    return SharedPPO("MlpPolicy", AgentVecEnv(make_env, 8), seed=seed, **settings).learn(decisions)


def sweep(task, names, seeds, decisions, episodes):
    make_env, hand_written = TASKS.get(task) or (OUTSIDE[task], None)

    def score(policy):
        return marl_nb.evaluate(make_env, policy, episodes).team.mean

    random = score(None)
    low, gap = (random, score(hand_written) - random) if hand_written else (0, 1)
    print(f"{task} (random {random:.3g})")
    for name in names:
        models = (trained(make_env, SETTINGS[name], seed, decisions) for seed in range(seeds))
        shares = (np.array([score(model) for model in models]) - low) / gap
        form = ".0%" if hand_written else ".1f"
        print(f"  {name:32}{shares.mean():8{form}}{shares.min():8{form}}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="+", choices=[*TASKS, *OUTSIDE], default=[*TASKS, *OUTSIDE]
    )
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=["defaults", "0.1.0"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--decisions", type=int, default=20_000)
    parser.add_argument("--episodes", type=int, default=50)
    given = parser.parse_args()
    torch.set_num_threads(1)
    for task in given.tasks:
        sweep(task, given.settings, given.seeds, given.decisions, given.episodes)
