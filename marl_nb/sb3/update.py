"""PPO's update: the mathematics of `PPO.train`, with masks, and less work for each minibatch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance
from torch import nn

from marl_nb.sb3.distributions import masked

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO


def update(model: "SharedPPO", unit: float) -> dict[str, float]:
    """Improve the policy on its prepared buffer, and give the figures that PPO logs.

    The value loss is measured in units of `unit`. A team's critic is not trained here.
    """
    policy, buffer = model.policy, model.rollout_buffer
    schedules: Any = model.clip_range, model.clip_range_vf
    clip, clip_vf = (s and s(model._current_progress_remaining) for s in schedules)
    parameters = list(policy.parameters())
    log_ratios: list[torch.Tensor] = []
    losses, stop = [], False

    with in_units(policy, unit):
        for _ in range(model.n_epochs):
            last_epoch = len(log_ratios)
            for batch in buffer.get(model.batch_size):
                values, log_prob, entropy = _evaluate(model, batch)
                advantages = batch.advantages
                if model.normalize_advantage and len(advantages) > 1:
                    std, mean = torch.std_mean(advantages)
                    advantages = (advantages - mean) / (std + 1e-8 * unit)
                else:
                    advantages = advantages / unit

                log_ratio = log_prob - batch.old_log_prob
                ratio = log_ratio.exp()
                clipped = ratio.clamp(1 - clip, 1 + clip)
                loss = pg_loss = -torch.min(advantages * ratio, advantages * clipped).mean()
                v_loss = torch.zeros(())
                if values is not None:
                    if clip_vf is not None:
                        old_values = batch.old_values / unit
                        values = old_values + (values - old_values).clamp(-clip_vf, clip_vf)
                    v_loss = nn.functional.mse_loss(values, batch.returns / unit)
                    loss = loss.add(v_loss, alpha=model.vf_coef)
                entropy = (-log_prob if entropy is None else entropy).mean()
                if model.ent_coef:
                    loss = loss.sub(entropy, alpha=model.ent_coef)

                losses.append((pg_loss.item(), v_loss.item(), -entropy.item()))
                log_ratios.append(log_ratio.detach())
                if model.target_kl is not None and _kl(log_ratios[-1]) > 1.5 * model.target_kl:
                    stop = True
                    break
                descend(loss, parameters, policy.optimizer, model.max_grad_norm)
            model._n_updates += 1
            if stop:
                break

    names = ("policy_gradient_loss", "value_loss", "entropy_loss")
    figures = dict(zip(names, np.mean(losses, axis=0).tolist(), strict=True)) | {
        "loss": loss.item(),
        "approx_kl": _kl(torch.cat(log_ratios[last_epoch:])),
        "clip_fraction": (torch.cat(log_ratios).expm1().abs() > clip).float().mean().item(),
        "explained_variance": explained_variance(buffer.values / unit, buffer.returns / unit),
        "clip_range": clip,
    }
    if clip_vf is not None:
        figures["clip_range_vf"] = clip_vf
    if hasattr(policy, "log_std"):
        figures["std"] = policy.log_std.exp().mean().item()
    return figures


def _evaluate(model: "SharedPPO", batch: Any) -> tuple[torch.Tensor | None, torch.Tensor, Any]:
    """Values (unless a team's critic has them), log-probabilities and entropies."""
    policy, values = model.policy, None
    if model.team_critic:
        distribution = policy.get_distribution(batch.observations)
    else:
        values, log_prob, entropy = policy.evaluate_actions(batch.observations, batch.actions)
        values, distribution = values.flatten(), policy.action_dist
        if batch.masks is None:
            return values, log_prob, entropy
    distribution = masked(distribution, batch.masks)
    return values, distribution.log_prob(batch.actions), distribution.entropy()


def _kl(log_ratio: torch.Tensor) -> float:
    return (log_ratio.expm1() - log_ratio).mean().item()


def output_layer(critic: Any) -> nn.Linear:
    """The layer that gives a critic's value."""
    return [layer for layer in critic.value_net.modules() if isinstance(layer, nn.Linear)][-1]


@contextmanager
def in_units(critic: Any, unit: float) -> Iterator[None]:
    """Within this block the critic gives its values in units of `unit`, and so learns in them.

    That makes learning the same for rewards of any size, and leaves the critic in the rewards' own
    units. It is the output-preserving half of PopArt (van Hasselt et al. 2016, arXiv:1602.07714).
    """
    tensors = [parameter.data for parameter in output_layer(critic).parameters()]
    before = [tensor.clone() for tensor in tensors]
    try:
        for tensor in tensors:
            tensor /= unit
        yield
        for tensor in tensors:
            tensor *= unit
    except (Exception, KeyboardInterrupt):
        for tensor, old in zip(tensors, before, strict=True):
            tensor.copy_(old)
        raise


def descend(
    loss: torch.Tensor, parameters: list[nn.Parameter], optimizer: Any, max_norm: float
) -> None:
    """One step of the optimizer down `loss`, with the gradient clipped as by `clip_grad_norm_`."""
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    gradients = [p.grad for p in parameters if p.grad is not None]
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
    if not np.isfinite(norm):
        raise FloatingPointError(
            "The gradient is not finite, so the update was stopped and the model kept. If rewards "
            "or observations are huge, pass normalize_rewards=True or normalize_observations=True."
        )
    if (shrink := max_norm / (norm + 1e-6)) < 1:
        for gradient in gradients:
            gradient.mul_(shrink)
    optimizer.step()
