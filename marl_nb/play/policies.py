"""Everything that can be passed as a `policy`, turned into one kind of function."""

import copy
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_nb.core.kinds import from_package
from marl_nb.core.lifecycle import Agent, LifecycleError, Moment, snapshot

Actor = Callable[[Moment], Mapping[Agent, Any]]
"""Gives an action for each agent in `moment.acting`, which is never empty."""

MODELS: dict[str, str] = {}
"""For each package whose models can be policies, the path of what makes their actors.

A path, since the trainers load torch: one is imported only when a model of its kind is played.
"""


def as_actor(policy: Any, env: ParallelEnv, seed: int | None, deterministic: bool = False) -> Actor:
    """The actor for one episode of `env`. A model that samples draws from `seed`."""
    if policy is None:
        return random_actor(env, seed)
    for package, maker in MODELS.items():
        if from_package(policy, package):
            return resolve_name(maker)(policy, env, seed, deterministic)
    if callable(policy):
        return function_actor(policy)
    raise TypeError(
        "policy must be None (random), a function from a dict of observations to a dict of "
        f"actions, an SB3 model or an RLlib algorithm, not {type(policy).__name__}."
    )


def function_actor(policy: Callable[[dict[Agent, Any]], Any]) -> Actor:
    """Call a user's function on copies of the observations."""

    def act(moment: Moment) -> Mapping[Agent, Any]:
        actions = policy(snapshot(moment.acting))
        if not isinstance(actions, Mapping):
            raise LifecycleError(
                "the policy must return a dict from agent to action, not "
                f"{type(actions).__name__}.",
                moment.time,
            )
        return actions

    return act


def random_actor(env: ParallelEnv, seed: int | None) -> Actor:
    """Uniformly random actions among those that each agent's mask allows."""
    # A stream of its own: the environment is given the same seed, and must not draw alike.
    rng = np.random.default_rng(None if seed is None else [seed, 1])
    own_spaces: dict[Agent, spaces.Space[Any]] = {}

    def choose(agent: Agent, moment: Moment) -> Any:
        space, mask = env.action_space(agent), moment.mask(agent)
        if isinstance(space, spaces.Discrete):
            return int(space.start) + pick(int(space.n), mask, agent, moment)
        if isinstance(space, spaces.MultiDiscrete) and mask is not None:
            sizes = space.nvec.ravel()
            parts = np.split(np.hstack(mask), np.cumsum(sizes)[:-1])
            picks = [pick(n, part, agent, moment) for n, part in zip(sizes, parts, strict=True)]
            return (space.start + np.reshape(picks, space.shape)).astype(space.dtype)
        if agent not in own_spaces:
            own_spaces[agent] = copy.deepcopy(space)
            own_spaces[agent].seed(int(rng.integers(2**31)))
        return own_spaces[agent].sample()

    def pick(size: int, mask: Any, agent: Agent, moment: Moment) -> int:
        if mask is None:
            return int(rng.integers(size))
        if np.shape(mask) != (size,):
            problem = f"its action mask has shape {np.shape(mask)}, but there are {size} actions."
            raise LifecycleError(problem, moment.time, agent)
        allowed = np.flatnonzero(mask)
        if not allowed.size:
            raise LifecycleError("its action mask allows no action.", moment.time, agent)
        return int(allowed[rng.integers(allowed.size)])

    return lambda moment: {agent: choose(agent, moment) for agent in moment.acting}
