"""Tasks to choose and to check defaults on. `TASKS` has each with its hand-written policy."""

from functools import partial

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from marl_nb.envs import SatelliteEnv, TrackingEnv, satellite, tracking


class Small(ParallelEnv):
    """`count` agents with two actions, in flag style. A subclass says what a step does."""

    metadata = {"name": "small"}
    render_mode = None
    seen, moves = spaces.Box(0, 1, (2,), np.float32), spaces.Discrete(2)

    def __init__(self, count, length):
        self.possible_agents, self.length = [f"agent_{n}" for n in range(count)], length

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        self.state = dict.fromkeys(self.agents, 0)
        return self.look(self.agents)

    def step(self, actions):
        self.time += 1
        here, over = self.agents, self.time == self.length
        rewards, dead = self.advance(actions)
        self.agents = [] if over else [agent for agent in here if agent not in dead]
        observations, infos = self.look(here)
        cut_off = {agent: over and agent not in dead for agent in here}
        return observations, rewards, {agent: agent in dead for agent in here}, cut_off, infos

    def look(self, agents):
        seen = {agent: np.float32(self.see(agent)) for agent in agents}
        return seen, {agent: {"active": self.is_active(agent)} for agent in agents}

    def see(self, agent):
        return 1, self.time / self.length

    def is_active(self, agent):
        return True


class JobShop(Small):
    """Four machines take a 1-step job that pays 1 (action 0), or a longer one that pays more."""

    def __init__(self, steps=10, pay=2):
        super().__init__(4, 200)
        self.jobs = (1, 1.0), (steps, float(pay))

    def advance(self, actions):
        rewards = {}
        for machine in self.agents:
            left, pay = self.state[machine] or self.jobs[actions[machine]]
            self.state[machine] = (left - 1, pay) if left > 1 else 0
            rewards[machine] = 0.0 if left > 1 else pay
        return rewards, ()

    def see(self, agent):
        return 1, 0

    def is_active(self, agent):
        return not self.state[agent]


class Bequest(Small):
    """Staying pays 0.1 a step. One who leaves (action 1) dies, and is paid 5 at the very end.

    Leaving is offered on the first step alone, and only half of the agents have an heir to pay.
    """

    def __init__(self):
        super().__init__(4, 20)

    def reset(self, seed=None, options=None):
        self.heirs, self.episode_over = self.possible_agents[:2], False
        return super().reset(seed)

    def advance(self, actions):
        dead = [a for a in self.agents if self.time == 1 and actions[a] == 1]
        rewards = {agent: 0.0 if agent in dead else 0.1 for agent in self.agents}
        self.episode_over = self.time == self.length
        if self.episode_over:
            rewards |= {agent: 5.0 for agent in self.heirs if agent not in self.agents}
            dead = self.agents
        return rewards, dead

    def see(self, agent):
        return agent in self.heirs, self.time / self.length


class Orchard(Small):
    """Picking (action 0) pays 0.1 at once. Forty steps of tending instead bring a harvest of 10."""

    def __init__(self):
        super().__init__(4, 200)

    def advance(self, actions):
        rewards = {}
        for agent in self.agents:
            harvest, self.state[agent] = divmod(self.state[agent] + actions[agent], 40)
            rewards[agent] = 10.0 * harvest + 0.1 * (1 - actions[agent])
        return rewards, ()

    def see(self, agent):
        return 1, self.state[agent] / 40


class Scaled(BaseParallelWrapper):
    """`make_env`'s environment, with every reward multiplied by `size`."""

    def __init__(self, make_env, size):
        super().__init__(make_env())
        self.size = size

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {agent: self.size * r for agent, r in rewards.items()}, *rest


def always(action):
    return lambda observations: dict.fromkeys(observations, action)


def simple_spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


TASKS = {
    "tracking": (TrackingEnv, tracking.nearest_neighbour),
    "satellites": (SatelliteEnv, satellite.hand_written),
    "jobs of 10 for 2": (JobShop, always(0)),
    "jobs of 6 for 3": (partial(JobShop, 6, 3), always(0)),
    "jobs of 6 for 12": (partial(JobShop, 6, 12), always(1)),
    "pay after death": (Bequest, lambda seen: {a: int(o[0]) for a, o in seen.items()}),
    "a late harvest": (Orchard, always(1)),
    "tracking x 0.01": (partial(Scaled, TrackingEnv, 0.01), tracking.nearest_neighbour),
    "satellites x 100": (partial(Scaled, SatelliteEnv, 100), satellite.hand_written),
}

OUTSIDE = {
    "simple_spread": simple_spread,
    "knights-archers-zombies": partial(
        pettingzoo.make, "parallel", "butterfly/knights_archers_zombies-v11"
    ),
    "multiwalker": partial(pettingzoo.make, "parallel", "sisl/multiwalker-v10"),  # needs box2d
}
