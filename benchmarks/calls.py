"""What each call costs on a nearly free environment, beside a bare loop over that environment.

python benchmarks/calls.py [--trainers] [WORD ...]

Times are CPU time, the least of three turns. Memory is the peak that tracemalloc sees, as it is
and for an episode ten times as long. `--trainers` adds the calls that load torch or Ray, and the
commands. Words pick the calls whose names hold one. For another version's figures, put its folder
on PYTHONPATH.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import marl_nb
from marl_nb.envs import SatelliteEnv
from marl_nb.wrappers import FixedRoster, History

Job = Callable[[], Any]


class Crowd(ParallelEnv):
    """With `life`, each agent gives way to a new id after that many steps."""

    metadata = {"name": "crowd"}
    render_mode = None

    def __init__(self, agents=8, steps=200, shape=(8,), life=None):
        self.size, self.steps, self.life = agents, steps, life
        self.seen = spaces.Box(0, 1, shape, np.uint8 if len(shape) == 3 else np.float32)
        self.blank, self.moves = np.ones(shape, self.seen.dtype), spaces.Discrete(3)
        if not life:
            self.possible_agents = list(range(agents))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(range(self.size))
        return {a: self.blank.copy() for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        self.time += 1
        over, turnover = self.time == self.steps, self.size // self.life if self.life else 0
        dead, last = self.agents[:turnover], self.agents[-1]
        here = self.agents + ([] if over else list(range(last + 1, last + 1 + turnover)))
        self.agents = [] if over else here[turnover:]
        return (
            {a: self.blank.copy() for a in here},
            {a: float(actions.get(a) == 1) for a in here},
            {a: a in dead for a in here},
            dict.fromkeys(here, over),
            {a: {} for a in here},
        )


class Turns(AECEnv):
    metadata = {"name": "turns"}
    observation_space, action_space = Crowd.observation_space, Crowd.action_space

    def __init__(self, agents=8, steps=200):
        vars(self).update(vars(Crowd(agents, steps)))

    def observe(self, agent):
        return self.blank.copy()

    def reset(self, seed=None, options=None):
        self.time, self.agent_selection, self.agents = 0, 0, self.possible_agents[:]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.truncations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._clear_rewards()
        self._cumulative_rewards[self.agent_selection], self.rewards[self.agent_selection] = 0, 1.0
        self._accumulate_rewards()
        self.time += 1
        self.agent_selection = self.time % self.size
        self.truncations = dict.fromkeys(self.agents, self.time == self.steps)


INPUTS = {
    "8 agents": Crowd,
    "256 agents": partial(Crowd, 256),
    "images": partial(Crowd, shape=(84, 84, 3)),
    "generated ids": partial(Crowd, life=4),
}


def loop(env: Any) -> None:
    env.reset(seed=0)
    if isinstance(env, AECEnv):
        for _ in env.agent_iter():
            env.step(None if env.last()[3] else 1)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))


def ones(observations: dict) -> dict:
    return dict.fromkeys(observations, 1)


def light_calls(folder: Path) -> Iterator[tuple[str, str, Any, Callable[[Any], Job]]]:
    """Each call's name and input, the input's factory, and what prepares the call from that."""

    def recorded(call: Callable[[Any], Any]) -> Callable[[Any], Job]:
        return lambda make: partial(call, marl_nb.record(make()))

    calls = {
        "record, random": lambda make: lambda: marl_nb.record(make()),
        "record, a function": lambda make: lambda: marl_nb.record(make(), ones),
        "evaluate": lambda make: lambda: marl_nb.evaluate(make, None, 1),
        "check": lambda make: lambda: marl_nb.check(make, episodes=1),
        "History": lambda make: lambda: loop(History(make())),
        "FixedRoster": lambda make: lambda: loop(FixedRoster(make())),
        "show": recorded(lambda episode: marl_nb.show(episode)._repr_html_()),
        "save_html": recorded(lambda episode: episode.save_html(folder / "episode.html")),
    }
    for name, prepare in calls.items():
        for label, make in INPUTS.items():
            if (name, label) != ("FixedRoster", "generated ids"):
                yield name, label, make, prepare
    for agents in (2, 64):
        yield "turns, record", f"{agents} agents", partial(Turns, agents), calls["record, random"]
    save_gif = recorded(lambda episode: episode.save_gif(folder / "episode.gif"))
    for steps in (5, 50):
        yield (
            "save_gif",
            f"satellites, {steps} steps",
            partial(SatelliteEnv, max_cycles=steps),
            save_gif,
        )


def trainer_calls(folder: Path) -> Iterator[tuple[str, str, Any, Callable[[Any], Job]]]:
    from marl_nb import rllib
    from marl_nb.sb3 import AgentVecEnv, SharedPPO

    def predict(make: Any) -> Job:
        model, env = SharedPPO("MlpPolicy", AgentVecEnv(make)), make()
        rows = np.stack(list(env.reset()[0].values()))
        return lambda: [model.predict(rows) for _ in range(env.steps)]

    def dqn(make: Any) -> Any:
        config = rllib.dqn_config(make).reporting(min_sample_timesteps_per_iteration=make().steps)
        return config.training(num_steps_sampled_before_learning_starts=0).build_algo()

    def load_policy(make: Any) -> Job:
        dqn(make).save_to_path(folder / "checkpoint")
        return lambda: marl_nb.evaluate(make, rllib.load_policy(folder / "checkpoint"), 1)

    with rllib.session():
        for agents in (8, 64):
            label, make = f"{agents} agents", partial(Crowd, agents, 50)
            yield "predict", label, make, predict
            yield "DQN, train", label, make, lambda make: dqn(make).train
            yield "load_policy and play", label, make, load_policy


def seconds(*jobs: Job) -> list[float]:
    best = [np.inf] * len(jobs)
    for _ in range(3):
        for place, job in enumerate(jobs):
            gc.collect()
            start = time.process_time()
            job()
            best[place] = min(best[place], time.process_time() - start)
    return best


def megabytes(job: Job) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def time_commands() -> None:
    target = f"{Path(__file__).resolve()}:Crowd"
    for command in (["--help"], ["explain"], ["check", target]):
        start = sum(os.times()[2:4])
        line = [sys.executable, "-m", "marl_nb", *command]
        subprocess.run(line, input=b"KeyError: '__all__'", capture_output=True, check=True)
        print(f"marl-nb {command[0]:<37}{1000 * (sum(os.times()[2:4]) - start):9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainers", action="store_true")
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    print(f"{'call':<22}{'input':<23}{'ms':>9}{'x bare':>8}{'MB, 40 steps':>14}{'400':>8}")
    with tempfile.TemporaryDirectory() as folder:
        calls = (trainer_calls if arguments.trainers else light_calls)(Path(folder))
        for name, label, make, prepare in calls:
            if not any(word in name for word in arguments.words):
                continue
            ours, bare = seconds(prepare(make), lambda make=make: loop(make()))
            line = f"{name:<22}{label:<23}{1000 * ours:9.1f}{ours / bare:8.1f}"
            if label in ("images", "generated ids"):
                short, long = (megabytes(prepare(partial(make, steps=n))) for n in (40, 400))
                line += f"{short:14.2f}{long:8.2f}"
            print(line, flush=True)
    if arguments.trainers:
        time_commands()


if __name__ == "__main__":
    main()
