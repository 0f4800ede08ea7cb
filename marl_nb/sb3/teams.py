"""A `SharedPPO` for each team, trained at once."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pettingzoo import ParallelEnv

from marl_nb.core.kinds import EnvFactory
from marl_nb.play.policies import Actor, Team, TeamOf, portable, team_actor
from marl_nb.play.shared_spaces import Spaces
from marl_nb.sb3.ppo import SharedPPO
from marl_nb.sb3.sides import Side, Sides, check_spaces, exploring
from marl_nb.sb3.vec_env import Due


class Teams(Sides, Mapping[Team, Any]):
    """Trains a `SharedPPO` for each team that `team_of(agent)` names, each with its own spaces.

    The teams in `fixed` are played by the policies there, and not trained. `teams[name]` is a
    team's model, or its fixed policy. The whole is a policy for `record` and `evaluate`. Further
    keywords go to each `SharedPPO`.
    """

    def __init__(
        self,
        policy: Any,
        make_env: EnvFactory,
        team_of: TeamOf,
        copies: int = 8,
        *,
        fixed: Mapping[Team, Any] | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        workers: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(team_of, seed)
        if not isinstance(fixed or {}, Mapping):
            raise TypeError(
                f"fixed must be a dict from team to policy (None is random): {fixed!r}."
            )
        self.fixed = dict(fixed or {})
        teams = self._start(make_env, copies=copies, max_steps=max_steps, workers=workers)
        models = {}
        for n, (team, own) in enumerate(teams.items()):
            chosen = (exploring(own, 0.05) if len(teams) > 1 else {}) | settings
            own_seed = None if seed is None else seed + n
            models[team] = SharedPPO.for_spaces(
                policy, own.observation, own.action, seed=own_seed, **chosen
            )
        self._seat(models)

    def _start(self, make_env: EnvFactory, **options: Any) -> dict[Team, Spaces]:
        """Start the collector, and give the spaces of the teams that learn."""
        fixed = (
            {t: portable(p) for t, p in self.fixed.items()} if options["workers"] else self.fixed
        )
        cast = _Cast(fixed, self.team_of, shared=options["copies"] > 1) if fixed else None
        teams = self._collect_from(make_env, self.fixed, cast=cast, **options)
        if unknown := [team for team in self.fixed if team not in teams]:
            raise ValueError(f"fixed names unknown teams, {unknown}. The teams are {list(teams)}.")
        if len(teams) == len(self.fixed):
            raise ValueError(f"All the teams, {list(teams)}, are fixed. Leave one out to train it.")
        return {team: spaces for team, spaces in teams.items() if team not in self.fixed}

    def _seat(self, models: dict[Team, SharedPPO]) -> None:
        self._models = models
        self.sides = [
            Side(model, lambda copy, episode, agent, team=team: self._team_of(agent) == team)  # type: ignore[misc]
            for team, model in models.items()
        ]

    def __getitem__(self, team: Team) -> Any:
        if team not in self._models and team not in self.fixed:
            raise KeyError(f"There is no team {team!r}. The teams are {list(self)}.")
        return self._models[team] if team in self._models else self.fixed[team]

    def __iter__(self) -> Iterator[Team]:
        return iter([*self._models, *self.fixed])

    def __len__(self) -> int:
        return len(self._models) + len(self.fixed)

    def __repr__(self) -> str:
        return f"<Teams: {list(self._models)} trained on {self.num_timesteps:,} decisions>"

    def predict(
        self, observation: Due, state: Any = None, episode_start: Any = None, **options: Any
    ) -> tuple[np.ndarray, Any]:
        """The actions for an `AgentVecEnv` of all the teams, as SB3's `EvalCallback` asks for."""
        if self.fixed or not isinstance(observation, Due):
            raise TypeError(
                "Ask one team's model, teams[name].predict(observation), or score them all with "
                "marl_nb.evaluate(make_env, teams)."
            )
        actions: dict[int, Any] = {}
        for side in self.sides:
            due = Due.of(observation.step.only(side.plays), side.model.rows)
            chosen, _ = side.model.predict(due, **options)
            actions.update(zip(due.step.due.number, chosen, strict=True))
        return np.array([actions[number] for number in observation.step.due.number]), state

    def _figures(self) -> Iterator[tuple[str, Any]]:
        for team, model in self._models.items():
            for name, value in model.figures().items():
                yield f"{team}/{name.partition('/')[2]}", value

    def save(self, path: Any) -> None:
        """Write the models, the fixed policies and `team_of` as one zip."""
        models, others = {}, {}
        for n, policy in enumerate(self.values()):
            if isinstance(policy, SharedPPO):
                models[f"team{n}"] = policy
            else:
                others[f"team{n}"] = portable(policy)
        self._write(path, models, others | {"teams": list(self)}, trained=len(self._models))

    @classmethod
    def load(
        cls,
        path: Any,
        make_env: EnvFactory | None = None,
        team_of: TeamOf | None = None,
        copies: int | None = None,
        *,
        fixed: Mapping[Team, Any] | None = None,
        workers: int = 0,
    ) -> Self:
        """Open what `save` wrote. To train on, pass `make_env`. `fixed` replaces policies."""
        self, stored = cls._read(path, team_of)
        self.fixed = dict(fixed or {})
        models: dict[Team, SharedPPO] = {}
        for n, team in enumerate(stored.object("teams", "list of teams")):
            if team not in self.fixed:
                is_model = f"team{n}.zip" in stored.parts
                policy = (
                    stored.model(f"team{n}") if is_model else stored.object(f"team{n}", "fixed")
                )
                (models if n < stored.facts["trained"] else self.fixed)[team] = policy
        self._seat(models)
        if make_env:
            options = {"copies": copies or self.num_envs, "max_steps": self._max_steps}
            teams = self._start(make_env, workers=workers, **options)
            if set(teams) != set(models):
                raise ValueError(f"The file has models for {list(models)}, not for {list(teams)}.")
            for team, spaces in teams.items():
                check_spaces(models[team], team, spaces)
        return self


@dataclass
class _Cast:
    """Makes the actor for the fixed teams, in each episode of each copy."""

    policies: Mapping[Team, Any]
    team_of: TeamOf
    shared: bool
    _own: dict[int, Mapping[Team, Any]] = field(default_factory=dict)

    def __call__(self, env: ParallelEnv, seed: int | None) -> Actor:
        if id(env) not in self._own:  # a policy with a memory needs one for each copy
            self._own[id(env)] = {
                team: copy.deepcopy(policy) if self.shared and _remembers(policy) else policy
                for team, policy in self.policies.items()
            }
        return team_actor(self._own[id(env)], self.team_of, env, seed)


def _remembers(policy: Any) -> bool:
    return callable(policy) and hasattr(policy, "reset")
