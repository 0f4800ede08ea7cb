"""Act with a trained algorithm, or with its networks alone and no Ray running."""

from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tree
from pettingzoo import ParallelEnv
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.play.policies import Actor
from marl_nb.rllib.adapter import Adapter, Life
from marl_nb.rllib.codec import Codec, apply_mask
from marl_nb.rllib.config import CONNECTOR, SERVES, PolicyOf, policy_name
from marl_nb.rllib.quiet import quieten


def load_policy(checkpoint: str | PathLike[str], policy_of: PolicyOf | None = None) -> Any:
    """The networks that `algo.save_to_path(checkpoint)` wrote, as a policy. It starts no Ray.

    They remember their agents. `policy_of` is needed only where there are several networks and
    agents that were not in `possible_agents`. A checkpoint is a pickle: load only those you trust.
    """
    folder = Path(checkpoint).expanduser().resolve()
    networks = folder / "learner_group" / "learner" / "rl_module"
    if not networks.is_dir():
        raise FileNotFoundError(
            f"{folder} is not an RLlib checkpoint: it has no learner_group/learner/rl_module. "
            "Pass the folder that algo.save_to_path wrote."
        )
    quieten()
    modules = RLModule.from_checkpoint(networks)
    modules.policy_of = policy_of
    return modules


def rllib_actor(policy: Any, env: ParallelEnv, seed: int | None, deterministic: bool) -> Actor:
    """The most likely actions of an algorithm, a `MultiRLModule` or one `RLModule`."""
    if not isinstance(policy, (Algorithm, RLModule)):
        hint = " Call build_algo() on it, and train that." if hasattr(policy, "build_algo") else ""
        raise TypeError(
            f"Expected an RLlib algorithm or module, not {type(policy).__name__}.{hint}"
        )
    known: dict[Agent, tuple[RLModule, Codec]] = {}
    memories: dict[Agent, Any] = {}

    def act(moment: Moment) -> dict[Agent, Any]:
        groups: dict[RLModule, list[Agent]] = defaultdict(list)
        for agent in moment.acting:
            if agent not in known:
                module = _module_for(policy, agent)
                _refuse_connector(policy, module)
                known[agent] = module, _codec_for(module, env, agent)
            groups[known[agent][0]].append(agent)
        continuing = {t.agent for t in moment.closed if not (t.terminated or t.truncated)}
        actions = {}
        for module, agents in groups.items():
            codecs = [known[agent][1] for agent in agents]
            inputs = [
                codec.encode(moment.acting[agent], moment.mask(agent), moment.time)
                for agent, codec in zip(agents, codecs, strict=True)
            ]
            states = [memories.get(agent) if agent in continuing else None for agent in agents]
            chosen, states = _decide(module, np.stack(inputs), states, bool(codecs[0].choices))
            for agent, codec, action, state in zip(agents, codecs, chosen, states, strict=True):
                actions[agent], memories[agent] = codec.decode(action), state
        return actions

    return act


@torch.no_grad()
def _decide(
    module: RLModule, inputs: np.ndarray, states: list[Any], masked: bool
) -> tuple[list[Any], list[Any]]:
    """Each row's action, and its next state if the module is recurrent."""
    batch: dict[str, Any] = {Columns.OBS: inputs}
    if module.is_stateful():
        states = [module.get_initial_state() if state is None else state for state in states]
        stacked = tree.map_structure(lambda *rows: np.stack(rows), *states)
        batch = {Columns.OBS: inputs[:, None], Columns.STATE_IN: stacked}
    batch = convert_to_torch_tensor(batch, next(module.parameters(), torch.empty(0)).device)
    output = module.forward_inference(batch)
    actions = output.get(Columns.ACTIONS)  # DQN chooses for itself
    if actions is None:
        logits = output[Columns.ACTION_DIST_INPUTS]
        logits = apply_mask(logits, batch[Columns.OBS]) if masked else logits
        distribution = module.get_inference_action_dist_cls().from_logits(
            logits.reshape(len(inputs), -1)
        )
        actions = distribution.to_deterministic().sample()

    def rows(part: Any) -> list[Any]:
        arrays = tree.map_structure(lambda tensor: tensor.cpu().numpy(), part)
        return [tree.map_structure(lambda a, n=n: a[n], arrays) for n in range(len(inputs))]

    return rows(actions), rows(output[Columns.STATE_OUT]) if module.is_stateful() else states


def _module_for(policy: Any, agent: Agent) -> RLModule:
    if isinstance(policy, Algorithm):
        key = Life(0, agent) if policy.config.env is Adapter else agent
        return policy.get_module(policy.config.policy_mapping_fn(key, None))
    if not isinstance(policy, MultiRLModule):
        return policy
    modules = dict(policy.items())
    if getattr(policy, "policy_of", None):
        names = [policy_name(policy.policy_of, agent)]
    elif len(modules) == 1:
        names = list(modules)
    else:
        names = [n for n, m in modules.items() if str(agent) in _settings(m).get(SERVES, [n])]
    if not names or names[0] not in modules:
        raise ValueError(
            f"None of the policies {list(modules)} is known to serve agent {agent!r}. Say which "
            "does: load_policy(checkpoint, policy_of=...)."
        )
    return modules[names[0]]


def _refuse_connector(policy: Any, module: RLModule) -> None:
    own = isinstance(policy, Algorithm) and policy.config._env_to_module_connector
    if own or _settings(module).get(CONNECTOR):
        raise ValueError(
            "This policy was trained behind an env_to_module_connector, and would act wrongly "
            "without it. Do that work in an environment wrapper instead, or use algo.evaluate()."
        )


def _settings(module: RLModule) -> dict[str, Any]:
    return module.model_config if isinstance(module.model_config, dict) else {}


def _codec_for(module: RLModule, env: ParallelEnv, agent: Agent) -> Codec:
    """The coding that the module was trained with: with a mask, if that fits its input."""
    for masked in (True, False):
        codec = Codec(env, agent, masked)
        fits = codec.observation_space.shape == module.observation_space.shape
        if fits and _form(codec.action_space) == _form(module.action_space):
            return codec
    raise ValueError(
        f"The network sees {module.observation_space} and acts in {module.action_space}, which "
        f"does not fit agent {agent!r}, with {env.observation_space(agent)} and "
        f"{env.action_space(agent)}. Use the environment and wrappers that it was trained on."
    )


def _form(space: Any) -> Any:
    """An action space without its bounds, since the network acts between -1 and 1."""
    return space.shape if hasattr(space, "low") else space
