"""PPO's update: the mathematics of `PPO.train`, with masks, and less work for each minibatch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.utils import explained_variance
from torch import nn

from marl_nb.sb3.buffer import Minibatch
from marl_nb.sb3.networks import Outputs

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

LOGGED = ("policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction", "approx_kl")

LEAST_SPREAD = 0.2
"""Advantages with less than this share of the returns' spread are not scaled up in full.

Once a policy is right, they are the critic's noise, and one update on that could undo it.
"""


def update(model: "SharedPPO", unit: float) -> dict[str, float]:
    """Improve the policy on its prepared buffer, and give the figures that PPO logs.

    The value loss is measured in units of `unit`. A team's critic is not trained here.
    """
    policy, buffer, network = model.policy, model.rollout_buffer, model._network
    schedules: Any = model.clip_range, model.clip_range_vf
    clip, clip_vf = (s and float(s(model._current_progress_remaining)) for s in schedules)
    descent = Descent(policy, model.max_grad_norm)
    kl_limit = np.inf if model.target_kl is None else 1.5 * model.target_kl
    logged: list[tuple[float, ...]] = []

    with in_units(policy, unit), np.errstate(over="ignore", invalid="ignore"):
        for _ in range(model.n_epochs):
            last_epoch = len(logged)
            for batch in buffer.get(model.batch_size):
                outputs = network.forward(batch.observations, batch.actions, batch.masks)
                slopes, figures = _loss(model, batch, outputs, clip, clip_vf, unit)
                logged.append(figures)
                if stop := figures[-1] > kl_limit:
                    break
                network.backward(slopes)
                descent.step()
            model._n_updates += 1
            if stop:
                break

    pg_loss, v_loss, entropy_loss, *_ = logged[-1]
    means = dict(zip(LOGGED, np.mean(logged, axis=0).tolist(), strict=True)) | {
        "loss": float(pg_loss + model.ent_coef * entropy_loss + model.vf_coef * v_loss),
        "approx_kl": float(np.mean(logged[last_epoch:], axis=0)[-1]),
        "explained_variance": explained_variance(buffer.values / unit, buffer.returns / unit),
        "clip_range": clip,
    }
    if clip_vf is not None:
        means["clip_range_vf"] = clip_vf
    if hasattr(policy, "log_std"):
        means["std"] = policy.log_std.exp().mean().item()
    return means


def _loss(
    model: "SharedPPO", batch: Minibatch, new: Outputs, clip: float, clip_vf: Any, unit: float
) -> tuple[Outputs, tuple[float, ...]]:
    """The slopes of PPO's loss (Schulman et al. 2017, arXiv:1707.06347), and what is `LOGGED`.

    loss = -min(ratio * A, clip(ratio) * A) - ent_coef * entropy + vf_coef * (V - return) ** 2
    """
    size, advantages = len(batch.advantages), batch.advantages / unit
    if model.normalize_advantage and size > 1:
        advantages -= advantages.sum() / size
        std = (advantages.dot(advantages) / (size - 1)) ** 0.5
        advantages /= max(std, LEAST_SPREAD * model.normalize_rewards) + 1e-8
    log_ratio = new.log_prob - batch.old_log_prob
    ratio = np.exp(log_ratio)
    bounded = np.minimum(np.maximum(ratio, 1 - clip), 1 + clip)
    free, clipped = advantages * ratio, advantages * bounded
    by_log_prob = np.where(free <= clipped, free, 0) / -size  # a ratio that is clipped has no say
    by_entropy = np.full(size, -model.ent_coef / size, np.float32) if model.ent_coef else None

    v_loss, by_value = 0.0, None
    if (values := new.values) is not None:
        moves = True
        if clip_vf is not None:
            change = values - batch.old_values / unit
            values, moves = values - change + change.clip(-clip_vf, clip_vf), abs(change) <= clip_vf
        error = values - batch.returns / unit
        v_loss, by_value = error.dot(error), error * moves * float(2 * model.vf_coef / size)

    pg_loss, kl = -np.minimum(free, clipped).sum(), (ratio - 1 - log_ratio).sum()
    totals = pg_loss, v_loss, -new.entropy.sum(), np.count_nonzero(ratio != bounded), kl
    return Outputs(by_log_prob, by_entropy, by_value), tuple(float(t) / size for t in totals)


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


class Descent:
    """Steps the `optimizer` of a network, with the gradient clipped as by `clip_grad_norm_`.

    All the gradients are parts of one tensor, so that measuring and clearing take one call each.
    """

    def __init__(self, network: Any, max_norm: float) -> None:
        self.optimizer, self.max_norm = network.optimizer, max_norm
        parameters = [p for p in network.parameters() if p.requires_grad]
        sizes = [parameter.numel() for parameter in parameters]
        self.gradient = parameters[0].new_zeros(sum(sizes))
        for parameter, part in zip(parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)

    def step(self) -> None:
        """Follow the gradient of the last backward pass, and clear it."""
        norm = self.gradient.dot(self.gradient).item() ** 0.5
        if not norm < np.inf:
            raise FloatingPointError(
                "The gradient is not finite, so the update was stopped and the model kept. If "
                "rewards or observations are huge, pass normalize_rewards=True or "
                "normalize_observations=True."
            )
        if (shrink := self.max_norm / (norm + 1e-6)) < 1:
            self.gradient *= shrink
        self.optimizer.step()
        self.gradient.zero_()
