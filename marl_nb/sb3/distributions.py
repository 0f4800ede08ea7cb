"""SB3's action distributions: under masks, and without the cost of `torch.distributions`."""

from typing import Any, Self

import torch
from stable_baselines3.common.distributions import BernoulliDistribution, CategoricalDistribution

from marl_nb.core.masks import FORBIDDEN


def masked(distribution: Any, masks: Any) -> Any:
    """`distribution`, with no chance left for the actions that the rows of `masks` forbid."""
    if masks is None:
        return distribution
    if isinstance(distribution, LeanCategorical):
        logits = distribution.log_probs
    elif isinstance(parts := distribution.distribution, list):
        logits = torch.cat([part.logits for part in parts], dim=1)
    else:
        logits = parts.logits
    forbidden = ~torch.as_tensor(masks, device=logits.device)
    if isinstance(distribution, BernoulliDistribution):  # two entries for each bit: for 0, for 1
        logits, forbidden = logits.masked_fill(forbidden[:, ::2], -FORBIDDEN), forbidden[:, 1::2]
    return distribution.proba_distribution(logits.masked_fill(forbidden, FORBIDDEN))


class LeanCategorical(CategoricalDistribution):
    """The same numbers and the same random draws.

    With a small network, building and validating a torch `Categorical` takes about as long as
    the forward pass. Here one is built only for code that asks for `distribution`.
    """

    def proba_distribution(self, action_logits: torch.Tensor) -> Self:
        self.log_probs = action_logits.log_softmax(dim=1)
        return self

    @property
    def distribution(self) -> torch.distributions.Categorical:  # type: ignore[override]
        return torch.distributions.Categorical(logits=self.log_probs)

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        return self.log_probs.gather(1, actions.long().reshape(-1, 1)).flatten()

    def entropy(self) -> torch.Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(dim=1)

    def sample(self) -> torch.Tensor:
        # What torch.multinomial does, less its checks: the Gumbel-max trick.
        return (self.log_probs.exp() / torch.empty_like(self.log_probs).exponential_()).argmax(1)

    def mode(self) -> torch.Tensor:
        return self.log_probs.argmax(dim=1)
