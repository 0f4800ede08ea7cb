"""What a `SharedPPO` saves beyond a `PPO`, in a form that stock `PPO.load` also opens.

The zip holds no class of ours. Scaling observations is linear, so it is folded into the saved
policy's first layers. All that only we need goes under one key of the optimizer's state, which
torch ignores, and which a stock model leaves out when it saves again.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor

from marl_nb.core.files import replacing
from marl_nb.sb3.update import output_layer

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

OURS = "shared_ppo"


@contextmanager
def writing(path: Any) -> Iterator[Any]:
    """An open file, which becomes the zip at `path` if the block completes."""
    if isinstance(path, io.IOBase):
        yield path
        return
    path = Path(path)
    with (
        replacing(path if path.suffix else path.with_suffix(".zip")) as draft,
        draft.open("wb") as file,
    ):
        yield file


def source(path: Any) -> Any:
    """What SB3 can load from, for a path or an open file."""
    return path if isinstance(path, io.IOBase) else Path(path).expanduser()


def pack(model: "SharedPPO", parameters: dict[str, Any], for_stock: bool) -> dict[str, Any]:
    """PPO's `parameters`, with the normalizer and the team's critic."""
    ours = parameters["policy.optimizer"][OURS] = {}
    if model.team_critic:
        ours["team_critic"] = model.team_critic.stored()
    if model.normalize_observations:
        folded = _folded(model) if for_stock else None
        if folded is None:  # stock PPO could not act alike, and refuses an entry that it lacks
            parameters["normalizer"] = model.normalizer.state_dict()
        else:
            ours["normalizer"] = model.normalizer.state_dict()
            ours["unfolded"] = {name: parameters["policy"][name] for name in folded}
            parameters["policy"] |= folded
    return parameters


def unpack(model: "SharedPPO", parameters: dict[str, Any]) -> dict[str, Any]:
    """Give `model` what `pack` added, and return the rest, which is PPO's."""
    parameters = dict(parameters)
    ours = parameters.get("policy.optimizer", {}).get(OURS, {})
    statistics = parameters.pop("normalizer", None) or ours.get("normalizer")
    if model.team_critic and "team_critic" in ours:
        model.team_critic.restore(ours["team_critic"])
    if "policy" not in parameters:
        return parameters
    weights = parameters["policy"] = dict(parameters["policy"])
    if statistics and model.normalize_observations:
        model.normalizer.load_state_dict(statistics)
        weights |= ours.get("unfolded", {})
    elif "policy.optimizer" in parameters:  # a whole model, whose weights take raw observations
        model.normalize_observations = False
    if statistics and "returns.var" in statistics and model.normalize_rewards:
        # 0.1.0 stored this critic in units of the returns' spread, and not in the rewards' own.
        spread, head = (statistics["returns.var"].item() + 1e-8) ** 0.5, output_layer(model.policy)
        for name, parameter in model.policy.named_parameters():
            if parameter is head.weight or parameter is head.bias:
                weights[name] = weights[name] * spread
    return parameters


def _folded(model: "SharedPPO") -> dict[str, torch.Tensor] | None:
    """First layers that do on raw observations what the model's do on scaled ones, if any can."""
    policy, space = model.policy, model.observation_space
    statistics, extractor = model.normalizer.observations, policy.features_extractor
    if not statistics:
        return {}
    if (
        type(extractor) not in (FlattenExtractor, CombinedExtractor)
        or type(policy.mlp_extractor) is not MlpExtractor
        or any(seen.clips for seen in statistics.values())
        or (policy.use_sde and not policy.mlp_extractor.policy_net)
    ):
        return None
    means, spreads = [], []
    for key, part in space.items() if isinstance(space, spaces.Dict) else [(None, space)]:
        size = get_flattened_obs_dim(part)
        if is_image_space(part, normalized_image=not policy.normalize_images) and key is not None:
            size = getattr(extractor.extractors[key], "features_dim", size)  # type: ignore[index]
        seen = statistics.get(key)
        means.append(seen.mean.ravel() if seen else np.zeros(size))
        spreads.append(seen.spread.ravel() if seen else np.ones(size))
    mean, spread = (
        torch.as_tensor(np.concatenate(p), device=model.device) for p in (means, spreads)
    )
    weights, folded = policy.state_dict(), {}
    for trunk, head in (("policy_net", "action_net"), ("value_net", "value_net")):
        layer = f"mlp_extractor.{trunk}.0" if getattr(policy.mlp_extractor, trunk) else head
        weight = weights[f"{layer}.weight"].double() / spread
        folded[f"{layer}.weight"] = weight.float()
        folded[f"{layer}.bias"] = (weights[f"{layer}.bias"] - weight @ mean).float()
    return folded
