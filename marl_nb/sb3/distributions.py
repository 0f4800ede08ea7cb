"""SB3's action distributions: under masks, and without the cost of `torch.distributions`."""

from math import log, tau
from typing import Any, Self

import torch
from stable_baselines3.common.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiagGaussianDistribution,
)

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

    def slope(self, actions: torch.Tensor, by_log_prob: torch.Tensor, by_entropy: Any) -> Any:
        """A loss's slope along the logits, from those along the log-probability and the entropy."""
        # By logit k, log p[a] changes by [k = a] - p[k], and the entropy H by -p[k] (log p[k] + H).
        pull = by_log_prob
        if by_entropy is not None:
            pull = pull + by_entropy * (self.log_probs + self.entropy()[:, None])
        return (self.log_probs.exp() * -pull).scatter_add_(1, actions[:, None], by_log_prob)


class LeanGaussian(DiagGaussianDistribution):
    """As `LeanCategorical`, for Box actions."""

    def proba_distribution(self, mean_actions: torch.Tensor, log_std: torch.Tensor) -> Self:
        self.mean, self.log_std, self.std = mean_actions, log_std, log_std.exp()
        return self

    @property
    def distribution(self) -> torch.distributions.Normal:  # type: ignore[override]
        return torch.distributions.Normal(self.mean, self.std)

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        z = (actions - self.mean) / self.std
        return (z * z).sum(dim=1) * -0.5 - (self.log_std.sum() + self.action_dim * log(tau) / 2)

    def entropy(self) -> torch.Tensor:
        return (self.log_std.sum() + self.action_dim * (1 + log(tau)) / 2).expand(len(self.mean))

    def sample(self) -> torch.Tensor:
        return self.mean + torch.randn_like(self.mean) * self.std

    def mode(self) -> torch.Tensor:
        return self.mean

    def slope(self, actions: torch.Tensor, by_log_prob: torch.Tensor, by_entropy: Any) -> Any:
        """The slope along the means. That along `log_std` goes into its gradient."""
        z = (actions - self.mean) / self.std
        by_log_std = by_log_prob * (z * z - 1)
        if by_entropy is not None:
            by_log_std += by_entropy
        torch.sum(by_log_std, 0, out=self.log_std.grad)
        return by_log_prob * z / self.std


LEAN: dict[type, Any] = {
    CategoricalDistribution: LeanCategorical,
    DiagGaussianDistribution: LeanGaussian,
}
