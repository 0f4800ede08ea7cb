"""Translate between an agent's own spaces and those that RLlib's default networks take.

A network sees one float32 vector: the flattened observation, then the action mask if there is one.
Saved networks depend on this layout, so it must not change.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_nb.core.lifecycle import Agent, LifecycleError

FORBIDDEN = -1e8
"""The score of a masked action. It is finite, so that entropies and differences stay finite."""


def apply_mask(scores: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
    """Logits or Q-values, with `FORBIDDEN` for each action that the encoded mask rules out."""
    return scores.masked_fill(observations[..., -scores.shape[-1] :] < 0.5, FORBIDDEN)


class Codec:
    """Encodes one agent's observations, and decodes its actions."""

    def __init__(self, env: ParallelEnv, agent: Agent, masked: bool) -> None:
        self.agent = agent
        seen, done = env.observation_space(agent), env.action_space(agent)
        self.action_space, self.decode = _action_coding(done, agent)
        self.choices: list[int] = []
        """How many options each part of a masked action has. Empty if there is no mask."""
        if masked and isinstance(done, (spaces.Discrete, spaces.MultiDiscrete)):
            self.choices = np.ravel(
                done.n if isinstance(done, spaces.Discrete) else done.nvec
            ).tolist()
        if self.choices and isinstance(seen, spaces.Dict) and "action_mask" in seen.spaces:
            seen = spaces.Dict([item for item in seen.items() if item[0] != "action_mask"])
        if not (isinstance(seen, spaces.Space) and seen.is_np_flattenable):
            raise TypeError(f"Agent {agent!r} needs an observation space of fixed size: {seen}.")
        self._seen = seen
        self._starts = np.cumsum([0, *self.choices[:-1]])
        self._features = spaces.flatdim(seen)
        self.observation_space = _vectors(self._features + sum(self.choices))

    def fits(self, other: "Codec") -> bool:
        """Whether one network can serve both agents."""
        return (
            self.observation_space is other.observation_space
            and self.action_space == other.action_space
        )

    def encode(self, observation: Any, mask: Any, time: int, acts: bool = True) -> np.ndarray:
        """The network's input. `acts` is false for the last observation of a life."""
        try:
            vector = _flatten(self._seen, observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            problem = f"its observation does not fit its space, {self._seen}: {error}"
            raise LifecycleError(problem, time, self.agent) from error
        if np.count_nonzero(np.isfinite(vector)) < vector.size:  # quicker than all()
            raise LifecycleError("its observation holds NaN or infinity.", time, self.agent)
        if not self.choices:
            return vector
        return np.concatenate([vector, self._allowed(mask, time, acts)], dtype=np.float32)

    def allows(self, encoded: np.ndarray, action: Any) -> bool:
        """Whether the mask in an encoded observation allows the network's action."""
        return not self.choices or bool(encoded[self._features + self._starts + action].all())

    def _allowed(self, mask: Any, time: int, acts: bool) -> np.ndarray:
        size = sum(self.choices)
        if mask is None:
            return np.ones(size, bool)
        allowed = (np.hstack(mask) if isinstance(mask, (tuple, list)) else np.ravel(mask)) != 0
        if allowed.size != size:
            problem = f"its action mask has {allowed.size} entries, but there are {size} actions."
            raise LifecycleError(problem, time, self.agent)
        if np.logical_or.reduceat(allowed, self._starts).all():
            return allowed
        if acts:
            raise LifecycleError("its action mask allows no action.", time, self.agent)
        return np.ones(size, bool)


@cache
def _vectors(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _flatten(space: spaces.Space[Any], value: Any) -> np.ndarray:
    if isinstance(space, (spaces.Box, spaces.MultiBinary)):
        array = np.asarray(value, np.float32)
        if array.shape != space.shape and array.squeeze().shape != tuple(
            n for n in space.shape if n != 1
        ):
            raise ValueError(f"shape {array.shape} is not {space.shape}.")
        is_image = array.ndim == 3 and space.dtype == np.uint8 and np.max(space.high) == 255  # type: ignore[union-attr]
        return array.ravel() / 255 if is_image else array.ravel()
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        parts = [_flatten(space[key], value[key]) for key in keys]
        return np.concatenate(parts or [np.empty(0, np.float32)])
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        size: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.any(value < space.start) or np.any(value >= space.start + size):
            raise ValueError(f"{value} is out of range.")
        value = np.asarray(value, space.dtype).reshape(space.shape or ())
    return np.asarray(spaces.flatten(space, value), np.float32)


def _action_coding(space: Any, agent: Agent) -> tuple[spaces.Space[Any], Callable[[Any], Any]]:
    """The space that the network acts in, and the function from there to `space`."""
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n)), lambda action: int(space.start + action)
    if isinstance(space, spaces.MultiDiscrete):
        return (
            spaces.MultiDiscrete(space.nvec.ravel()),
            lambda action: (space.start + np.reshape(action, space.shape)).astype(space.dtype),
        )
    if isinstance(space, spaces.MultiBinary):
        return (
            spaces.MultiDiscrete([2] * spaces.flatdim(space)),
            lambda action: np.reshape(action, space.shape).astype(space.dtype),
        )
    if isinstance(space, spaces.Box):
        return spaces.Box(-1, 1, (spaces.flatdim(space),), np.float32), _stretcher(space)
    if isinstance(space, spaces.Dict):
        parts = {key: _action_coding(part, agent) for key, part in space.items()}
        return (
            spaces.Dict({key: coded for key, (coded, _) in parts.items()}),
            lambda action: {key: decode(action[key]) for key, (_, decode) in parts.items()},
        )
    if isinstance(space, spaces.Tuple):
        coded, decoders = zip(*(_action_coding(part, agent) for part in space), strict=True)
        return (
            spaces.Tuple(coded),
            lambda action: tuple(d(part) for d, part in zip(decoders, action, strict=True)),
        )
    raise TypeError(f"RLlib's networks cannot act in agent {agent!r}'s action space, {space}.")


def _stretcher(space: spaces.Box) -> Callable[[Any], np.ndarray]:
    """Map -1..1 onto each bounded dimension of `space`, and clip to its bounds."""
    bounded = space.bounded_below & space.bounded_above
    low = np.where(bounded, space.low, -1).astype(float)
    high = np.where(bounded, space.high, 1).astype(float)

    def stretch(action: Any) -> np.ndarray:
        value = (high + low) / 2 + (high - low) / 2 * np.reshape(action, space.shape)
        if np.issubdtype(space.dtype, np.integer):
            value = np.rint(value)
        return np.asarray(np.clip(value, space.low, space.high), space.dtype)

    return stretch
