"""A policy's forward and backward pass: by autograd, or by hand for SB3's default network.

On a small network, autograd and torch's tanh take longer than the arithmetic does.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from torch import nn

from marl_nb.sb3.distributions import LEAN, masked

PLAIN_PARTS = {FlattenExtractor, CombinedExtractor, MlpExtractor}
PLAIN_PARTS |= {nn.Flatten, nn.ModuleDict, nn.Sequential, nn.Linear, nn.Tanh}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")  # torch has no way to ask


class Outputs(NamedTuple):
    """What PPO's loss needs of a network, for each row. Also the loss's slope along each."""

    log_prob: Any
    entropy: Any
    values: Any


class Network:
    """Any actor-critic policy. Without `critic`, its values are left out."""

    def __init__(self, policy: Any, critic: bool = True) -> None:
        self.policy, self.critic = policy, critic

    def distribution(self, observations: Any, masks: Any) -> Any:
        return masked(self.policy.get_distribution(observations), masks)

    def values(self, observations: Any) -> np.ndarray:
        return self.policy.predict_values(observations).flatten().cpu().numpy()

    def forward(self, observations: Any, actions: torch.Tensor, masks: Any) -> Outputs:
        values = None
        if self.critic:
            values, log_prob, entropy = self.policy.evaluate_actions(observations, actions)
            values, distribution = values.flatten(), masked(self.policy.action_dist, masks)
        else:
            distribution = self.distribution(observations, masks)
        if masks is not None or not self.critic:
            log_prob, entropy = distribution.log_prob(actions), distribution.entropy()
        self._graph: tuple[Any, ...] = log_prob, -log_prob if entropy is None else entropy, values
        return Outputs(*(t if t is None else t.detach().cpu().numpy() for t in self._graph))

    def backward(self, slopes: Outputs) -> None:
        """Add to the parameters' gradients, given the slopes. One that is None counts as 0."""
        pairs = zip(self._graph, slopes, strict=True)
        used = {t: t.new_tensor(s) for t, s in pairs if s is not None and t.requires_grad}
        torch.autograd.backward(list(used), list(used.values()))


class Perceptron:
    """Linear layers with a tanh between each two."""

    def __init__(self, layers: list[nn.Linear]) -> None:
        self.layers = [(layer.weight, layer.bias) for layer in layers]
        self._data = [(weight.data, weight.data.T, bias.data) for weight, bias in self.layers]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.inputs: list[torch.Tensor] = []  # of each layer
        for _, transposed, bias in self._data:
            if self.inputs:
                np.tanh(hidden := x.numpy(), out=hidden)
            self.inputs.append(x)
            x = torch.addmm(bias, x, transposed)
        return x

    def backward(self, slope: torch.Tensor) -> None:
        for depth in reversed(range(len(self.layers))):
            (weight, bias), x = self.layers[depth], self.inputs[depth]
            torch.mm(slope.T, x, out=weight.grad)
            torch.sum(slope, 0, out=bias.grad)
            if depth:  # back through the layer, and through the tanh before it: 1 - x ** 2
                slope = slope.mm(self._data[depth][0])
                slope.addcmul_(slope * x, x, value=-1)


class DefaultNetwork(Network):
    """The same numbers as `Network`, for an `MlpPolicy` as SB3 builds it."""

    def __init__(self, policy: Any, critic: bool = True) -> None:
        super().__init__(policy, critic)
        self._actor, self._critic = (Perceptron(layers[::2]) for layers in _stacks(policy))
        self._choice, space = policy.action_dist, policy.observation_space
        self._is_lean = type(self._choice) in LEAN.values()
        self._log_std = [policy.log_std] if hasattr(policy, "log_std") else []
        self._is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1

    @staticmethod
    def fits(policy: Any) -> bool:
        """Whether nobody has changed, frozen or hooked anything in `policy`."""
        parts = [part for child in policy.children() for part in child.modules()]
        return (
            type(policy) in (ActorCriticPolicy, MultiInputActorCriticPolicy)
            and not policy.use_sde
            and all(type(part) in PLAIN_PARTS for part in parts)
            and not any(getattr(part, hooks) for part in parts for hooks in HOOKS)
            and all(p.requires_grad and p.is_cpu for p in policy.parameters())
            and all(
                type(layer) is (nn.Tanh if depth % 2 else nn.Linear)
                for layers in _stacks(policy)
                for depth, layer in enumerate(layers)
            )
        )

    def distribution(self, observations: Any, masks: Any) -> Any:
        self._logits: Any = self._actor.forward(self._features(observations))
        self._logits.requires_grad_(torch.is_grad_enabled())
        return masked(self._choice.proba_distribution(self._logits, *self._log_std), masks)

    def values(self, observations: Any) -> np.ndarray:
        return self._critic.forward(self._features(observations)).numpy()[:, 0]

    def _features(self, observations: Any) -> torch.Tensor:
        if self._is_vector:
            return observations.float()
        features = self.policy.extract_features(observations)
        return features if self.policy.share_features_extractor else features[0]

    def forward(self, observations: Any, actions: torch.Tensor, masks: Any) -> Outputs:
        with torch.set_grad_enabled(not self._is_lean):
            choice, self._actions = self.distribution(observations, masks), actions
            self._graph = choice.log_prob(actions), choice.entropy(), None
        values = self._critic.forward(self._actor.inputs[0]).numpy()[:, 0] if self.critic else None
        return Outputs(self._graph[0].detach().numpy(), self._graph[1].detach().numpy(), values)

    def backward(self, slopes: Outputs) -> None:
        log_prob, entropy, values = (
            s if s is None else torch.from_numpy(s[:, None]) for s in slopes
        )
        if self._is_lean:
            with torch.no_grad():
                self._actor.backward(self._choice.slope(self._actions, log_prob, entropy))
        else:  # autograd takes it as far as the logits
            super().backward(slopes._replace(values=None))
            self._actor.backward(self._logits.grad)
        if values is not None:
            self._critic.backward(values)


def _stacks(policy: Any) -> tuple[list[Any], list[Any]]:
    trunks = policy.mlp_extractor
    return [*trunks.policy_net, policy.action_net], [*trunks.value_net, policy.value_net]


def network(policy: Any, critic: bool = True) -> Network:
    """The quickest way through `policy`, as it stands now."""
    return (DefaultNetwork if DefaultNetwork.fits(policy) else Network)(policy, critic)
