"""Several copies of a parallel environment, seen as one row for each agent that acts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from marl_nb.core.kinds import EnvFactory, layers, make_trainable
from marl_nb.core.lifecycle import Transition
from marl_nb.sb3.arrays import Arrays, is_flat_multi_discrete, network_space, stack_observations
from marl_nb.sb3.copies import Copy, SharedSpaces
from marl_nb.sb3.masks import stack_masks

MAX_COPIES = 4096

WHAT_TO_USE = (
    "AgentVecEnv has one row for each agent that acts, so its rows change hands from step to "
    "step. Train on it with marl_nb.sb3.SharedPPO, and with no wrapper but VecMonitor. For "
    "VecNormalize, pass SharedPPO normalize_observations=True and normalize_rewards=True. For "
    "VecFrameStack, wrap the environment in marl_nb.wrappers.History. For other SB3 algorithms "
    "and wrappers, use marl_nb.wrappers.FixedRoster with SuperSuit (lesson 04)."
)


@dataclass(eq=False, repr=False)
class Decisions(dict):
    """What `AgentVecEnv` gives as its observation: the decisions that are due, in all copies.

    `SharedPPO.predict` takes it whole. Code that assumes one lasting row per environment would
    silently mix agents up, so reading this as an array or a dict is refused. It is a dict only
    to get past SB3's type checks, as far as that refusal.
    """

    observations: Arrays
    masks: np.ndarray | None
    transitions: list[Transition]
    """For each row, the transition that begins with this decision."""
    closed: list[tuple[int, list[Transition]]] = field(default_factory=list)
    """For each copy, its episode's number and the transitions that the last step completed.
    Empty after a reset."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(WHAT_TO_USE)

    __array__ = __getitem__ = __iter__ = __deepcopy__ = items = keys = values = _refuse
    copy = _refuse

    def __repr__(self) -> str:
        return f"<Decisions of {[t.agent for t in self.transitions]}>"


class AgentVecEnv(VecEnv):
    """`copies` environments from `make_env`, stepped together in this process, for `SharedPPO`.

    `reset` and `step` give `Decisions`, and `step` takes one action for each of its rows.
    Rewards, dones and infos have one entry for each copy: its team's reward, whether its episode
    ended, and its agents' infos under "agents". So SB3's `evaluate_policy` and `EvalCallback`
    measure team return. With `max_steps`, episodes are cut off there.
    """

    def __init__(
        self, make_env: EnvFactory, copies: int = 1, *, max_steps: int | None = None
    ) -> None:
        if not isinstance(copies, Integral) or not 1 <= copies <= MAX_COPIES:
            raise ValueError(f"copies must be a whole number from 1 to {MAX_COPIES}: {copies!r}.")
        self.envs: list[ParallelEnv] = [make_trainable(make_env)]
        shared = SharedSpaces(self.envs[0])
        observation_space = network_space(shared.observation)
        _check_action_space(shared.action)
        self.envs += [make_trainable(make_env) for _ in range(copies - 1)]
        if len({id(list(layers(env))[-1]) for env in self.envs}) < copies:
            raise ValueError(
                "make_env returned the same environment twice. It must build a fresh one on each "
                "call: lambda: MyEnv(), not lambda: env."
            )
        self.copies: list[Copy] = [Copy(env, max_steps) for env in self.envs]
        for copy in self.copies:
            copy.spaces = shared
        self.decisions: Decisions | None = None
        """What `reset` or `step` last returned. None if they failed, or were never called."""
        self.infos: list[dict[str, Any]] = []
        """The infos of the last step, before any wrapper changed them."""
        super().__init__(copies, observation_space, shared.action)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """From the next `reset`, give every episode of every copy its own seed, drawn from this."""
        self._seeds = np.random.SeedSequence(seed).generate_state(self.num_envs).tolist()
        return self._seeds

    def reset(self) -> Decisions:
        """Start a new episode in every copy."""
        self.decisions = None
        for copy, seed, options in zip(self.copies, self._seeds, self._options, strict=True):
            if seed is not None:
                copy.seeds = np.random.default_rng(seed)
            copy.reset(options or None)
        self._reset_seeds()
        self._reset_options()
        self.decisions = self._due()
        return self.decisions

    def step_async(self, actions: np.ndarray) -> None:
        if self.decisions is None:
            raise RuntimeError("Call reset before step.")
        if len(actions) != len(self.decisions.transitions):
            raise ValueError(
                f"{len(self.decisions.transitions)} agents act now, but {len(actions)} actions "
                f"were given. {WHAT_TO_USE}"
            )
        space = self.action_space
        array = np.array(actions, space.dtype).reshape(-1, *(space.shape or ()))
        self._actions = array.tolist() if isinstance(space, spaces.Discrete) else array

    def step_wait(self) -> tuple[Decisions, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        self.decisions = None
        actions = iter(self._actions)
        closed, rewards, dones, infos = [], [], [], []
        for copy in self.copies:
            episode, acting = copy.episode, copy.books.moment.acting
            moment, info = copy.step(dict(zip(acting, actions, strict=False)))
            closed.append((episode, moment.closed))
            rewards.append(moment.team_reward)
            dones.append(moment.over)
            infos.append(info)
        self.decisions = self._due()
        self.decisions.closed, self.infos = closed, infos
        return self.decisions, np.array(rewards), np.array(dones), infos

    def _due(self) -> Decisions:
        due: list[Transition] = []
        masks: list[Any] = []
        for copy in self.copies:
            moment = copy.books.moment
            due += map(copy.books.open.__getitem__, moment.acting)
            masks += map(moment.mask, moment.acting)

        def whose(row: int) -> tuple[int, Any]:
            return due[row].step, due[row].agent

        return Decisions(
            stack_observations([t.observation for t in due], self.observation_space, whose),
            stack_masks(masks, self.action_space, whose),
            due,
        )

    def close(self) -> None:
        self.env_method("close")

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":  # SB3 asks for it, and many environments have none
            return [getattr(env, attr_name, None) for env in self._holders(attr_name, indices)]
        return [getattr(env, attr_name) for env in self._holders(attr_name, indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for env in self._holders(attr_name, indices):
            setattr(env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [
            wrapper_class is Monitor  # each episode's figures are in its last info, as with one
            or any(isinstance(layer, wrapper_class) for layer in layers(self.envs[index]))
            for index in self._get_indices(indices)
        ]

    def _holders(self, name: str, indices: VecEnvIndices) -> list[Any]:
        """For each copy, the outermost layer that has the attribute itself, else the innermost."""
        stacks = [list(layers(self.envs[index])) for index in self._get_indices(indices)]
        return [next((env for env in stack if name in dir(env)), stack[-1]) for stack in stacks]


def _check_action_space(space: spaces.Space[Any]) -> None:
    if not (
        isinstance(space, spaces.Discrete)
        or is_flat_multi_discrete(space)
        or (isinstance(space, spaces.MultiBinary) and isinstance(space.n, int))
        or (isinstance(space, spaces.Box) and space.is_bounded())
    ):
        raise ValueError(
            f"SB3's PPO cannot act in the space {space}. Use a Discrete, a Box with finite "
            "bounds, or a flat MultiDiscrete or MultiBinary."
        )
