"""What kind of thing was passed as an environment, and what to say if it is the wrong kind."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import (
    parallel_to_aec_wrapper,
    turn_based_aec_to_parallel_wrapper,
)
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from marl_nb.core.rllib_view import ParallelView
from marl_nb.core.turns import TurnView

EnvFactory = Callable[[], Any]


def from_package(thing: Any, package: str) -> bool:
    """Whether `thing` inherits from a class of `package`, found out without importing it."""
    return any(base.__module__.partition(".")[0] == package for base in type(thing).__mro__)


def is_rllib_env(env: Any) -> bool:
    """Whether `env` is an RLlib `MultiAgentEnv`."""
    return from_package(env, "ray") and any(
        base.__name__ == "MultiAgentEnv" for base in type(env).__mro__
    )


def build(make_env: EnvFactory) -> Any:
    """Call `make_env`, or say what should have been passed."""
    if not callable(make_env):
        name = type(make_env).__name__
        raise TypeError(
            f"make_env must be a function or class that returns a fresh environment, but this is "
            f"an instance of {name}. Pass the class without parentheses, or lambda: {name}(...)."
        )
    return make_env()


def as_parallel(env: Any) -> ParallelEnv:
    """`env` as a PettingZoo parallel environment, or a TypeError that says what to pass."""
    name = type(env).__name__
    if type(env) is turn_based_aec_to_parallel_wrapper:
        return as_parallel(env.aec_env)
    inner = env.env if type(env) is OrderEnforcingWrapper else env
    if type(inner) is parallel_to_aec_wrapper:  # its turns are only a way of passing the actions
        return as_parallel(inner.env)
    if any(isinstance(layer, turn_based_aec_to_parallel_wrapper) for layer in layers(env)):
        raise ValueError(
            f"{name} wraps turn_based_aec_to_parallel, which lists every agent on every turn, "
            "although only one moves. Leave that wrapper out, and wrap the AEC environment itself."
        )
    if isinstance(env, ParallelEnv):
        return env
    if isinstance(env, AECEnv):
        return TurnView(env)
    if is_rllib_env(env):
        return ParallelView(env)
    if isinstance(env, gymnasium.vector.VectorEnv) or from_package(env, "stable_baselines3"):
        problem = "is a vector environment. Pass the parallel environment that it was made from"
    elif isinstance(env, gymnasium.Env):
        problem = (
            "is a Gymnasium environment, which has one agent. Pass a ParallelEnv, whose reset and "
            "step use dicts keyed by agent (lesson 01)"
        )
    elif inspect.isclass(env) or callable(env):
        name = getattr(env, "__name__", name)
        problem = f"makes environments. Call it, and pass the result: {name}()"
    elif env is None:
        name, problem = "None", "came instead. Does make_env end with a return statement?"
    else:
        problem = "is not one. Subclass pettingzoo.ParallelEnv (lesson 01)"
    end = "" if problem.endswith("?") else "."
    raise TypeError(f"Expected a PettingZoo ParallelEnv, but {name} {problem}{end}")


def layers(env: Any) -> Iterator[Any]:
    """`env`, then each environment that it wraps, outermost first."""
    while env is not None:
        yield env
        own = getattr(env, "__dict__", {})
        inner = (own.get("env"), own.get("aec_env"))
        env = next((e for e in inner if isinstance(e, (ParallelEnv, AECEnv))), None)


def death_hider(env: Any) -> str | None:
    """The name of the black death or `FixedRoster` wrapper among `env`'s layers, if any."""
    names = (base.__name__ for layer in layers(env) for base in type(layer).__mro__)
    hiders = ("blackdeath", "fixedroster")
    return next((name for name in names if name.lower().replace("_", "").startswith(hiders)), None)


def by_clock(discount: str, env: ParallelEnv | None = None) -> bool:
    """Whether each step costs one gamma, or each decision. A turn-based game has no clock."""
    if discount not in ("clock", "decision"):
        raise ValueError(f'discount must be "clock" or "decision", not {discount!r}.')
    turns = any(getattr(layer, "turn_based", False) for layer in layers(env))
    return discount == "clock" and not turns


def make_trainable(make_env: EnvFactory) -> ParallelEnv:
    """A fresh parallel environment for one of our trainers, which must be able to see deaths."""
    env = as_parallel(build(make_env))
    if wrapper := death_hider(env):
        raise ValueError(
            f"The environment is wrapped in {wrapper}, which hides deaths, so one life's return "
            "would run into the next. Take that wrapper off: this trainer handles agents that "
            "come and go by itself."
        )
    return env
