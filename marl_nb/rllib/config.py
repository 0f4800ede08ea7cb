"""What PPO's config and DQN's have in common: the adapter, the policies and a safe Ray."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

from marl_nb.core.kinds import EnvFactory, by_clock
from marl_nb.core.lifecycle import Agent, check_max_steps
from marl_nb.play.survey import PolicyOf, policies, policy_name, survey
from marl_nb.rllib.adapter import Adapter, Life
from marl_nb.rllib.labels import CONNECTOR, SERVES_EXACTLY, made_for
from marl_nb.rllib.runner import Runner
from marl_nb.rllib.session import StartsRay, ensure_ray

Config = TypeVar("Config", bound=AlgorithmConfig)


@dataclass
class PolicyMapping(StartsRay):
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


@dataclass
class OwnMapping(StartsRay):
    """Shows the user's own `policy_mapping_fn` the environment's ids."""

    function: Callable[..., str]

    def __call__(self, life: Any, *episode: Any, **worker: Any) -> str:
        return self.function(life.agent if isinstance(life, Life) else life, *episode, **worker)


class StartsSession:
    """Put before an RLlib config class among the bases, so that no algorithm starts its own Ray.

    Every algorithm validates its config first, also one that is restored from a checkpoint.
    """

    def validate(self: Any) -> None:
        ensure_ray()
        super().validate()  # type: ignore[misc]
        self.env_config["gamma"] = self.gamma  # for an env_runner_cls that does not pass it on

    def __setattr__(self, key: str, value: Any) -> None:
        is_mapping = key == "policy_mapping_fn" and getattr(self, "env", None) is Adapter
        if is_mapping and callable(value) and not isinstance(value, StartsRay):
            value = OwnMapping(value)
        super().__setattr__(key, value)

    def multi_agent(self: Any, **settings: Any) -> Any:
        """As RLlib's. With a mapping of the user's own, the networks follow it."""
        super().multi_agent(**settings)  # type: ignore[misc]
        changed = settings.keys() & {"policies", "policy_mapping_fn"}
        if changed and isinstance(self.policy_mapping_fn, OwnMapping):
            _reassign(self)
        return self

    def rl_module(self: Any, **settings: Any) -> Any:
        """As RLlib's, but a `model_config` that is a dict changes only the keys that it has."""
        if isinstance(new := settings.get("model_config"), dict):
            old = self._model_config
            settings["model_config"] = (old if isinstance(old, dict) else vars(old)) | new
        return super().rl_module(**settings)  # type: ignore[misc]

    def to_dict(self: Any) -> dict[str, Any]:
        """`Tuner("PPO", ...)` makes a stock config of this, so it must say everything."""
        settings = super().to_dict()  # type: ignore[misc]
        if self._env_to_module_connector is not None:
            settings["_model_config"] = self.model_config
        return settings

    @property
    def _model_config_auto_includes(self: Any) -> dict[str, Any]:
        custom = self._env_to_module_connector is not None
        return super()._model_config_auto_includes | {CONNECTOR: custom}  # type: ignore[misc]


def configure(
    config: Config,
    make_env: EnvFactory,
    policy_of: PolicyOf | None,
    masked_module: type,
    discount: str = "clock",
    max_steps: int | None = None,
) -> Config:
    """Set `config` up to train `make_env`'s agents in this process, and see that Ray is running.

    A policy whose agents have action masks is built from `masked_module`, which should pass its
    scores through `codec.apply_mask`. The others use the algorithm's default module.
    """
    by_clock(discount)
    check_max_steps(max_steps)
    found = survey(make_env)
    teams = policies(found.codecs.values(), policy_of)
    specs = {
        _checked(name): RLModuleSpec(
            module_class=masked_module if team[0].choices else None,
            model_config=made_for({codec.agent: codec.spaces for codec in team}),
        )
        for name, team in teams.items()
    }
    ensure_ray()
    return (
        config.environment(
            Adapter,
            env_config={
                "make_env": make_env,
                "agents": list(found.codecs),
                "spaces": [list(codec.spaces) for codec in found.codecs.values()],
                "masked": found.masked,
                "pays_the_dead": found.pays_the_dead,
                "discount": discount,
                "max_steps": max_steps,
            },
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


def _reassign(config: Any) -> None:
    """Give each policy a network like the one that its agents had, and say whom it now serves."""
    old = getattr(config._rl_module_spec, "rl_module_specs", {})
    labels = [spec.model_config for spec in old.values()]
    if not labels or not all(isinstance(one, dict) and SERVES_EXACTLY in one for one in labels):
        return  # the specs are the user's own too
    teams: dict[str, dict[Agent, Any]] = {name: {} for name in config.policies}
    for agent, pair in zip(config.env_config["agents"], config.env_config["spaces"], strict=True):
        with suppress(Exception):  # it needs an episode. `load_policy` then asks for `policy_of`
            teams[config.policy_mapping_fn(agent, None)][agent] = pair
    specs = {}
    for name, team in teams.items():
        ids = set(map(repr, team))
        had = (spec for spec in old.values() if ids & set(spec.model_config[SERVES_EXACTLY]))
        spec = old.get(name) or next(had, next(iter(old.values())))
        specs[_checked(name)] = replace(spec, model_config=spec.model_config | made_for(team))
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def _checked(name: str) -> str:
    """A policy's name becomes a folder in a checkpoint, and a key beside a batch's columns."""
    suits_a_folder = re.fullmatch(r'[^<>:"/\\|?*\0]*[^<>:"/\\|?*\0. ]', name)
    if not suits_a_folder or name in vars(Columns).values():
        raise ValueError(
            f"RLlib cannot use {name!r} as a policy's name. Have policy_of return a name that "
            'suits a folder, and is not that of a batch column such as "obs".'
        )
    return name
