"""`ppo_config` with no settings, on many tasks. docs/performance.md has the figures.

python benchmarks/rllib_defaults.py [--seeds 3] [--tasks tracking ...] [--settings defaults ...]

Each task shows the share of the gap from random to hand-written play that the trained policy
closes, for each seed. On simple_tag only the chasers learn, against runners that act at random.
"""

import argparse

import torch
from tasks import TASKS

import marl_nb
from marl_nb import rllib


def tuned_by_hand(make_env):
    """RLlib's own learner, with settings that were tuned on the satellites."""
    return (
        rllib.ppo_config(make_env, discount="decision")
        .learners(learner_class=None)
        .env_runners(num_envs_per_env_runner=4)
        .rl_module(model_config={"fcnet_activation": "relu", "fcnet_kernel_initializer": None})
        .training(train_batch_size_per_learner=400, minibatch_size=400, num_epochs=8)
        .training(gamma=0.95, lambda_=0.7, lr=5e-3, clip_param=0.3, use_kl_loss=False)
    )


SETTINGS = {"defaults": rllib.ppo_config, "tuned": tuned_by_hand}


def trained(config, seed, steps):
    algo = config.debugging(seed=seed).build_algo()
    while algo.train()["num_env_steps_sampled_lifetime"] < steps:
        pass
    return algo


def sweep(task, names, seeds, steps, episodes):
    make_env, hand_written = TASKS[task]

    def score(policy):
        return marl_nb.evaluate(make_env, policy, episodes, seed=1000).team.mean

    low, high = score(None), score(hand_written)
    for name in names:
        scores = (score(trained(SETTINGS[name](make_env), seed, steps)) for seed in range(seeds))
        shares = "".join(f"{(value - low) / (high - low):6.0%}" for value in scores)
        print(f"{task:20}{name:10}{shares}", flush=True)


def tag(seeds, steps, episodes):
    from mpe2 import simple_tag_v4

    def side(agent):
        return agent.split("_")[0]

    def caught(chasers):
        players = {"adversary": chasers, "agent": None}
        result = marl_nb.evaluate(simple_tag_v4.parallel_env, players, episodes, team_of=side)
        return result.teams["adversary"]

    print(f"{'simple_tag':20}{'random':10}{caught(None)}")
    for seed in range(seeds):
        config = rllib.ppo_config(simple_tag_v4.parallel_env, side)
        algo = trained(config.multi_agent(policies_to_train=["adversary"]), seed, steps)
        print(f"{'simple_tag':20}{'defaults':10}{caught(algo)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*TASKS, "simple_tag"]
    parser.add_argument("--tasks", nargs="+", choices=everything, default=everything)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=["defaults"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=4000, help="ten times this on simple_tag")
    parser.add_argument("--episodes", type=int, default=10)
    given = parser.parse_args()
    with rllib.session():
        torch.set_num_threads(1)
        for task in given.tasks:
            if task == "simple_tag":
                tag(given.seeds, 10 * given.steps, 20 * given.episodes)
            else:
                sweep(task, given.settings, given.seeds, given.steps, given.episodes)
