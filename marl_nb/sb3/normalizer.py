"""Running statistics that scale observations, fed by real decisions alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd

from marl_nb.core.spaces import ACTION_MASK
from marl_nb.sb3.arrays import Arrays

REACH = 10.0
"""No scaled value that has been seen is further from 0 than this."""


class Statistics(RunningMeanStd):
    """A running mean and variance, and the extremes, of each number in an array."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(epsilon=0, shape=shape)
        self.low, self.high = np.full(shape, np.inf), np.full(shape, -np.inf)
        self.clips = False
        """Statistics stored without their extremes go on clipping at `REACH`, as they did."""

    def update(self, arr: np.ndarray) -> None:
        super().update(arr)
        self.low, self.high = np.minimum(self.low, arr.min(0)), np.maximum(self.high, arr.max(0))

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation, widened for outliers. Unlike a clip, that is linear."""
        if self.clips:
            return np.sqrt(self.var + 1e-8)
        furthest = np.maximum(self.high - self.mean, self.mean - self.low)
        return np.where(self.low < self.high, np.maximum(np.sqrt(self.var), furthest / REACH), 1)

    def scale(self, values: Any, learn: bool = False) -> np.ndarray:
        """Shift and scale to mean 0 and variance 1. With `learn`, count these rows in first."""
        values = np.asarray(values, np.float64)
        if learn:
            self.update(values)
        scaled = (values - self.mean) / self.spread
        return (scaled.clip(-REACH, REACH) if self.clips else scaled).astype(np.float32)


class Normalizer:
    """What `VecNormalize` does to observations, kept in the model so that it is saved with it.

    Every Box is scaled, except images (which SB3 scales itself) and action masks.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        parts: Mapping[Any, Any] = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self.observations = {
            key: Statistics(part.shape)
            for key, part in parts.items()
            if isinstance(part, spaces.Box) and not is_image_space(part) and key != ACTION_MASK
        }
        """The statistics of each key of a Dict, or of the whole observation under None."""

    def scale(self, observations: Arrays, learn: bool = False) -> Arrays:
        """See `Statistics.scale`."""
        parts = dict(observations) if isinstance(observations, dict) else {None: observations}
        for key, seen in self.observations.items():
            parts[key] = seen.scale(parts[key], learn)
        return parts.get(None, parts)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The statistics as tensors, which SB3 can save beside the weights."""
        return {
            f"observations[{key!r}].{field}": torch.tensor(
                getattr(seen, field), dtype=torch.float64
            )
            for key, seen in self.observations.items()
            for field in _fields(seen)
        }

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Take the statistics from a `state_dict`."""
        for key, seen in self.observations.items():
            name = f"observations[{key!r}]"
            seen.clips = f"{name}.low" not in state
            for field in _fields(seen):
                setattr(seen, field, state[f"{name}.{field}"].cpu().numpy().copy())


def _fields(seen: Statistics) -> tuple[str, ...]:
    return ("mean", "var", "count") if seen.clips else ("mean", "var", "count", "low", "high")
