"""Running statistics that scale observations and rewards, fed by real decisions alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd

from marl_nb.sb3.arrays import Arrays

CLIP, EPSILON = 10.0, 1e-8  # as in VecNormalize


class Normalizer:
    """What `VecNormalize` does, kept in the model so that it is saved and loaded with it.

    Every Box is scaled, except images (which SB3 scales itself) and action masks.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        parts: Mapping[Any, Any] = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self.observations = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts.items()
            if isinstance(part, spaces.Box) and not is_image_space(part) and key != "action_mask"
        }
        """The statistics of each key of a Dict, or of the whole observation under None."""
        self.returns = RunningMeanStd(shape=())

    def scale_observations(self, observations: Arrays, *, learn: bool = False) -> Arrays:
        """Shift and scale to mean 0 and variance 1. With `learn`, count these rows in first."""
        parts = dict(observations) if isinstance(observations, dict) else {None: observations}
        for key, seen in self.observations.items():
            values = np.asarray(parts[key], np.float64)
            if learn:
                seen.update(values)
            scaled = (values - seen.mean) / np.sqrt(seen.var + EPSILON)
            parts[key] = scaled.clip(-CLIP, CLIP).astype(np.float32)
        return parts.get(None, parts)

    def scale_rewards(self, rewards: np.ndarray, returns: np.ndarray) -> np.ndarray:
        """Divide by the spread of the running returns, after counting these in."""
        self.returns.update(returns)
        return (rewards / np.sqrt(self.returns.var + EPSILON)).clip(-CLIP, CLIP)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The statistics as tensors, which SB3 saves beside the weights."""
        return {
            name: torch.tensor(getattr(seen, field), dtype=torch.float64)
            for name, (seen, field) in self._fields().items()
        }

    def load_state_dict(self, state: Mapping[str, torch.Tensor], strict: bool = True) -> None:
        """Take the statistics from a `state_dict`."""
        for name, (seen, field) in self._fields().items():
            setattr(seen, field, state[name].cpu().numpy().copy())

    def _fields(self) -> dict[str, tuple[RunningMeanStd, str]]:
        named = {f"observations[{key!r}]": seen for key, seen in self.observations.items()}
        return {
            f"{name}.{field}": (seen, field)
            for name, seen in (named | {"returns": self.returns}).items()
            for field in ("mean", "var", "count")
        }
