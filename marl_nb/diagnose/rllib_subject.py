"""What RLlib asks of a `MultiAgentEnv`, beyond the rules that every environment follows."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_nb.core.kinds import is_rllib_env
from marl_nb.core.lifecycle import STEP_RETURNS, Agent, Moment
from marl_nb.core.rllib_view import ParallelView
from marl_nb.diagnose.findings import Findings, brief, described
from marl_nb.diagnose.subject import Parts, Subject, Unreadable


def holds_rllib_env(env: Any) -> bool:
    """Whether `env` is a `MultiAgentEnv`, bare or in Gymnasium wrappers, and no `ParallelEnv`."""
    if isinstance(env, ParallelEnv):
        return False
    return isinstance(env, gymnasium.Env) and is_rllib_env(env.unwrapped)


class RllibSubject(Subject):
    """A `MultiAgentEnv` without its mistakes of form, seen as our trainers see it."""

    is_rllib = True
    fussy = "error"

    def __init__(self, env: Any, findings: Findings) -> None:
        self.core = env.unwrapped
        super().__init__(env, _playable(env, findings), findings)
        self._view = ParallelView(self.core)
        self._view.env = self._relay = _Relay()
        self._all: dict[str, dict[Agent, bool]] = {}

    @cached_property
    def _declarer(self) -> Any:
        return self.env

    @property
    def _living(self) -> set[Agent]:
        return set(self.moment.living if self.moment else ())

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        self._steps = 0
        self._died: list[Agent] = []
        self._relay.result = super().reset(seed, options)
        return self._viewed(self._view.reset())

    def step(self, actions: Mapping[Agent, Any]) -> tuple[Any, ...]:
        self._steps += 1
        parts = dict(zip(STEP_RETURNS, super().step(actions), strict=True))
        self._check_time_limit(parts)
        self._relay.result = tuple(part | self._all.get(name, {}) for name, part in parts.items())
        return self._viewed(self._view.step(actions))

    def remember(self, moment: Moment) -> None:
        lived = self.moment.living if self.moment else ()
        super().remember(moment)
        if lived and moment.ended.keys() >= set(lived) and not moment.over:
            expected = "__all__ to be true when the last living agent finishes"
            self.findings.add("all-never-true", None, expected, "False")
            if not moment.acting:
                raise Unreadable

    def _check_time_limit(self, parts: Parts) -> None:
        """If every agent has a flag of its own and one ever died, RLlib terminates them all."""
        died = [agent for agent, flag in parts["terminations"].items() if flag]
        self._died = self._died or died
        at_limit = self._all["truncations"]["__all__"] and not self._all["terminations"]["__all__"]
        survivors = self._living.difference(died) if at_limit and self._died else ()
        if survivors and all(map(parts["truncations"].get, survivors)):
            expected = "only truncateds['__all__'] at the time limit"
            got = f"a flag for every agent too, in an episode in which {self._died[0]!r} died"
            agent = next(agent for agent in parts["truncations"] if agent in survivors)
            self.findings.add("cut-off-read-as-death", agent, expected, got)

    def _viewed(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        self.agents = self._view.agents
        self.episode_over = self._view.episode_over
        return result

    def _read_roster(self) -> None:
        # RLlib itself needs no possible_agents, if the spaces name everyone.
        self.possible_agents = list(self.core.possible_agents or ())
        self._roster = set(self.possible_agents)

    def _is_known(self, key: Agent) -> bool:
        return key in self._roster or not self._roster

    def _ask_for_space(self, method: str, agent: Agent) -> Any:
        by_agent, single = getattr(self.core, method + "s"), getattr(self.core, method)
        expected = f"{method}s[{agent!r}]"
        if by_agent is None and single is not None and not _names(single, agent):
            self.findings.add("space-keys", agent, expected, f"only {method}, {described(single)}")
            return single[agent] if isinstance(single, Mapping) and agent in single else single
        try:
            space = getattr(self.core, f"get_{method}")(agent)
        except (LookupError, TypeError):
            keyed = isinstance(by_agent, Mapping)
            got = f"the keys {brief(list(by_agent))}" if keyed else described(by_agent)
            self.findings.add("space-keys", agent, expected, got)
            return None
        if space is None:
            self.findings.add("space-keys", agent, expected, "no spaces at all")
            return None
        return self._as_space(space, expected, agent)

    def _read_special_keys(self, parts: Parts) -> None:
        if self._steps <= 1:
            self._pre_check(parts)
        if "terminations" in self.given and "__all__" not in parts["terminations"]:
            got = f"the keys {brief(list(parts['terminations']))}"
            self.findings.add("all-missing", None, "'__all__' in terminateds", got)
            ends = {a for n in STEP_RETURNS[2:4] for a, flag in parts[n].items() if flag is True}
            no_one_left = self._living <= ends and not parts["truncations"].get("__all__")
            parts["terminations"]["__all__"] = no_one_left
        for name in ("terminations", "truncations"):
            flag = parts[name].pop("__all__", False)
            if not isinstance(flag, (bool, np.bool_)):
                flag = self._flag(flag, None, f"True or False in {name}['__all__']")
            self._all[name] = {"__all__": flag}
        parts["rewards"].pop("__all__", None)
        if not isinstance(common := parts["infos"].pop("__common__", {}), Mapping):
            self.findings.add("info-type", None, "a dict under '__common__'", described(common))
        self._drop_finished(parts)

    def _pre_check(self, parts: Parts) -> None:
        """RLlib compares the keys of one reset and one step with `env.agents`."""
        allowed = {*self.core.agents, "__all__"}
        for name, part in parts.items():
            for key in part.keys() - allowed:
                if name == "infos" and (key == "__common__" or not self._steps):
                    continue
                if name == "infos" or self._is_known(key):  # other unknown ids have their own rule
                    expected = f"one of env.agents, {brief(self.core.agents)}"
                    self.findings.add("not-in-agents", key, expected, f"{brief(key)} in {name}")

    def _drop_finished(self, parts: Parts) -> None:
        for name in ("observations", "rewards", "infos"):
            for agent in [agent for agent in parts[name] if agent in self.ended]:
                if (value := parts[name].pop(agent)) is not None:
                    expected, got = "nothing more for it", f"{brief(value)} in {name}"
                    self.findings.add("data-for-finished-agent", agent, expected, got)

    def _read_agents(self) -> None:
        self.agents = []  # whoever has an observation acts, and the view works that out


class _Relay:
    """Stands where the view expects the environment, and gives it the mended result."""

    result: tuple[Any, ...]

    def reset(self, **arguments: Any) -> tuple[Any, ...]:
        return self.result

    def step(self, actions: Any) -> tuple[Any, ...]:
        return self.result


def _names(space: Any, agent: Agent) -> bool:
    """The older way to declare spaces: one `Dict` space with a field for each agent."""
    return isinstance(space, spaces.Dict) and agent in space.spaces


def _playable(env: Any, findings: Findings) -> Any:
    """`env`, or what it wraps if its wrappers cannot pass dicts on."""
    playable, layer = env, env
    while isinstance(layer, gymnasium.Wrapper):
        stock = type(layer).__module__.startswith("gymnasium.wrappers")
        harms = stock and not isinstance(layer, gymnasium.wrappers.OrderEnforcing)
        expected, got = "the MultiAgentEnv itself", f"{type(layer).__name__} around it"
        findings.add(
            "gymnasium-wrapper", None, expected, got, severity=None if harms else "warning"
        )
        layer = layer.env
        playable = layer if harms else playable
    return playable
