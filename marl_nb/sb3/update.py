"""PPO's update: the mathematics of `PPO.train`, with masks, and less work for each minibatch."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance

from marl_nb.sb3.masks import masking


def update(model: Any) -> dict[str, float]:
    """Improve the model's policy on its prepared buffer. Gives the figures that PPO logs."""
    policy, buffer = model.policy, model.rollout_buffer
    clip = model.clip_range(model._current_progress_remaining)
    clip_value = model.clip_range_vf and model.clip_range_vf(model._current_progress_remaining)
    parameters = list(policy.parameters())
    log_ratios: list[torch.Tensor] = []
    losses, stop = [], False

    for _ in range(model.n_epochs):
        last_epoch = len(log_ratios)
        for batch in buffer.get(model.batch_size):
            with masking(policy, batch.masks):
                values, log_prob, entropy = policy.evaluate_actions(
                    batch.observations, batch.actions
                )
            advantages = batch.advantages
            if model.normalize_advantage and len(advantages) > 1:
                spread, mean = torch.std_mean(advantages)
                advantages = (advantages - mean) / (spread + 1e-8)

            log_ratio = log_prob - batch.old_log_prob
            ratio = log_ratio.exp()
            gain = torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip))
            values = values.flatten()
            if clip_value is not None:
                change = (values - batch.old_values).clamp(-clip_value, clip_value)
                values = batch.old_values + change
            mean_gain = gain.mean()
            value_loss = torch.nn.functional.mse_loss(values, batch.returns)
            mean_entropy = (-log_prob if entropy is None else entropy).mean()
            loss = model.vf_coef * value_loss - mean_gain
            if model.ent_coef:
                loss = loss - model.ent_coef * mean_entropy

            losses.append((-mean_gain.item(), value_loss.item(), -mean_entropy.item()))
            log_ratios.append(log_ratio.detach())
            if stop := model.target_kl is not None and _kl(log_ratios[-1]) > 1.5 * model.target_kl:
                break
            for parameter in parameters:
                parameter.grad = None
            loss.backward()
            _clip_gradients(parameters, model.max_grad_norm)
            policy.optimizer.step()
        model._n_updates += 1
        if stop:
            break

    names = ("policy_gradient_loss", "value_loss", "entropy_loss")
    figures = dict(zip(names, np.mean(losses, axis=0).tolist(), strict=True)) | {
        "loss": loss.item(),
        "approx_kl": _kl(torch.cat(log_ratios[last_epoch:])),
        "clip_fraction": (torch.cat(log_ratios).expm1().abs() > clip).float().mean().item(),
        "explained_variance": explained_variance(buffer.values, buffer.returns),
        "clip_range": clip,
    }
    if clip_value is not None:
        figures["clip_range_vf"] = clip_value
    if hasattr(policy, "log_std"):
        figures["std"] = policy.log_std.exp().mean().item()
    return figures


def _kl(log_ratio: torch.Tensor) -> float:
    return (log_ratio.expm1() - log_ratio).mean().item()


def _clip_gradients(parameters: list[torch.nn.Parameter], limit: float) -> None:
    """`clip_grad_norm_`, less its sorting of tensors by device and type."""
    gradients = [p.grad for p in parameters if p.grad is not None]
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
    if not np.isfinite(norm):
        raise FloatingPointError(
            "The gradient is not finite, so the update was stopped and the model kept. If rewards "
            "or observations are huge, pass normalize_rewards=True or normalize_observations=True."
        )
    if (shrink := limit / (norm + 1e-6)) < 1:
        for gradient in gradients:
            gradient.mul_(shrink)
