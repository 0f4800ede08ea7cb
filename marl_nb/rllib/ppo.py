"""RLlib's PPO, set up for agents that come and go."""

from math import inf
from typing import Any, Self

from ray.rllib.algorithms import ppo
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns

from marl_nb.core.kinds import EnvFactory
from marl_nb.play.survey import PolicyOf
from marl_nb.rllib.algorithm import Resumable
from marl_nb.rllib.codec import apply_mask
from marl_nb.rllib.config import StartsSession, configure
from marl_nb.rllib.learner import Learner


class PPOConfig(StartsSession, ppo.PPOConfig):
    """RLlib's own `PPOConfig`, with our PPO and learner. It starts Ray through `session()`."""

    minibatch_size: Any

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or PPO)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "_learner_class" and isinstance(value, type) and not issubclass(value, Learner):
            # A learner of the user's own must discount as the adapter does.
            bases = (Learner,) if issubclass(Learner, value) else (value, Learner)
            value = type(value.__name__, bases, {})
        super().__setattr__(key, value)

    def training(self, **settings: Any) -> Self:
        super().training(**settings)
        self._fit_minibatch()
        return self

    def validate(self) -> None:
        self._fit_minibatch()  # Tune sets the batch's size without calling `training`
        super().validate()

    def _fit_minibatch(self) -> None:
        """RLlib refuses a minibatch that is larger than the batch, as our default may be."""
        sizes = self.minibatch_size, self.train_batch_size_per_learner
        if all(isinstance(size, int) for size in sizes) and sizes[0] > sizes[1]:
            self.minibatch_size = sizes[1]

    def get_multi_rl_module_spec(self, *, inference_only: bool = False, **kwargs: Any) -> Any:
        # RLlib drops this flag if each policy has a spec, and runners then run the critic in vain.
        spec = super().get_multi_rl_module_spec(inference_only=inference_only, **kwargs)
        if inference_only:
            for part in (spec, *spec.rl_module_specs.values()):
                part.inference_only = True
        return spec


class PPO(Resumable, ppo.PPO):
    """RLlib's PPO, whose saves, restores and interrupts lose nothing."""

    @classmethod
    def get_default_config(cls) -> PPOConfig:
        return PPOConfig()


class MaskedPPOModule(DefaultPPOTorchRLModule):
    """The default network, which gives no probability to an action that the mask forbids."""

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return _masked(super()._forward(batch, **kwargs), batch)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return _masked(super()._forward_train(batch, **kwargs), batch)


def _masked(output: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
    logits = apply_mask(output[Columns.ACTION_DIST_INPUTS], batch[Columns.OBS])
    return output | {Columns.ACTION_DIST_INPUTS: logits}


def ppo_config(
    make_env: EnvFactory,
    policy_of: PolicyOf | None = None,
    discount: str = "clock",
    max_steps: int | None = None,
) -> PPOConfig:
    """An RLlib PPO config that trains `make_env`'s agents on exactly their own transitions.

    `policy_of(agent)` names each agent's policy. Without it they all use one, "shared". Each step
    of the clock costs one gamma or, with `discount="decision"`, each decision does. An episode that
    is still running after `max_steps` is cut off. Change anything else with RLlib's own methods,
    such as `.training(lr=...)` and `.debugging(seed=...)`.
    """
    return (
        configure(PPOConfig(), make_env, policy_of, MaskedPPOModule, discount, max_steps)
        .learners(learner_class=Learner)
        .rl_module(
            model_config={
                "fcnet_hiddens": [64, 64],
                "fcnet_kernel_initializer": "orthogonal_",
                "fcnet_kernel_initializer_kwargs": {"gain": 1.4},
                "max_seq_len": 20,  # RLlib needs one as soon as use_lstm is set
            }
        )
        .training(
            train_batch_size_per_learner=400,
            minibatch_size=400,
            num_epochs=10,
            lr=5e-3,
            lambda_=0.8,
            use_kl_loss=False,
            grad_clip=0.5,
            vf_clip_param=inf,  # at RLlib's 10, a value that is off by more than 3.2 learns nothing
        )
    )
