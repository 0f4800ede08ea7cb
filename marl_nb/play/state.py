"""An environment's `state()`, as the vector that a team's critic reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from marl_nb.core.kinds import layers

STATE_SIZE = 4096
"""A larger state, such as an image, shrinks to this many means of neighbouring numbers."""

ADVICE = (
    'With objective="team" the critic reads env.state(), which must give finite numbers, and '
    "always as many. Mend it, or let it raise NotImplementedError to train without it."
)


def state_of(env: ParallelEnv) -> np.ndarray | None:
    """A copy of the state, or None if `env` has no such method."""
    try:
        state = env.state()
        numbers = None if state is None else _numbers(state)
    except NotImplementedError:
        return None
    except Exception as error:
        if not all(callable(getattr(layer, "state", None)) for layer in layers(env)):
            return None  # `self.state` is a variable of the environment's own
        raise ValueError(f"env.state() could not be read: {error!r}. {ADVICE}") from error
    if numbers is not None and not np.isfinite(numbers).all():
        raise ValueError(f"env.state() gave {numbers[~np.isfinite(numbers)][0]}. {ADVICE}")
    return numbers


def _numbers(state: Any) -> np.ndarray:
    if isinstance(state, Mapping):
        state = [state[key] for key in sorted(state, key=str)]
    if isinstance(state, (list, tuple)) and not all(map(np.isscalar, state)):
        state = np.concatenate([_numbers(part) for part in state])
    numbers = np.ravel(state)
    if len(numbers) <= STATE_SIZE:
        return numbers.astype(np.float32)
    starts = np.arange(STATE_SIZE) * len(numbers) // STATE_SIZE
    sums = np.add.reduceat(numbers, starts, dtype=np.float32)
    return sums / np.diff(starts, append=len(numbers)).astype(np.float32)
