"""Short cuts through the connector pipelines of a runner.

RLlib's thirteen default connectors pass every agent's row along one by one, and time themselves,
which costs more than the network does. Where a pipeline holds just those, and no module has a
memory, these do the same in one go. Add a connector, and that pipeline runs as RLlib wrote it.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.core.columns import Columns
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import unbatch

ROWS = "memorized_map_structure"
"""Where RLlib's pipelines tell each other whose each row is: {module: [(episode id, agent)]}."""

Batch = dict[str, Any]


class Gather(env_to_module.EnvToModulePipeline):
    """From episodes to a batch of observations for each module."""

    DEFAULTS = (
        env_to_module.AddObservationsFromEpisodesToBatch,
        env_to_module.AddTimeDimToBatchAndZeroPad,
        env_to_module.AddStatesFromEpisodesToBatch,
        env_to_module.AgentToModuleMapping,
        env_to_module.BatchIndividualItems,
        env_to_module.NumpyToTensor,
    )

    def __call__(self, **call: Any) -> Batch:
        if not _is_plain(self, call):
            return super().__call__(**call)
        rows, seen = defaultdict(list), defaultdict(list)
        for episode in call["episodes"]:
            for life in episode.get_agents_to_act():
                part = episode.agent_episodes[life]
                rows[part.module_id].append((episode.id_, life))
                seen[part.module_id].append(part.observations.data[-1])
        call["shared_data"][ROWS] = dict(rows)
        device = self.connectors[-1]._device
        return {
            name: {Columns.OBS: torch.as_tensor(np.array(vectors), device=device)}
            for name, vectors in seen.items()
        }


class Scatter(module_to_env.ModuleToEnvPipeline):
    """From each module's outputs to, for each column, a dict by agent for each environment."""

    DEFAULTS = (
        module_to_env.GetActions,
        module_to_env.TensorToNumpy,
        module_to_env.UnBatchToIndividualItems,
        module_to_env.ModuleToAgentUnmapping,
        module_to_env.RemoveSingleTsTimeRankFromBatch,
        module_to_env.NormalizeAndClipActions,
        module_to_env.ListifyDataForVectorEnv,
    )

    def __call__(self, **call: Any) -> Batch:
        if not _is_plain(self, call):
            return super().__call__(**call)
        places = {episode.id_: n for n, episode in enumerate(call["episodes"])}
        result: Batch = defaultdict(lambda: [{} for _ in places])
        for name, outputs in self.connectors[0](**call).items():
            rows = call["shared_data"][ROWS][name]
            for column, table in outputs.items():
                flat = isinstance(table, torch.Tensor)
                values = table.numpy(force=True) if flat else unbatch(convert_to_numpy(table))
                by_env = result[column]
                for (episode, life), value in zip(rows, values, strict=True):
                    by_env[places[episode]][life] = value
        return dict(result)


def like(kind: type[Gather | Scatter], pipeline: Any) -> Any:
    """A pipeline of this kind, with the connectors and the spaces of the one that RLlib built."""
    spaces = pipeline.input_observation_space, pipeline.input_action_space
    return kind(*spaces, connectors=pipeline.connectors)


def _is_plain(pipeline: Gather | Scatter, call: dict[str, Any]) -> bool:
    return (
        tuple(map(type, pipeline.connectors)) == pipeline.DEFAULTS
        and call.get("shared_data") is not None
        and not any(module.is_stateful() for module in call["rl_module"].values())
    )
