"""A trained SB3 model as a policy for `record` and `evaluate`."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.base_class import BaseAlgorithm

from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.play.policies import Actor
from marl_nb.sb3.arrays import stack_observations
from marl_nb.sb3.masks import masking, stack_masks


def sb3_actor(model: Any, env: ParallelEnv) -> Actor:
    """Each acting agent takes the model's most likely action among those that its mask allows."""
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"Pass the SB3 model itself as the policy, not its {type(model).__name__}.")
    if hasattr(model.policy, "lstm_actor"):
        raise TypeError(
            "A recurrent model needs a hidden state for each life. Pass a function that keeps "
            "them, or give the agents a memory with marl_nb.wrappers.History."
        )
    # SharedPPO scales observations in predict. A stock model leaves that to its VecNormalize.
    vec_normalize = model.get_vec_normalize_env()

    def act(moment: Moment) -> Mapping[Agent, Any]:
        agents = list(moment.acting)

        def whose(row: int) -> tuple[int, Agent]:
            return moment.time, agents[row]

        space = (vec_normalize or model).observation_space
        observations = stack_observations(list(moment.acting.values()), space, whose)
        if vec_normalize:
            observations = vec_normalize.normalize_obs(observations)
        masks = stack_masks([moment.mask(agent) for agent in agents], model.action_space, whose)
        with masking(model.policy, masks):
            actions, _ = model.predict(observations, deterministic=True)
        if isinstance(model.action_space, spaces.Discrete):
            return dict(zip(agents, actions.tolist(), strict=True))
        return dict(zip(agents, actions, strict=True))

    return act
