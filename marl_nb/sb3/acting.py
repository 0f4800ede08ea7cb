"""How an SB3 model acts: in training, in `predict`, and as a policy for `record` and `evaluate`."""

import copy
from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from scipy.special import ndtr
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from marl_nb.core.lifecycle import Agent, Moment, blaming
from marl_nb.core.masks import FORBIDDEN, check_action
from marl_nb.core.spaces import stack, with_zero
from marl_nb.play.policies import Actor
from marl_nb.sb3.arrays import Arrays, Rows
from marl_nb.sb3.distributions import masked
from marl_nb.sb3.vec_env import as_list


@torch.no_grad()
def choose(policy: Any, inputs: Arrays, masks: Any, deterministic: bool) -> np.ndarray:
    """An allowed action for each row. Only an actor-critic samples: the others act greedily."""
    if policy.training:
        policy.set_training_mode(False)
    tensors = obs_as_tensor(inputs, policy.device)
    if isinstance(policy, ActorCriticPolicy):
        actions = masked(policy.get_distribution(tensors), masks).get_actions(deterministic)
    elif masks is None:
        actions = policy._predict(tensors, deterministic=True)
    else:
        scores = policy.q_net(tensors)
        forbidden = ~torch.as_tensor(masks, device=scores.device)
        actions = scores.masked_fill(forbidden, FORBIDDEN).argmax(dim=1)
    return within_bounds(policy, actions.cpu().numpy())


def within_bounds(policy: Any, drawn: np.ndarray) -> np.ndarray:
    """What a network drew, as actions in the policy's space."""
    space = policy.action_space
    actions = drawn.reshape(-1, *space.shape)
    if isinstance(space, spaces.Box):
        actions = policy.unscale_action(actions) if policy.squash_output else actions
        actions = actions.clip(space.low, space.high)
    return np.asarray(actions + getattr(space, "start", 0), space.dtype)


def sb3_actor(model: Any, env: ParallelEnv, seed: int | None, deterministic: bool) -> Actor:
    """Acts as the model did in training, with random numbers of its own that `seed` gives."""
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"Pass the SB3 model itself as the policy, not its {type(model).__name__}.")
    if hasattr(model.policy, "lstm_actor"):
        raise TypeError(
            "A recurrent model needs a hidden state for each life. Pass a function that keeps "
            "them, or give the agents a memory with marl_nb.wrappers.History."
        )
    refuse_lost_normalizer(model)
    vec_normalize = model.get_vec_normalize_env()
    rng = np.random.default_rng(None if seed is None else [seed, 2])
    likeliest = deterministic or not samples(model)
    rows: Any = None

    def act(moment: Moment) -> Mapping[Agent, Any]:
        nonlocal rows
        agents, times = list(moment.acting), [moment.time] * len(moment.acting)
        for agent in agents:
            rows = _rows_for(model, env, agent, rows)
        inputs = rows.observations(list(moment.acting.values()), times, agents)
        if vec_normalize:
            inputs = vec_normalize.normalize_obs(inputs)
        masks = rows.masks([moment.mask(agent) for agent in agents], times, agents)
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            on_cpu = model.device.type == "cpu"  # seeding every device is slow
            (torch.default_generator if on_cpu else torch).manual_seed(int(rng.integers(2**63)))
            if model.use_sde and not likeliest:
                model.policy.reset_noise(len(agents))  # type: ignore[operator]
            if not model.predict.__module__.startswith(("stable_baselines3.", "marl_nb.sb3.")):
                return _own_prediction(model, moment, inputs, masks, likeliest)
            if hasattr(model, "inputs"):  # a SharedPPO keeps its own statistics
                inputs = model.inputs(inputs)
            actions = choose(model.policy, inputs, masks, likeliest)
        return dict(zip(agents, as_list(actions, model.action_space), strict=True))

    return act


def _own_prediction(
    model: Any, moment: Moment, inputs: Arrays, masks: Any, deterministic: bool
) -> dict[Agent, Any]:
    """The actions of a model that has a `predict` of its own, as `MaskablePPO` has."""
    takes_masks = masks is not None and "action_masks" in signature(model.predict).parameters
    if hasattr(model, "rows"):  # a SharedPPO takes observations as the environment gives them
        inputs = stack(model.rows.seen, list(moment.acting.values()))
    extra = {"action_masks": masks} if takes_masks else {}
    chosen, _ = model.predict(inputs, deterministic=deterministic, **extra)
    actions = dict(zip(moment.acting, as_list(chosen, model.action_space), strict=True))
    for agent, action in actions.items():
        with blaming(moment.time, agent):
            check_action(model.action_space, action, moment.mask(agent))
    return actions


def samples(model: Any) -> bool:
    """Whether the model drew its actions from its own distribution in training."""
    return hasattr(getattr(model, "policy", None), "get_distribution")


def portable(model: Any) -> Any:
    """The model without its environment, buffers and logs."""
    refuse_lost_normalizer(model)
    twin = copy.copy(model)
    needed = {"policy", "device", "_vec_normalize_env", "rows", "normalizer"}
    for name in set(model._excluded_save_params()) - needed | {"_last_original_obs"}:
        if name in vars(twin):
            setattr(twin, name, None)
    return twin


def refuse_lost_normalizer(model: Any) -> None:
    """Refuse a model that was trained on scaled observations, and no longer knows their scale."""
    if model._last_original_obs is None or model.get_vec_normalize_env():
        return
    # SB3 stores no word of VecNormalize, only the last observations that it got. An off-policy
    # model always keeps two sets of them, and an on-policy one only under VecNormalize.
    chance = _chance_if_scaled(model.observation_space, model._last_obs)
    if chance is None or (chance > 1e-3 and not isinstance(model, OffPolicyAlgorithm)):
        raise ValueError(
            "This model was trained under VecNormalize, whose statistics are not in its file, and "
            "would act wrongly without them. Load both: "
            "PPO.load(path, env=VecNormalize.load(statistics_path, vec_env)). If that scaled only "
            'rewards, load it with custom_objects={"_last_original_obs": None}.'
        )


def _chance_if_scaled(space: Any, seen: Any) -> float | None:
    """The chance that scaled numbers would be within `space`. None if `seen` are not."""
    if seen is None:
        return 1.0
    parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    boxes = {key: part for key, part in parts.items() if isinstance(part, spaces.Box)}
    chance = 1.0 if boxes else 0.0
    for key, box in boxes.items():
        rows = seen if key is None else seen[key]
        if ((rows < box.low) | (rows > box.high)).any():
            return None
        chance *= np.prod(ndtr(box.high.astype(float)) - ndtr(box.low.astype(float))) ** len(rows)
    return chance


def _rows_for(model: Any, env: ParallelEnv, agent: Agent, known: Rows | None) -> Rows:
    """Rows for this agent's spaces, or an error if the model was made for others."""
    seen, acts = env.observation_space(agent), env.action_space(agent)
    if known and seen is known.given and acts is known.action_space:
        return known
    rows = Rows(seen, acts)
    takes = any(_covers(model.observation_space, space) for space in (rows.space, rows.seen))
    if acts != model.action_space or not takes:
        raise ValueError(
            f"The model sees {model.observation_space} and acts in {model.action_space}, which "
            f"does not fit agent {agent!r}, with {seen} and {acts}. Use the environment and "
            "wrappers that it was trained on."
        )
    rows.space = model.observation_space
    return rows


def _covers(ours: Any, theirs: Any) -> bool:
    """Whether a network for one space takes the other's values. Padding may have widened it."""
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):
        return set(ours) == set(theirs) and all(_covers(ours[key], theirs[key]) for key in ours)
    if type(ours) is not type(theirs) or ours.shape != theirs.shape:
        return False
    return not hasattr(ours, "start") or ours in (theirs, with_zero(theirs, "the space"))
