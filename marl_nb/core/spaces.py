"""Zeros for an observation space, and spaces that have room for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

Space = spaces.Space[Any]

ACTION_MASK = "action_mask"


def with_zero(space: Space, where: str) -> Space:
    """`space`, widened if it must be to contain zeros. `where` names it in an error."""
    if isinstance(space, spaces.Dict):
        fields = [(key, with_zero(part, f"{where}[{key!r}]")) for key, part in space.items()]
        return spaces.Dict(fields)
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_zero(part, f"{where}[{i}]") for i, part in enumerate(space))
    if not isinstance(
        space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    ):
        raise TypeError(
            f"{where} is a {type(space).__name__}, which cannot be filled with zeros. Use "
            "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
        )
    if space.contains(zeros(space)):
        return space
    if isinstance(space, spaces.Box):
        low, high = np.minimum(space.low, 0), np.maximum(space.high, 0)
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.Discrete):
        start, end = min(int(space.start), 0), max(int(space.start) + int(space.n), 1)
        return spaces.Discrete(end - start, start=start)
    assert isinstance(space, spaces.MultiDiscrete)  # a MultiBinary always contains zeros
    starts = np.minimum(space.start, 0)
    sizes = np.maximum(np.add(space.start, space.nvec), 1) - starts
    return spaces.MultiDiscrete(sizes, dtype=sizes.dtype.type, start=starts)


def zeros(space: Space) -> Any:
    """Fresh zeros, shaped like a value of `space`."""
    return _filled(space, np.zeros)


def placeholder(space: Space) -> Any:
    """Zeros, but with an action mask that allows everything: a policy must pick something."""
    value = zeros(space)
    if isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces:
        value[ACTION_MASK] = _filled(space[ACTION_MASK], np.ones)
    return value


def size(space: Space) -> int:
    """How many numbers one value of `space` holds."""
    if isinstance(space, spaces.Dict):
        return sum(map(size, space.values()))
    if isinstance(space, spaces.Tuple):
        return sum(map(size, space))
    return int(np.prod(space.shape or ()))


def _filled(space: Space, fill: Callable[..., np.ndarray]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _filled(part, fill) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_filled(part, fill) for part in space)
    array = fill(space.shape, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array
