"""RLlib's PPO learner, with advantages by the clock and a critic for rewards of any size."""

import copy
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import AddOneTsToEpisodesAndTruncate, GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI

from marl_nb.core.advantages import advantages
from marl_nb.rllib.adapter import LATENESS, TIMING

ELAPSED = "marl_nb_elapsed"
"""The column of a train batch that holds each transition's power of gamma."""

FLOOR = 0.5
"""Advantages are divided by their standard deviation plus this share of the value targets'.

Once a policy is sure, its advantages are only the critic's errors. Blown up to a standard
deviation of 1, they would undo in one update what it has learnt.
"""

Batch = dict[str, Any]


class AddTiming(ConnectorV2):
    """Discounts late rewards, and adds `ELAPSED`. It runs before the user's own connectors."""

    def __call__(self, *, batch: Batch, episodes: list[Any], **kwargs: Any) -> Batch:
        for life in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            elapsed = np.ones(len(life), np.float32)
            # The last row has been added to carry the final observation, and closes nothing.
            for row, info in enumerate(life.get_infos()[1:-1]):
                if TIMING in info:
                    elapsed[row] = info[TIMING][1]
                if LATENESS in info:
                    life.rewards[row] += info[LATENESS]
            self.add_n_batch_items(batch, ELAPSED, elapsed, len(life), life)
        return batch


class AddAdvantages(GeneralAdvantageEstimation):
    """Takes the place of RLlib's GAE, for which every transition lasts one step."""

    def __init__(self, *, gamma: float, lambda_: float) -> None:
        super().__init__(gamma=gamma, lambda_=lambda_)
        self.scales: dict[str, float] = {}
        """For each module, the standard deviation of the latest value targets."""
        self.shifts: dict[str, float] = {}
        """For each module, how far those targets lie above its critic's values, on average."""

    def __call__(self, *, rl_module: Any, batch: Batch, **kwargs: Any) -> Batch:
        for name, columns in batch.items():
            if isinstance(module := rl_module[name].unwrapped(), ValueFunctionAPI):
                with torch.no_grad():
                    self._add(name, columns, module.compute_values(columns))
        return batch

    def _add(self, name: str, columns: Batch, predicted: torch.Tensor) -> None:
        # Each life's rows are followed by one with its last observation, which the loss leaves
        # out, as it does an LSTM's padding. So a transition always leads to the next row.
        wanted = Columns.REWARDS, ELAPSED, Columns.TERMINATEDS, Columns.LOSS_MASK
        tensors = predicted, *(columns[key] for key in wanted)
        values, rewards, elapsed, dead, real = (t.cpu().numpy().ravel() for t in tensors)
        real = real.astype(bool)
        next_values = np.where(dead, 0, np.roll(values, -1))
        successors = np.where(real & np.roll(real, -1), np.arange(1, len(real) + 1), -1)
        gains = real * advantages(
            rewards, values, next_values, elapsed, successors, self.gamma, self.lambda_
        )
        targets, mean = values + gains, gains[real].mean()
        self.shifts[name] = float(mean)
        self.scales[name] = float(max(targets[real].std(), 1e-3 * abs(targets[real].mean()))) or 1.0
        gains = real * (gains - mean) / (gains[real].std() + FLOOR * self.scales[name])
        for key, column in ((Columns.ADVANTAGES, gains), (Columns.VALUE_TARGETS, targets)):
            columns[key] = torch.as_tensor(column).to(predicted).reshape(predicted.shape)


class Learner(PPOTorchLearner):
    """Its critic predicts in the rewards' own units, but learns as if they were normalised.

    That is the effect of PopArt (van Hasselt et al. 2016, arXiv:1602.07714), with nothing to store:
    the last layer's bias jumps to the targets' mean, its steps are multiplied by their standard
    deviation, and the value loss is divided by their variance.
    """

    def build(self) -> None:
        if self._is_built:
            return
        super().build()
        self._gae = AddAdvantages(gamma=self.config.gamma, lambda_=self.config.lambda_)
        if self._learner_connector and self.config.add_default_connectors_to_learner_pipeline:
            self._learner_connector.insert_after(AddOneTsToEpisodesAndTruncate, AddTiming())
            self._learner_connector.remove(GeneralAdvantageEstimation)
            self._learner_connector.append(self._gae)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = self.get_parameters(self.module[module_id])
        self.register_optimizer(
            module_id=module_id,
            optimizer=torch.optim.Adam(parameters, fused=True),
            params=parameters,
            lr_or_lr_schedule=config.lr,
        )

    def compute_loss_for_module(self, *, module_id: str, config: Any, **rest: Any) -> Any:
        config = copy.copy(config)
        vars(config)["vf_loss_coeff"] /= self._gae.scales.get(module_id, 1.0) ** 2
        return super().compute_loss_for_module(module_id=module_id, config=config, **rest)

    def apply_gradients(self, gradients_dict: Any) -> None:
        heads = [
            (weights, weights.detach().clone(), scale)
            for name, scale in self._gae.scales.items()
            for weights in _last_layer(self.module.get(name))
        ]
        super().apply_gradients(gradients_dict)
        for weights, before, scale in heads:
            weights.detach().copy_(before.lerp_(weights.detach(), scale))
        while self._gae.shifts:  # with the first step on a batch
            name, shift = self._gae.shifts.popitem()
            for bias in _last_layer(self.module.get(name))[1:]:
                if bias.grad is not None:  # or its module is not being trained
                    bias.detach().add_(shift)


def _last_layer(module: Any) -> list[torch.nn.Parameter]:
    """The weights that give the values. Of a network of the user's own they are not known."""
    module = module and module.unwrapped()
    if not isinstance(module, DefaultPPOTorchRLModule):
        return []
    layers = [layer for layer in module.vf.modules() if isinstance(layer, torch.nn.Linear)]
    return [weights for layer in layers[-1:] for weights in layer.parameters()]
