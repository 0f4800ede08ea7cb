"""One model in every seat, against itself and a pool of its past selves, rated by Elo."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch

from marl_nb.core.kinds import EnvFactory
from marl_nb.core.lifecycle import Agent
from marl_nb.play.policies import Team, TeamOf
from marl_nb.play.records import Decisions, Step
from marl_nb.sb3.ppo import SharedPPO
from marl_nb.sb3.sides import Side, Sides, check_spaces, exploring
from marl_nb.sb3.vec_env import Due, as_list

DEFAULTS = {"n_epochs": 8, "gae_lambda": 0.6}
"""Where games want other settings than `SharedPPO`'s."""

NETWORK = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
ROLLOUT = 1250
"""Without `n_steps`, an update waits for this many decisions: a game may bring only one reward."""

RIVAL_STEPS = 16
"""For about so long, all new games are against one past self. That saves forward passes."""

FIRST_RATING, K = 1000.0, 8.0
"""The untrained model's rating, which is the scale's anchor, and the most that a game can move."""


@dataclass
class Game:
    """One episode. A past self, if there is one, plays every team but `seat`."""

    seat: Team = None
    name: int = 0
    opponent: SharedPPO | None = None
    returns: dict[Team, float] = field(default_factory=lambda: defaultdict(float))


class SelfPlay(Sides):
    """Trains one `SharedPPO`, `model`, for every team that `team_of(agent)` names.

    In the share `against_pool` of the episodes it takes one team's seat against a past self, whose
    decisions it never learns from. After each `snapshot_every` decisions it joins the `pool`, which
    keeps `pool_size` of them, spread over the whole run. Further keywords go to `SharedPPO`.
    """

    model: SharedPPO
    rating: float
    pool_size: int
    snapshot_every: int
    against_pool: float
    _ratings: dict[int, float]
    _rival: int

    def __init__(
        self,
        policy: Any,
        make_env: EnvFactory,
        team_of: TeamOf,
        copies: int = 8,
        *,
        pool_size: int = 10,
        snapshot_every: int = 2_000,
        against_pool: float = 0.8,
        seed: int | None = None,
        max_steps: int | None = None,
        workers: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(team_of, seed)
        if not isinstance(pool_size, Integral) or not 2 <= pool_size <= 1000:
            raise ValueError(f"pool_size must be a whole number from 2 to 1000, not {pool_size!r}.")
        if not 0 <= against_pool <= 1:
            raise ValueError(f"against_pool must be from 0 to 1, not {against_pool!r}.")
        if not isinstance(snapshot_every, Real) or not snapshot_every >= 1:
            raise ValueError(f"snapshot_every must be at least 1, not {snapshot_every!r}.")
        self.pool_size, self.snapshot_every = pool_size, snapshot_every
        self.against_pool = against_pool
        teams = self._collect_from(make_env, copies=copies, max_steps=max_steps, workers=workers)
        own = next(iter(teams.values()))
        settings = DEFAULTS | exploring(own, 0.07) | settings
        self._least_rollout = 0 if "n_steps" in settings else ROLLOUT
        if isinstance(policy, str):
            settings["policy_kwargs"] = NETWORK | (settings.get("policy_kwargs") or {})
        self.model = SharedPPO.for_spaces(
            policy, own.observation, own.action, seed=seed, **settings
        )
        self.pool: dict[int, SharedPPO] = {0: self.model.snapshot()}
        """Past selves, by the number of decisions that they were trained on."""
        self.rating = FIRST_RATING
        """The Elo rating of `model`."""
        self._ratings = {0: FIRST_RATING}
        self._seat(teams)

    def _seat(self, teams: dict) -> None:
        if len(teams) < 2:
            raise ValueError(f"Self-play needs two teams or more, but team_of gives {list(teams)}.")
        for team, spaces in teams.items():
            check_spaces(self.model, team, spaces)
        self._teams = list(teams)
        self._games: dict[tuple[int, int], Game] = {}
        seats = [[team] for team in teams] if self.model.team_critic else [self._teams]
        self.sides = [Side(self.model, partial(self._plays, own)) for own in seats]

    @property
    def models(self) -> list[SharedPPO]:
        return [self.model]

    @property
    def ratings(self) -> dict[int, float]:
        """The Elo rating of each past self and, last, of `model`, by decisions trained on."""
        return self._ratings | {self.model.num_timesteps: self.rating}

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        """`model.predict`."""
        return self.model.predict(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<SelfPlay: rated {self.rating:.0f}, with {len(self.pool)} past selves>"

    def _plays(self, teams: list[Team], copy: int, episode: int, agent: Agent) -> bool:
        game, team = self._games[copy, episode], self._team_of(agent)
        return team in teams and (game.opponent is None or game.seat == team)

    def _restart(self, seed: int | None) -> None:
        self._games, self._rival = {}, -1
        super()._restart(seed)

    def _before_sides_see(self, step: Step) -> None:
        if self._rival not in self.pool or np.random.random() < 1 / RIVAL_STEPS:
            self._rival = list(self.pool)[np.random.randint(len(self.pool))]
        for tick in step.ticks:
            if tick.time == 0:
                self._games.pop((tick.copy, tick.episode - 2), None)
                self._games[tick.copy, tick.episode] = self._draw_game()
            game = self._games[tick.copy, tick.episode]
            for agent, reward in tick.paid.items():
                game.returns[self._team_of(agent)] += reward
            if tick.over and game.name in self.pool and game.opponent:
                self._rate(game)

    def _draw_game(self) -> Game:
        if np.random.random() >= self.against_pool:
            return Game()
        seat = self._teams[np.random.randint(len(self._teams))]
        return Game(seat, self._rival, self.pool[self._rival])

    def _rate(self, game: Game) -> None:
        """Elo's rule: move by the score less the score that the two ratings led one to expect."""
        leads = [game.returns[game.seat] - game.returns[t] for t in self._teams if t != game.seat]
        score = (1 + float(np.mean(np.sign(leads)))) / 2
        expected = 1 / (1 + 10 ** ((self._ratings[game.name] - self.rating) / 400))
        self.rating += K * (score - expected)
        if game.name:
            self._ratings[game.name] -= K * (score - expected)

    def _others_act(self, step: Step) -> dict[int, Any]:
        due = step.due
        actions: dict[int, Any] = {}
        rows: dict[SharedPPO, list[int]] = {}
        for row, key in enumerate(zip(due.copy, due.episode, strict=True)):
            game = self._games[key]
            if game.opponent and self._team_of(due.agent[row]) != game.seat:
                rows.setdefault(game.opponent, []).append(row)
        for opponent, own in rows.items():
            theirs = Decisions._make([column[row] for row in own] for column in due)
            chosen, _ = opponent.predict(Due.of(step._replace(due=theirs), opponent.rows))
            actions.update(zip(theirs.number, as_list(chosen, opponent.action_space), strict=True))
        return actions

    def _after_update(self) -> None:
        trained = self.model.num_timesteps
        if trained - max(self.pool) < self.snapshot_every:
            return
        pool = self.pool | {trained: self.model.snapshot()}
        if len(names := list(pool)) > self.pool_size:  # drop the one that leaves the smallest gap
            del pool[names[1 + int(np.argmin(np.subtract(names[2:], names[:-2])))]]
        vars(self).update(pool=pool, _ratings={name: self.ratings[name] for name in pool})

    def _figures(self) -> Iterator[tuple[str, Any]]:
        yield from self.model.figures().items()
        yield "self_play/rating", self.rating

    def save(self, path: Any) -> None:
        """Write the model, the pool, the ratings and `team_of` as one zip."""
        models = {"model": self.model} | {f"pool{name}": past for name, past in self.pool.items()}
        kept = {name: getattr(self, name) for name in SETTINGS}
        self._write(path, models, {}, ratings=list(self._ratings.items()), **kept)

    @classmethod
    def load(
        cls,
        path: Any,
        make_env: EnvFactory | None = None,
        team_of: TeamOf | None = None,
        copies: int | None = None,
        *,
        workers: int = 0,
    ) -> Self:
        """Open what `save` wrote. To train on, pass `make_env`."""
        self, stored = cls._read(path, team_of)
        vars(self).update({name: stored.facts[name] for name in SETTINGS})
        self.model, self._ratings = stored.model("model"), dict(stored.facts["ratings"])
        self.pool = {name: stored.model(f"pool{name}") for name in self._ratings}
        if make_env:
            options = {"copies": copies or self.num_envs, "max_steps": self._max_steps}
            self._seat(self._collect_from(make_env, workers=workers, **options))
        return self


SETTINGS = ("pool_size", "snapshot_every", "against_pool", "rating", "_least_rollout")
