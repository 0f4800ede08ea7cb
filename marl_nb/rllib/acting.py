"""Act with a trained algorithm, or with its networks alone and no Ray running."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch
import tree
from pettingzoo import ParallelEnv
from ray.rllib.algorithms import dqn
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.core.rl_module.apis import QNetAPI
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from marl_nb.core.codec import Codec
from marl_nb.core.files import absolute
from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.play.policies import Actor
from marl_nb.play.survey import PolicyOf, policy_name
from marl_nb.rllib.adapter import Adapter, Life
from marl_nb.rllib.algorithm import NETWORKS, read_networks
from marl_nb.rllib.config import OwnMapping, PolicyMapping
from marl_nb.rllib.dqn import MaskedDQNModule
from marl_nb.rllib.labels import CONNECTOR, SEES, SERVES, SERVES_EXACTLY, labels_of, layout
from marl_nb.rllib.ppo import MaskedPPOModule
from marl_nb.rllib.quiet import quieten


def load_policy(
    checkpoint: str | PathLike[str], policy_of: PolicyOf | None = None
) -> MultiRLModule:
    """The networks that `algo.save_to_path(checkpoint)` wrote, as a policy. It starts no Ray.

    They remember their agents. `policy_of` is needed only where there are several networks and
    agents that were not in `possible_agents`. A checkpoint is a pickle: load only those you trust.
    """
    folder = absolute(checkpoint)
    if not (folder / NETWORKS).is_dir():
        raise FileNotFoundError(
            f"{folder} is not an RLlib checkpoint: it has no {NETWORKS}. "
            "Pass the folder that algo.save_to_path wrote."
        )
    quieten()
    modules = read_networks(folder)
    modules.policy_of = policy_of
    # A stock algorithm labels no network, but it gives a folder to each connector with a state.
    if any(folder.glob("env_runner/env_to_module_connector/*/")):
        for module in modules.values():
            labels_of(module)[CONNECTOR] = True
    return modules


def samples(policy: Any) -> bool:
    """Whether it draws its actions, as PPO does. A Q-network is greedy."""
    if isinstance(policy, Algorithm):
        return not isinstance(policy, dqn.DQN)
    modules = policy.values() if isinstance(policy, MultiRLModule) else [policy]
    return not all(isinstance(module, QNetAPI) for module in modules)


def portable(policy: Any) -> RLModule:
    """An algorithm's networks, which can be pickled and need no Ray."""
    _refuse_other_kinds(policy)
    if not isinstance(policy, Algorithm):
        return policy
    modules = MultiRLModule(rl_module_specs={})
    for name in policy.config.policies:
        _refuse_connector(policy, module := policy.get_module(name))
        modules.add_module(name, module)
    modules.policy_of = _policy_of(policy)
    return modules


@dataclass
class _Player:
    """One life of an agent."""

    module: RLModule
    codec: Codec
    memory: Any = None  # the state of a recurrent module


def rllib_actor(
    policy: Any, env: ParallelEnv, seed: int | None = None, deterministic: bool = False
) -> Actor:
    """Acts with an algorithm, a `MultiRLModule` or one `RLModule`.

    PPO samples as in training, with random numbers of its own that `seed` gives. DQN is greedy.
    """
    _refuse_other_kinds(policy)
    rng = None if deterministic else np.random.default_rng(None if seed is None else [seed, 3])
    players: dict[Agent, _Player] = {}

    def act(moment: Moment) -> dict[Agent, Any]:
        for gone in players.keys() - (set(moment.living) - set(moment.began)):
            del players[gone]
        groups: dict[RLModule, dict[Agent, _Player]] = defaultdict(dict)
        for agent in moment.acting:
            if agent not in players:
                module = _module_for(policy, agent)
                _refuse_connector(policy, module)
                if module.training:  # or it would switch there and back at every step
                    module.eval()
                players[agent] = _Player(module, _codec_for(module, env, agent, moment))
            groups[players[agent].module][agent] = players[agent]
        actions = {}
        for module, group in groups.items():
            inputs = [
                player.codec.encode(moment.acting[agent], moment.mask(agent), moment.time)
                for agent, player in group.items()
            ]
            chosen = _decide(module, np.stack(inputs), list(group.values()), rng)
            for (agent, player), action in zip(group.items(), chosen, strict=True):
                actions[agent] = player.codec.decode(action)
        return actions

    return act


@torch.no_grad()
def _decide(
    module: RLModule, inputs: np.ndarray, players: list[_Player], rng: np.random.Generator | None
) -> list[Any]:
    """Each row's action, which is the likeliest if there is no `rng`. It updates the memories."""
    device = next(module.parameters(), torch.empty(0)).device
    batch: dict[str, Any] = {Columns.OBS: torch.as_tensor(inputs, device=device)}
    if recurrent := module.is_stateful():
        states = [module.get_initial_state() if p.memory is None else p.memory for p in players]
        stacked = tree.map_structure(lambda *rows: np.stack(rows), *states)
        batch[Columns.OBS] = batch[Columns.OBS][:, None]
        batch[Columns.STATE_IN] = convert_to_torch_tensor(stacked, device)
    output = module.forward_inference(batch)
    if recurrent:
        for row, player in enumerate(players):
            player.memory = _row(output[Columns.STATE_OUT], row)
    actions = output.get(Columns.ACTIONS)  # DQN chooses for itself
    if actions is None:
        logits = output[Columns.ACTION_DIST_INPUTS].reshape(len(inputs), -1).cpu()
        distribution = module.get_inference_action_dist_cls().from_logits(logits)
        if rng is None:
            actions = distribution.to_deterministic().sample()
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(rng.integers(2**63)))
                actions = distribution.sample()
    if isinstance(actions, torch.Tensor):
        return list(actions.cpu().numpy())
    return [_row(actions, row) for row in range(len(inputs))]


def _row(tensors: Any, row: int) -> Any:
    return tree.map_structure(lambda tensor: tensor[row].cpu().numpy(), tensors)


def _refuse_other_kinds(policy: Any) -> None:
    if not isinstance(policy, (Algorithm, RLModule)):
        hint = " Call build_algo() on it, and train that." if hasattr(policy, "build_algo") else ""
        raise TypeError(
            f"Expected an RLlib algorithm or module, not {type(policy).__name__}.{hint}"
        )


def _policy_of(algo: Algorithm) -> PolicyOf:
    """The algorithm's mapping from the environment's ids, as a function that holds no config."""
    mapping = algo.config.policy_mapping_fn
    if isinstance(mapping, PolicyMapping):
        return partial(policy_name, mapping.policy_of)
    if isinstance(mapping, OwnMapping):
        mapping = mapping.function
    elif algo.config.env is Adapter:  # RLlib's own config shows a mapping the adapter's ids
        return lambda agent: mapping(Life(0, agent), None)
    return lambda agent: mapping(agent, None)


def _module_for(policy: Any, agent: Agent) -> RLModule:
    if isinstance(policy, Algorithm):
        key = Life(0, agent) if policy.config.env is Adapter else agent
        return policy.get_module(policy.config.policy_mapping_fn(key, None))
    if not isinstance(policy, MultiRLModule):
        return policy
    modules = dict(policy.items())
    labels = {name: labels_of(module) for name, module in modules.items()}
    if getattr(policy, "policy_of", None):
        names = [policy_name(policy.policy_of, agent)]
    elif len(modules) == 1:
        names = list(modules)
    else:
        names = [name for name in labels if repr(agent) in labels[name].get(SERVES_EXACTLY, ())]
        names = names or [name for name in labels if str(agent) in labels[name].get(SERVES, [name])]
    if len(names) != 1 or names[0] not in modules:
        raise ValueError(
            f"None of the policies {list(modules)} is known to serve agent {agent!r}. Say which "
            "does: load_policy(checkpoint, policy_of=...)."
        )
    return modules[names[0]]


def _refuse_connector(policy: Any, module: RLModule) -> None:
    own = isinstance(policy, Algorithm) and policy.config._env_to_module_connector
    if own or labels_of(module).get(CONNECTOR):
        raise ValueError(
            "This policy was trained behind an env_to_module_connector, and would act wrongly "
            "without it. Do that work in an environment wrapper instead, or use algo.evaluate()."
        )


def _codec_for(module: RLModule, env: ParallelEnv, agent: Agent, moment: Moment) -> Codec:
    """The coding that the module was trained with, or an error if it was made for other spaces."""
    if isinstance(module, (MaskedPPOModule, MaskedDQNModule)):
        with_mask = [True]
    elif moment.mask(agent) is None or type(module).__module__.startswith("ray."):
        with_mask = [False]
    else:  # a module of the user's own may take one
        with_mask = [True, False]
    seen, made_for = env.observation_space(agent), labels_of(module).get(SEES)
    if not made_for or layout(seen) in made_for:
        for masked in with_mask:
            codec = Codec(env, agent, masked)
            fits = codec.observation_space.shape == module.observation_space.shape
            if fits and _form(codec.action_space) == _form(module.action_space):
                return codec
    sees = " or ".join(made_for) if made_for else module.observation_space
    raise ValueError(
        f"The network sees {sees} and acts in {module.action_space}, which does not fit agent "
        f"{agent!r}, with {seen} and {env.action_space(agent)}. Use the environment and wrappers "
        "that it was trained on."
    )


def _form(space: Any) -> Any:
    """An action space without its bounds, since the network acts between -1 and 1."""
    return space.shape if hasattr(space, "low") else space
