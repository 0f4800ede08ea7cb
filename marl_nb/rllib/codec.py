"""The network's side of `core.codec`: the end of its input vector masks its outputs."""

import torch

from marl_nb.core.masks import FORBIDDEN


def apply_mask(scores: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
    """Logits or Q-values, with `FORBIDDEN` for each action that the encoded mask rules out."""
    return scores.masked_fill(observations[..., -scores.shape[-1] :] < 0.5, FORBIDDEN)
