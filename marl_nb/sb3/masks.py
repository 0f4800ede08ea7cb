"""Action masks, for any SB3 policy whose last layer scores each action."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from marl_nb.sb3.arrays import BadRow, Whose, stack_or_blame

FORBIDDEN = -1e8
"""A masked action's logit. Its probability is exactly 0, and 0 times it is not NaN."""


def choices(space: spaces.Space[Any]) -> list[int]:
    """How many choices each part of an action has. Empty if the action cannot be masked."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else []


def stack_masks(masks: Sequence[Any], space: spaces.Space[Any], whose: Whose) -> np.ndarray | None:
    """One row of bools for each mask, or None if nobody has one. No mask allows everything."""
    if not [mask for mask in masks if mask is not None]:
        return None
    everything = np.ones(sum(choices(space)), bool)
    return stack_or_blame(
        lambda some: _checked([everything if m is None else _joined(m) for m in some], space),
        masks,
        whose,
    )


def as_rows(masks: Any, space: spaces.Space[Any]) -> np.ndarray:
    """What was given to `predict` as one mask or a batch of them, as rows of bools."""
    in_parts = isinstance(masks, tuple) and isinstance(space, spaces.MultiDiscrete)
    try:
        return _checked(np.atleast_2d(np.hstack(masks) if in_parts else masks), space)
    except BadRow as problem:
        raise ValueError(f"Cannot choose an action for an agent: {problem}") from None


def _joined(mask: Any) -> Any:
    """A mask that has one array for each part of a MultiDiscrete action, as one array."""
    if isinstance(mask, np.ndarray):
        return mask.ravel()
    return np.hstack(mask) if isinstance(mask, (tuple, list)) and mask else mask


def _checked(masks: Any, space: spaces.Space[Any]) -> np.ndarray:
    """`masks` as rows of bools, each of which leaves some action."""
    sizes = choices(space)
    if not sizes:
        raise BadRow(f"it has an action mask, but actions in {space} cannot be masked.")
    try:
        array = np.array(masks, bool).reshape(len(masks), sum(sizes))
    except ValueError:
        raise BadRow(f"its action mask must have {sum(sizes)} entries for {space}.") from None
    if not np.logical_or.reduceat(array, np.cumsum([0, *sizes[:-1]]), axis=1).all():
        raise BadRow("its action mask allows no action.")
    return array


def masking(policy: Any, masks: Any) -> AbstractContextManager[Any]:
    """Within this block, the policy gives no chance to the actions that `masks` forbid.

    A hook on the last layer does it, so the policy may be any that SB3 or its user made.
    """
    if masks is None:
        return nullcontext()

    def hide(layer: Any, inputs: Any, scores: torch.Tensor) -> torch.Tensor:
        return scores.masked_fill(~torch.as_tensor(masks, device=scores.device), FORBIDDEN)

    last = policy.q_net if hasattr(policy, "q_net") else policy.action_net
    return last.register_forward_hook(hide)
