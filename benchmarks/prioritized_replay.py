"""Prioritized against uniform replay on the household, with lesson 08's settings and five seeds.

    python benchmarks/prioritized_replay.py

It rewrites marl_nb/data/prioritized_replay.csv, which the lesson plots.
"""

from pathlib import Path

import pandas as pd

from marl_nb import rllib
from marl_nb.envs import HouseholdEnv
from marl_nb.envs.household import thermostat
from marl_nb.evaluation import estimate

RECORD = Path(__file__).parents[1] / "marl_nb/data/prioritized_replay.csv"
ALPHAS = {"prioritized": 0.6, "uniform": 0.0}
ITERATION = 480
TESTED_AFTER = (1, 2, 3, 4, 6, 8, 10)


def run(replay: str, seed: int, unseen: HouseholdEnv) -> list[dict]:
    algo = (
        rllib.dqn_config(HouseholdEnv, policy_of=lambda agent: agent, alpha=ALPHAS[replay])
        .env_runners(num_envs_per_env_runner=4, rollout_fragment_length=12)
        .reporting(min_sample_timesteps_per_iteration=ITERATION)
        .debugging(seed=seed)
        .build_algo()
    )
    rows = []
    for iteration in range(1, TESTED_AFTER[-1] + 1):
        steps = algo.train()["env_runners"]["num_env_steps_sampled_lifetime"]
        if iteration in TESTED_AFTER:
            scores = unseen.tally(algo).mean().round(3).to_dict()
            rows.append({"replay": replay, "seed": seed, "steps": int(steps), **scores})
    algo.stop()
    print(rows[-1], flush=True)
    return rows


def main() -> None:
    unseen = HouseholdEnv(split="test")
    with rllib.session():
        rows = [row for replay in ALPHAS for seed in range(5) for row in run(replay, seed, unseen)]
    record = pd.DataFrame(rows)
    record.to_csv(RECORD, index=False)
    for name, policy in {"random": None, "thermostat": thermostat}.items():
        print(name, unseen.tally(policy).mean().round(2).to_dict())
    returns = record.pivot(index=["steps", "seed"], columns="replay", values="team return")
    for steps, seeds in (returns["prioritized"] - returns["uniform"]).groupby("steps"):
        print(f"{steps} steps, prioritized minus uniform: {estimate(seeds.tolist())}")


if __name__ == "__main__":
    main()
