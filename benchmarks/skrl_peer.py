"""The trainer's own time for a step of simple_spread: SharedPPO beside skrl's PPO.

python benchmarks/skrl_peer.py PYTHON

PYTHON is that of an environment of its own, with skrl, mpe2 and the same torch. The two take turns,
seed by seed. The time inside the environment's `step` and `reset` is taken out.
"""

import subprocess
import sys
import time

import numpy as np
import torch
from mpe2 import simple_spread_v4

COPIES, AGENTS, STEPS, EPOCHS, BATCH, ROLLOUTS = 8, 3, 32, 4, 256, 40
RATE, GAMMA, LAMBDA = 1e-3, 0.9, 0.9
in_env = 0.0


def make_env():
    def timed(call):
        def run(*args, **kwargs):
            global in_env
            start = time.process_time()
            result = call(*args, **kwargs)
            in_env += time.process_time() - start
            return result

        return run

    env = simple_spread_v4.parallel_env()
    env.step, env.reset = timed(env.step), timed(env.reset)
    return env


def ours(seed):
    from marl_nb.sb3 import AgentVecEnv, SharedPPO

    settings = RATE, STEPS, BATCH, EPOCHS, GAMMA, LAMBDA
    model = SharedPPO("MlpPolicy", AgentVecEnv(make_env, COPIES), *settings, seed=seed)

    def train():
        model.learn(ROLLOUTS * STEPS * COPIES * AGENTS)
        return [episode["r"] for episode in model.ep_info_buffer]

    return train


def skrl(seed):
    from skrl.agents.torch.ppo import PPO
    from skrl.memories.torch import RandomMemory
    from skrl.models.torch import CategoricalMixin, DeterministicMixin, Model

    torch.manual_seed(seed)
    envs, rows = [make_env() for _ in range(COPIES)], COPIES * AGENTS
    names = envs[0].possible_agents
    seen, moves = envs[0].observation_space(names[0]), envs[0].action_space(names[0])
    shared = {"observation_space": seen, "action_space": moves, "device": "cpu"}

    def network(mixin, outputs):
        class Network(mixin, Model):
            def __init__(self):
                Model.__init__(self, **shared)
                mixin.__init__(self)
                linear, tanh = torch.nn.Linear, torch.nn.Tanh
                hidden = linear(seen.shape[0], 64), tanh(), linear(64, 64), tanh()
                self.layers = torch.nn.Sequential(*hidden, linear(64, outputs))

            def compute(self, inputs, role=""):
                return self.layers(inputs["observations"]), {}

        return Network()

    config = {"rollouts": STEPS, "learning_epochs": EPOCHS, "mini_batches": rows * STEPS // BATCH}
    config |= {"learning_rate": RATE, "discount_factor": GAMMA, "gae_lambda": LAMBDA}
    config |= {"value_clip": 0, "value_loss_scale": 0.5, "time_limit_bootstrap": True}
    config["experiment"] = {"write_interval": 0, "checkpoint_interval": 0}
    agent = PPO(
        models={
            "policy": network(CategoricalMixin, moves.n),
            "value": network(DeterministicMixin, 1),
        },
        memory=RandomMemory(memory_size=STEPS, num_envs=rows, device="cpu"),
        cfg=config,
        **shared,
    )
    agent.init()
    agent.enable_training_mode(True)

    def column(results, part):
        return torch.as_tensor(np.array([r[part][name] for r in results for name in names]))

    def train():
        observations = column([env.reset(seed=seed * COPIES + n) for n, env in enumerate(envs)], 0)
        returns, running = [], 0.0
        for step in range(ROLLOUTS * STEPS):
            when = {"timestep": step, "timesteps": ROLLOUTS * STEPS}
            with torch.no_grad():
                actions, _ = agent.act(observations, None, **when)
                each = zip(envs, actions.view(COPIES, AGENTS).tolist(), strict=True)
                results = [env.step(dict(zip(names, own, strict=True))) for env, own in each]
                after, rewards, terminated, truncated = (column(results, n) for n in range(4))
                running += rewards.sum().item() / COPIES
                agent.record_transition(
                    observations=observations,
                    states=None,
                    actions=actions,
                    rewards=rewards.float()[:, None],
                    next_observations=after,
                    next_states=None,
                    terminated=terminated[:, None],
                    truncated=truncated[:, None],
                    infos={},
                    **when,
                )
            agent.post_interaction(**when)
            observations = after
            if not envs[0].agents:  # all the copies end together
                observations = column([env.reset() for env in envs], 0)
                returns, running = [*returns, running], 0.0
        return returns[-12:]

    return train


def measure(name, seed):
    torch.set_num_threads(1)
    train = {"ours": ours, "skrl": skrl}[name](seed)
    start = time.process_time() - in_env
    returns = train()
    print(
        1e6 * (time.process_time() - in_env - start) / (ROLLOUTS * STEPS * COPIES), np.mean(returns)
    )


def compare(python, seeds=3):
    print("seed  skrl µs  ours µs  ratio  skrl return  our return")
    for seed in range(seeds):
        (slow, theirs), (fast, own) = (
            map(float, subprocess.check_output([exe, __file__, name, str(seed)]).split()[-2:])
            for exe, name in ((python, "skrl"), (sys.executable, "ours"))
        )
        print(f"{seed:4}{slow:9.0f}{fast:9.0f}{slow / fast:6.2f}x{theirs:13.1f}{own:12.1f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [python]:
            compare(python)
        case [name, seed]:
            measure(name, int(seed))
        case _:
            sys.exit(__doc__)
