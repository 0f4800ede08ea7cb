"""What `Teams` and `SelfPlay` share: one collector that feeds several sides, with SB3's habits."""

import io
import json
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Self

import cloudpickle
import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger, set_random_seed

from marl_nb.core.kinds import EnvFactory
from marl_nb.core.lifecycle import Agent
from marl_nb.play.collector import Collector
from marl_nb.play.policies import Team, TeamOf
from marl_nb.play.records import Scoreboard, Step
from marl_nb.play.shared_spaces import SharedSpaces, Spaces
from marl_nb.sb3 import storage
from marl_nb.sb3.callbacks import as_one
from marl_nb.sb3.ppo import SharedPPO, resumed
from marl_nb.sb3.vec_env import Due, as_list


@dataclass
class Side:
    """A model, and which decisions it makes and learns from: `plays(copy, episode, agent)`."""

    model: SharedPPO
    plays: Callable[[int, int, Agent], bool]
    scores: Scoreboard = field(default_factory=Scoreboard)
    due: Due | None = None


class Sides:
    """Trains the models of `sides` together. To a callback it looks like one SB3 model."""

    sides: list[Side]
    _least_rollout = 0
    """A rollout goes on beyond `n_steps` until it has this many decisions."""

    def __init__(self, team_of: TeamOf, seed: int | None) -> None:
        if not callable(team_of):
            raise TypeError(f"team_of must be a function from an agent to its team: {team_of!r}.")
        self.team_of, self.seed = team_of, seed
        self._team_of = lru_cache(4096)(team_of)
        self.num_timesteps = 0
        """The decisions that have been learnt from, on all sides."""
        self.ep_info_buffer: deque[dict[str, float]] = deque(maxlen=100)
        """The latest episodes. "r" is the return of all the sides that learn."""
        self.logger = Logger(None, [])
        self.collector: Collector | None = None
        self._step: Step | None = None

    def _collect_from(
        self, make_env: EnvFactory, exempt: Iterable[Team] = (), **options: Any
    ) -> dict[Team, Spaces]:
        """Start the collector, and give each team's spaces."""
        self.collector, self.num_envs = Collector(make_env, **options), options["copies"]
        self._max_steps = options["max_steps"]
        meet = partial(SharedSpaces, team_of=self.team_of, exempt=tuple(exempt))
        (shared,) = self.collector.visit(meet, [0])
        self.collector.configure(admit=shared.admit)
        self._seeded = False
        return shared.teams

    @property
    def models(self) -> list[SharedPPO]:
        """The models that learn."""
        return list({id(side.model): side.model for side in self.sides}.values())

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train on at least this many decisions in all. If interrupted, it can act and learn on."""
        name, first = type(self).__name__, self.models[0]
        if self.collector is None:
            raise ValueError(f"This has no environment. Load it with {name}.load(path, make_env).")
        for model in self.models:
            model.attach(self.collector)
            model._logger, model.n_envs = Logger(None, []), self.num_envs
            model.ep_info_buffer = model.ep_info_buffer or deque(maxlen=100)
        self.logger = configure_logger(
            first.verbose, first.tensorboard_log, tb_log_name or name, reset_num_timesteps
        )
        seed = resumed(self.seed, sum(model.num_timesteps for model in self.models))
        self.num_timesteps *= not reset_num_timesteps
        total_timesteps += self.num_timesteps
        with ExitStack() as stack:
            callback = stack.enter_context(as_one(callback, progress_bar))
            callback.init_callback(self)  # type: ignore[arg-type]
            for model in self.models:
                stack.enter_context(model.recovering())
            callback.on_training_start(locals(), globals())
            iteration = 0
            while self.num_timesteps < total_timesteps and self._roll_out(callback, seed):
                iteration += 1
                for model in self.models:
                    model.prepare(last=self.num_timesteps >= total_timesteps)
                callback.on_rollout_end()
                for model in self.models:
                    model._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                    model.train()
                self._after_update()
                if log_interval and iteration % log_interval == 0:
                    self._dump_logs()
            callback.on_training_end()
        return self

    def _roll_out(self, callback: BaseCallback, seed: int | None) -> bool:
        assert self.collector
        for model in self.models:
            model.rollout_buffer.reset()
        callback.on_rollout_start()
        if self._step is None or any(model._last_obs is not self for model in self.models):
            self._restart(seed)
        n_steps, enough = 0, self.num_timesteps + self._least_rollout
        while n_steps < self.sides[0].model.n_steps or self.num_timesteps < enough:
            assert self._step
            step, self._step = self._step, None  # if this one is broken off, the next starts anew
            chosen = self._others_act(step)
            for side in self.sides:
                assert side.due is not None
                numbers = side.due.step.due.number
                actions = as_list(side.model.decide(side.due, n_steps), side.model.action_space)
                chosen.update(zip(numbers, actions, strict=True))
                self.num_timesteps += len(numbers)
            step = self.collector.step([chosen.get(number) for number in step.due.number])
            self._observe(step)
            dones = np.array([tick.over for tick in step.ticks if tick.time])
            infos = [{"agents": tick.infos} for tick in step.ticks if tick.time]
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            n_steps += 1
        return True

    def _restart(self, seed: int | None) -> None:
        assert self.collector
        seeds: list[int | None] = [None] * self.num_envs
        if not self._seeded:
            seeds = np.random.SeedSequence(seed).generate_state(self.num_envs).tolist()
            if seed is not None:
                set_random_seed(seed)
        for model in self.models:
            model.rollout_buffer.clear()
            model._last_obs = self  # until it is interrupted, or trained elsewhere
        self._observe(self.collector.reset(seeds))
        self._seeded = True

    def _observe(self, step: Step) -> None:
        self._before_sides_see(step)
        totals: dict[int, dict[str, float]] = {}
        for index, side in enumerate(self.sides):
            own = step.only(side.plays)
            for tick in own.ticks:
                if (figures := side.scores.add(tick)) and figures["lives"]:
                    side.model.ep_info_buffer.append(figures)  # type: ignore[union-attr]
                    totals.setdefault(tick.copy, {"r": 0.0, "l": tick.time})["r"] += figures["r"]
            if side.model.team_critic:  # a model in two seats of one copy is two teams there
                seats = [t._replace(copy=t.copy + index * self.num_envs) for t in own.ticks]
                own = own._replace(ticks=seats)
            side.model.rollout_buffer.observe(own, side.model)
            side.due = Due.of(own, side.model.rows)
        self.ep_info_buffer.extend(totals.values())
        self._step = step

    def _before_sides_see(self, step: Step) -> None:
        """For a subclass: look at each step first."""

    def _others_act(self, step: Step) -> dict[int, Any]:
        """For a subclass: the actions, by decision number, of those who do not learn."""
        return {}

    def _after_update(self) -> None:
        """For a subclass."""

    def _figures(self) -> Iterator[tuple[str, Any]]:
        """For a subclass: what to log, by name."""
        raise NotImplementedError

    def _dump_logs(self) -> None:
        for name, value in self._figures():
            self.logger.record(name, value)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def get_env(self) -> Self:
        """What a callback takes for the training environment. It has `num_envs`."""
        return self

    def get_vec_normalize_env(self) -> None:
        """Callbacks ask for this. There is none."""

    def close(self) -> None:
        """Close the environments, and end their workers."""
        if self.collector:
            self.collector.close()

    def _write(
        self, path: Any, models: Mapping[str, SharedPPO], objects: Mapping[str, Any], **facts: Any
    ) -> None:
        """One zip, of SB3's zips, JSON, and a pickle for each of the user's `objects` that can."""
        facts |= {"seed": self.seed, "num_timesteps": self.num_timesteps}
        facts |= {"copies": self.num_envs, "max_steps": self._max_steps}
        with storage.writing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(f"{type(self).__name__}.json", json.dumps(facts, default=int))
            for name, model in models.items():
                model.save(inner := io.BytesIO())
                archive.writestr(f"{name}.zip", inner.getvalue())
            for name, thing in {"team_of": self.team_of, **objects}.items():
                with suppress(Exception):  # the models matter more, and load asks for the rest
                    archive.writestr(f"{name}.pkl", cloudpickle.dumps(thing))

    @classmethod
    def _read(cls, path: Any, team_of: TeamOf | None) -> tuple[Self, "Stored"]:
        """An instance with no sides yet, and what `_write` stored."""
        stored = Stored(path, cls.__name__)
        self = cls.__new__(cls)
        Sides.__init__(self, team_of or stored.object("team_of", "team_of"), stored.facts["seed"])
        self.num_timesteps = stored.facts["num_timesteps"]
        self.num_envs, self._max_steps = stored.facts["copies"], stored.facts["max_steps"]
        return self, stored


class Stored:
    """The parts of a zip that `Sides` wrote."""

    def __init__(self, path: Any, kind: str) -> None:
        file: Any = open_path(storage.source(path), "r", suffix="zip")
        with zipfile.ZipFile(file) as archive:
            self.parts = {name: archive.read(name) for name in archive.namelist()}
        if file is not path:
            file.close()
        if f"{kind}.json" not in self.parts:
            raise ValueError(f"{path} was not written by {kind}.save.")
        self.facts = json.loads(self.parts[f"{kind}.json"])

    def model(self, name: str) -> SharedPPO:
        return SharedPPO.load(io.BytesIO(self.parts[f"{name}.zip"]))

    def object(self, name: str, argument: str) -> Any:
        try:
            return cloudpickle.loads(self.parts[f"{name}.pkl"])
        except Exception as error:
            raise ValueError(
                f"The file's {argument} cannot be used here. Pass it to load."
            ) from error


def exploring(spaces: Spaces, ent_coef: float) -> dict[str, float]:
    """The setting that keeps a player trying its moves, for when its opponent changes.

    A Gaussian's entropy has no upper limit, so continuous actions get no such bonus.
    """
    return {} if isinstance(spaces.action, Box) else {"ent_coef": ent_coef}


def check_spaces(model: SharedPPO, team: Team, spaces: Spaces) -> None:
    """Refuse a team that the model was not made for."""
    if not model.fits(spaces.observation, spaces.action):
        raise ValueError(
            f"The team {team!r} sees {spaces.observation} and acts in {spaces.action}, but its "
            f"model is for {model.rows.seen} and {model.action_space}."
        )
