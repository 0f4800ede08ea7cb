"""Agents' observations as the arrays that a network takes, with one row per agent."""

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

from marl_nb.core.lifecycle import Agent, LifecycleError

Arrays = Any
"""An array with one row per decision, or a dict of such."""

Whose = Callable[[int], tuple[int, Agent]]
"""The step and the agent that a row came from, to name them in an error."""


class BadRow(ValueError):
    """Something is wrong with one row."""


def each(function: Callable[..., Any], *arrays: Arrays) -> Arrays:
    """Apply `function` to arrays, or key by key to dicts of them."""
    if isinstance(arrays[0], dict):
        return {key: each(function, *(part[key] for part in arrays)) for key in arrays[0]}
    return function(*arrays)


def take(arrays: Arrays, rows: Any) -> Arrays:
    """The given rows of every array."""
    return each(lambda array: array[rows], arrays)


def network_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """An agent's observation space as SB3's networks take it, or an error if they cannot."""
    if not isinstance(space, spaces.Dict):
        return _network_part(space)
    return spaces.Dict(
        [
            (key, _network_part(part))
            for key, part in space.items()
            # A MultiDiscrete action's mask may be a Tuple. It masks, without being an input.
            if not (key == "action_mask" and isinstance(part, spaces.Tuple))
        ]
    )


def _network_part(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Box) and space.shape:
        channels_last = is_image_space(space) and not is_image_space_channels_first(space)
        return VecTransposeImage.transpose_space(space) if channels_last else space
    if isinstance(space, (spaces.Discrete, spaces.MultiBinary)) or is_flat_multi_discrete(space):
        return space
    raise ValueError(
        f"SB3's networks cannot take the observation space {space}. Use a Box with at least one "
        "axis, a Discrete, a flat MultiDiscrete, a MultiBinary, or one Dict of those. "
        "gymnasium.spaces.flatten_space and flatten turn other spaces into a Box."
    )


def is_flat_multi_discrete(space: spaces.Space[Any]) -> bool:
    """Whether `space` is a MultiDiscrete with one axis, the only kind that SB3 takes."""
    return isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1


def stack_observations(observations: Sequence[Any], space: Any, whose: Whose) -> Arrays:
    """One row for each observation, in the `network_space`."""
    return stack_or_blame(lambda some: _stack(some, space, "observation"), observations, whose)


def stack_or_blame(stack: Callable[[Any], Arrays], items: Sequence[Any], whose: Whose) -> Arrays:
    """Stack all the items at once. If that fails, find the agent whose item is at fault."""
    try:
        return stack(items)
    except BadRow:
        for row, item in enumerate(items):
            try:
                stack([item])
            except BadRow as problem:
                raise LifecycleError(str(problem), *whose(row)) from None
        raise


def _stack(values: Sequence[Any], space: Any, name: str) -> Arrays:
    if isinstance(space, spaces.Dict):
        try:
            columns = {key: [value[key] for value in values] for key in space.spaces}
        except (KeyError, IndexError, TypeError):
            raise BadRow(f"its {name} must be a dict with keys {list(space.spaces)}.") from None
        return {key: _stack(part, space[key], f"{name}[{key!r}]") for key, part in columns.items()}
    if not values:
        return np.empty((0, *space.shape), space.dtype)
    try:
        array = np.array(values, space.dtype)
    except (TypeError, ValueError, OverflowError):
        raise BadRow(f"its {name} does not fit the space {space}.") from None
    if array.shape[1:] != space.shape:
        if isinstance(space, spaces.Discrete) and array.size == len(array):
            array = array.ravel()
        elif array.ndim == 4:
            array = maybe_transpose(array, space)
    if array.shape[1:] != space.shape:
        raise BadRow(f"its {name} has shape {array.shape[1:]}, but the policy takes {space.shape}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise BadRow(
            f"its {name} holds NaN or infinity, and is not a placeholder. If the agent is "
            'dormant, set infos[agent]["active"] = False.'
        )
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        size = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if ((array < space.start) | (array - space.start >= size)).any():
            raise BadRow(f"its {name} is {array[0]}, which is outside {space}.")
    return array


def from_zero(observations: Any, space: Any) -> Any:
    """Count discrete observations from 0, as SB3 assumes, whatever their space's `start`."""
    if isinstance(space, spaces.Dict):
        if not isinstance(observations, Mapping):
            raise ValueError(f"The observation must be a dict with keys {list(space.spaces)}.")
        return {key: from_zero(observations[key], part) for key, part in space.items()}
    if isinstance(observations, Mapping):
        raise ValueError(
            f"The observation must be in {space}, or be a batch of such, but it is a dict. Pass "
            "one agent's: model.predict(observations[agent])."
        )
    return observations - space.start if hasattr(space, "start") else observations
