"""The spaces that SB3's networks take, and agents' observations as their rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import (
    is_image_space,
    is_image_space_channels_first,
    maybe_transpose,
)
from stable_baselines3.common.vec_env import VecTransposeImage

from marl_nb.core import masks
from marl_nb.core.lifecycle import Agent, blaming
from marl_nb.core.spaces import Misfit, Space, network_inputs, stack

Arrays = Any
"""An array with one row per decision, or a dict of such."""


def each(function: Callable[..., Any], *arrays: Arrays) -> Arrays:
    """Apply `function` to arrays, or key by key to dicts of them."""
    if isinstance(arrays[0], dict):
        return {key: each(function, *(part[key] for part in arrays)) for key in arrays[0]}
    return function(*arrays)


def take(arrays: Arrays, rows: Any) -> Arrays:
    """The given rows of every array."""
    return each(lambda array: array[rows], arrays)


class Rows:
    """Turns the observations and masks of agents with these spaces into a network's rows."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.given, self.action_space = observation_space, action_space
        self.seen: Any = observation_space
        self.space: Any
        """What the network sees: images have their channels first, and boards are flat."""
        if isinstance(observation_space, spaces.Dict):
            self.seen = spaces.Dict(list(network_inputs(observation_space).items()))
            self.space = spaces.Dict([(k, _network_space(part)) for k, part in self.seen.items()])
        else:
            self.space = _network_space(observation_space)

    def observations(
        self, observations: Sequence[Any], steps: Sequence[int], agents: Sequence[Agent]
    ) -> Arrays:
        """One row for each. `steps` and `agents` name the one at fault in an error."""
        return self.arrange(_or_blame(stack, self.seen, observations, steps, agents))

    def masks(
        self, given: Sequence[Any], steps: Sequence[int], agents: Sequence[Agent]
    ) -> np.ndarray | None:
        """One row of bools for each mask, or None if nobody has one."""
        if not [mask for mask in given if mask is not None]:
            return None
        return _or_blame(masks.flat, self.action_space, given, steps, agents)

    def one_or_many(self, observation: Any, mask: Any) -> tuple[Arrays, np.ndarray | None, bool]:
        """Rows and masks for what `predict` was given, and whether that was a batch."""
        keyed = isinstance(self.seen, spaces.Dict)
        parts = self.seen.spaces if keyed else {None: self.seen}
        if keyed != isinstance(observation, Mapping) or (keyed and set(parts) - set(observation)):
            raise ValueError(
                f"The observation must be in {self.seen}, or be a batch of such. Pass one agent's: "
                "model.predict(observations[agent])."
            )
        stacked = {}
        try:
            for key, part in parts.items():
                array: Any = maybe_transpose(
                    np.asarray(observation[key] if keyed else observation), part
                )
                batched = array.ndim > len(part.shape)
                stacked[key] = stack(part, array if batched else array[None])
            if mask is not None:
                if batched and isinstance(mask, tuple):  # a batch of each part's masks
                    mask = np.hstack(mask)
                mask = masks.flat(self.action_space, [*np.atleast_2d(mask)] if batched else [mask])
        except Misfit as problem:
            raise ValueError(f"Cannot choose an action for an agent: {problem}") from None
        return self.arrange(stacked.get(None, stacked)), mask, batched

    def arrange(self, stacked: Arrays) -> Arrays:
        """Observations that are stacked in the agents' space, as the network takes them."""
        if isinstance(stacked, dict):
            return {k: _arranged(v, self.seen[k], self.space[k]) for k, v in stacked.items()}
        return _arranged(stacked, self.seen, self.space)


def _network_space(space: Any) -> Space:
    if isinstance(space, spaces.Box):
        if is_image_space(space) and not is_image_space_channels_first(space):
            return VecTransposeImage.transpose_space(space)
        return space if space.shape else spaces.flatten_space(space)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return spaces.MultiDiscrete(space.nvec.ravel(), start=space.start.ravel())
    return space


def _arranged(array: np.ndarray, seen: Any, space: Any) -> np.ndarray:
    if space.shape != seen.shape:
        is_image = len(space.shape) == 3
        array = array.transpose(0, 3, 1, 2) if is_image else array.reshape(-1, *space.shape)
    return array - space.start if hasattr(space, "start") else array  # SB3 counts from 0


def _or_blame(
    together: Callable[[Space, Sequence[Any]], Arrays],
    space: Space,
    items: Sequence[Any],
    steps: Sequence[int],
    agents: Sequence[Agent],
) -> Arrays:
    """Stack all the items at once. If that fails, find the agent whose item is at fault."""
    try:
        return together(space, items)
    except Misfit:
        for item, step, agent in zip(items, steps, agents, strict=True):
            with blaming(step, agent):
                together(space, [item])
        raise
