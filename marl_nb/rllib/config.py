"""What PPO's config and DQN's have in common: the adapter, the policies and a safe Ray."""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from pettingzoo import ParallelEnv
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

from marl_nb.core.kinds import EnvFactory, make_trainable
from marl_nb.core.lifecycle import Agent
from marl_nb.play.collector import play
from marl_nb.rllib.adapter import Adapter, Life
from marl_nb.rllib.codec import Codec
from marl_nb.rllib.runner import Runner
from marl_nb.rllib.session import session

PolicyOf = Callable[[Any], Any]
Config = TypeVar("Config", bound=AlgorithmConfig)

SHARED = "shared"
PROBE_STEPS = 200
"""How far one episode is played beforehand, to find action masks and unlisted agents."""

# Keys in each module's `model_config`, which is saved with it and read when it acts.
SERVES = "serves_agents"
CONNECTOR = "behind_a_connector"


class StartsSession:
    """Put before an RLlib config class among the bases, so that no algorithm starts its own Ray.

    Every algorithm validates its config first, also one that is restored from a checkpoint.
    """

    def validate(self) -> None:
        _ensure_ray()
        super().validate()  # type: ignore[misc]

    @property
    def _model_config_auto_includes(self: Any) -> dict[str, Any]:
        custom = self._env_to_module_connector is not None
        return super()._model_config_auto_includes | {CONNECTOR: custom}  # type: ignore[misc]


@dataclass
class PolicyMapping:
    """RLlib's `policy_mapping_fn`, which shows `policy_of` the user's own ids."""

    policy_of: PolicyOf | None
    names: list[str]

    def __call__(self, life: Life, *episode: Any, **worker: Any) -> str:
        name = policy_name(self.policy_of, life.agent)
        if name not in self.names:
            raise ValueError(
                f"policy_of sends agent {life.agent!r} to policy {name!r}, but the policies are "
                f"{self.names}. They are made from possible_agents: list one agent of each there."
            )
        return name


def policy_name(policy_of: PolicyOf | None, agent: Agent) -> str:
    if policy_of is None:
        return SHARED
    name = policy_of(agent)
    if name is None:
        raise ValueError(f"policy_of must return a policy's name, but gave None for {agent!r}.")
    return str(name)


def configure(
    config: Config, make_env: EnvFactory, policy_of: PolicyOf | None, masked_module: type
) -> Config:
    """Set `config` up to train `make_env`'s agents in this process, and see that Ray is running.

    A policy whose agents have action masks is built from `masked_module`, which should pass its
    scores through `codec.apply_mask`. The others use the algorithm's default module.
    """
    if policy_of is not None and not callable(policy_of):
        raise TypeError(
            "policy_of must be a function from an agent's id to a policy's name, such as "
            f"lambda agent: agent, not {type(policy_of).__name__}."
        )
    with closing(make_trainable(make_env)) as env, closing(make_trainable(make_env)) as other:
        if _core(env) is _core(other):
            raise ValueError(
                "make_env returned the same environment twice, so its copies would disturb each "
                "other. Build a fresh one in each call: lambda: MyEnv(...)."
            )
        codecs, masked = _probe(env)
    teams = _teams(list(codecs.values()), policy_of)
    specs = {
        name: RLModuleSpec(
            module_class=masked_module if team[0].choices else None,
            model_config={SERVES: [str(codec.agent) for codec in team]},
        )
        for name, team in teams.items()
    }
    _ensure_ray()
    return (
        config.environment(
            Adapter,
            env_config={"make_env": make_env, "agents": list(codecs), "masked": masked},
            # RLlib's rescaling knows only the ids declared beforehand, so the adapter does it.
            normalize_actions=False,
            clip_actions=False,
            disable_env_checking=True,  # its random actions ignore masks
        )
        .env_runners(env_runner_cls=Runner, num_env_runners=0)
        .multi_agent(policies=list(teams), policy_mapping_fn=PolicyMapping(policy_of, list(teams)))
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
        .debugging(log_sys_usage=False)
    )


def _ensure_ray() -> None:
    if not ray.is_initialized():
        session()


def _core(env: ParallelEnv) -> Any:
    inner = env.unwrapped
    return vars(inner).get("env", inner)  # a native environment is inside a view


def _probe(env: ParallelEnv) -> tuple[dict[Agent, Codec], bool]:
    """A codec for each id that the environment lists or shows, and whether it gives masks."""
    decisions: list[tuple[Agent, Any, Any, int]] = []
    for moment in play(env, None, seed=0):
        decisions += [(a, seen, moment.mask(a), moment.time) for a, seen in moment.acting.items()]
        if decisions and moment.time >= PROBE_STEPS:
            break
    masked = any(mask is not None for _, _, mask, _ in decisions)
    agents = [*(getattr(env, "possible_agents", None) or ()), *(d[0] for d in decisions)]
    if not agents:
        raise ValueError("The environment showed no agent. List its agents in possible_agents.")
    codecs = {agent: Codec(env, agent, masked) for agent in dict.fromkeys(agents)}
    for agent, seen, mask, time in decisions:
        codecs[agent].encode(seen, mask, time)  # a fault is plainer here than in a runner's log
    return codecs, masked


def _teams(codecs: list[Codec], policy_of: PolicyOf | None) -> dict[str, list[Codec]]:
    """The agents of each policy, or an error if they cannot share its network."""
    teams: dict[str, list[Codec]] = {}
    for codec in codecs:
        name = policy_name(policy_of, codec.agent)
        # It becomes a folder in a checkpoint, and a key beside the columns of a batch.
        if not re.fullmatch(r'[^<>:"/\\|?*\0]*[^<>:"/\\|?*\0. ]', name) or name in (
            vars(Columns).values()
        ):
            raise ValueError(
                f"RLlib cannot use {name!r} as a policy's name. Have policy_of return a name that "
                'suits a folder, and is not that of a batch column such as "obs".'
            )
        team = teams.setdefault(name, [])
        team.append(codec)
        if not codec.fits(first := team[0]):
            raise ValueError(
                f"Agents {first.agent!r} and {codec.agent!r} cannot share policy {name!r}: one "
                f"sees {first.observation_space.shape[0]} numbers and acts in {first.action_space},"
                f" the other {codec.observation_space.shape[0]} and {codec.action_space}. Give "
                "them separate policies with policy_of, or pad their spaces to match."
            )
    return teams
