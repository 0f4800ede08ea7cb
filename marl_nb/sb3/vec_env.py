"""Several copies of a parallel environment, seen as one row for each agent that acts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from marl_nb.core.kinds import EnvFactory, layers
from marl_nb.core.spaces import check_sb3_spaces
from marl_nb.play.collector import Collector
from marl_nb.play.records import Scoreboard, Step
from marl_nb.play.shared_spaces import SharedSpaces
from marl_nb.sb3.arrays import Arrays, Rows

WHAT_TO_USE = (
    "AgentVecEnv has one row for each agent that acts, so its rows change hands from step to "
    "step. Train on it with marl_nb.sb3.SharedPPO, and with no wrapper but VecMonitor. For "
    "VecNormalize, pass SharedPPO normalize_observations=True. For "
    "VecFrameStack, wrap the environment in marl_nb.wrappers.History. For other SB3 algorithms "
    "and wrappers, use marl_nb.wrappers.FixedRoster with SuperSuit (lesson 04)."
)


@dataclass(eq=False, repr=False)
class Due(dict):
    """What `AgentVecEnv` gives as its observation: the decisions that are due, in all copies.

    `SharedPPO.predict` takes it whole. Code that assumes one lasting row per environment would
    silently mix agents up, so reading this as an array or a dict is refused. It is a dict only
    to get past SB3's type checks, as far as that refusal.
    """

    step: Step
    observations: Arrays
    masks: np.ndarray | None

    @classmethod
    def of(cls, step: Step, rows: Rows) -> "Due":
        """`step`'s decisions, as a network's rows."""
        due = step.due
        observations = rows.observations(due.observation, due.step, due.agent)
        return cls(step, observations, rows.masks(due.mask, due.step, due.agent))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(WHAT_TO_USE)

    __array__ = __getitem__ = __iter__ = __deepcopy__ = items = keys = values = _refuse
    copy = _refuse

    def __repr__(self) -> str:
        return f"<Decisions of {self.step.due.agent}>"


class AgentVecEnv(VecEnv):
    """`copies` environments from `make_env`, stepped together, for `SharedPPO`.

    `reset` and `step` give the decisions that are `Due`, and `step` takes an action for each.
    Rewards, dones and infos have one entry for each copy: its team's reward, whether its episode
    ended, and its agents' infos under "agents". So SB3's `evaluate_policy` and `EvalCallback`
    measure team return. With `max_steps`, episodes are cut off there. With `workers`, the
    copies are stepped in that many other processes.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        copies: int = 1,
        *,
        max_steps: int | None = None,
        workers: int = 0,
    ) -> None:
        self.collector = Collector(make_env, copies, workers, max_steps)
        (shared,) = self.collector.visit(SharedSpaces, [0])
        self.collector.configure(admit=shared.admit)
        _, observation_space, action_space = shared.teams[None]
        check_sb3_spaces(observation_space, action_space)
        self.rows = Rows(observation_space, action_space)
        self.due: Due | None = None
        """What `reset` or `step` last returned. None if they failed, or were never called."""
        self.episodes: list[dict[str, float]] = []
        """The figures of the episodes that the last step ended."""
        self._scores = Scoreboard()
        super().__init__(copies, self.rows.space, action_space)

    @property
    def envs(self) -> list[ParallelEnv]:
        """The environments in this process. Reach those in workers with `get_attr`."""
        return [env for group in self.collector.workers.local for env in group.envs.values()]

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """From the next `reset`, give every episode of every copy its own seed, drawn from this."""
        self._seeds = np.random.SeedSequence(seed).generate_state(self.num_envs).tolist()
        return self._seeds

    def reset(self) -> Due:
        """Start a new episode in every copy."""
        self.due = None
        step = self.collector.reset(self._seeds, self._options)
        self._reset_seeds()
        self._reset_options()
        return self._report(step)[0]

    def step_async(self, actions: np.ndarray) -> None:
        if self.due is None:
            raise RuntimeError("Call reset before step.")
        if len(actions) != (wanted := len(self.due.step.due.agent)):
            raise ValueError(
                f"{wanted} agents act now, but {len(actions)} actions were given. {WHAT_TO_USE}"
            )
        self._actions = as_list(actions, self.action_space)

    def step_wait(self) -> tuple[Due, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        self.due = None
        return self._report(self.collector.step(self._actions))

    def _report(self, step: Step) -> tuple[Due, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        rewards, dones, self.episodes = [], [], []
        infos: list[dict[str, Any]] = []
        for tick in step.ticks:
            figures = self._scores.add(tick)
            if tick.time:
                rewards.append(sum(tick.paid.values(), 0.0))
                dones.append(tick.over)
                infos.append({"agents": tick.infos})
            if figures:
                self.episodes.append(figures)
                infos[-1]["episode"] = figures
        self.due = Due.of(step, self.rows)
        return self.due, np.array(rewards), np.array(dones), infos

    def close(self) -> None:
        self.due = None
        self.collector.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        default = [None] * (attr_name == "render_mode")  # SB3 asks, and many environments have none
        return self._visit(attr_name, lambda env: getattr(env, attr_name, *default), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._visit(attr_name, lambda env: setattr(env, attr_name, value), indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        def call(env: Any) -> Any:
            return getattr(env, method_name)(*args, **kwargs)

        return self._visit(method_name, call, indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        copies = self._copies(indices)
        if wrapper_class is Monitor:  # each episode's figures are in its last info, as with one
            return [True] * len(copies)
        return self.collector.visit(
            lambda env: any(isinstance(layer, wrapper_class) for layer in layers(env)), copies
        )

    def _visit(self, name: str, use: Callable[[Any], Any], indices: VecEnvIndices) -> list[Any]:
        """Use each copy's outermost layer that has the attribute itself, else its innermost."""

        def visit(env: ParallelEnv) -> Any:
            stack = list(layers(env))
            return use(next((layer for layer in stack if name in dir(layer)), stack[-1]))

        return self.collector.visit(visit, self._copies(indices))

    def _copies(self, indices: VecEnvIndices) -> list[int]:
        return [range(self.num_envs)[index] for index in self._get_indices(indices)]


def as_list(actions: Any, space: spaces.Space[Any]) -> list[Any]:
    """A batch of actions as one value of `space` for each row."""
    array = np.array(actions, space.dtype).reshape(-1, *(space.shape or ()))
    return array.tolist() if isinstance(space, spaces.Discrete) else list(array)
