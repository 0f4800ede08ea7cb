"""The environment under examination, and the rules about the form of what it returns.

`Lifecycle` stops at the first thing that it cannot read. So a `Subject` stands between the two:
it notes each mistake of form and hands on a mended result, and one run finds many mistakes.
"""

import inspect
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_nb.core.kinds import layers
from marl_nb.core.lifecycle import RESET_RETURNS, STEP_RETURNS, Agent, Moment
from marl_nb.diagnose.catalogue import Severity
from marl_nb.diagnose.findings import Findings, brief, described
from marl_nb.diagnose.values import one_number

Parts = dict[str, dict[Agent, Any]]
"""What `reset` or `step` returned, under the names of `STEP_RETURNS`."""

NO_OBSERVATION = "no observation"
"""Stands in for a missing one, so that `Lifecycle` can still say whether the agent acts."""


class Unreadable(Exception):
    """A mistake has been noted, and the episode cannot go on."""


class _Actions(dict[Agent, Any]):
    """Marks the KeyError that comes of reading an action that was not sent."""

    def __missing__(self, agent: Agent) -> Any:
        error = KeyError(agent)
        error.sent = list(self)  # type: ignore[attr-defined]
        raise error


class Subject(ParallelEnv):
    """A PettingZoo environment, as it would be without its mistakes of form."""

    is_rllib = False
    fussy: Severity = "warning"
    """The severity of what our trainers accept and RLlib refuses."""

    def __init__(self, env: Any, findings: Findings) -> None:
        self.env, self.findings = env, findings
        self.agents: list[Agent] = []
        self.episode_over: Any = None
        self.finished: set[Agent] = set()
        """Agents whose life has ended, and who have not acted since."""
        self.sent: Mapping[Agent, Any] = {}
        self._given: dict[str, set[Agent]] = {}
        self._spaces: dict[tuple[str, Agent], Any] = {}
        self._shared_list: list[Agent] | None = None
        self.takes = self._reset_arguments()
        self._read_roster()

    def observation_space(self, agent: Agent) -> Any:
        """The agent's space, or None if it has no usable one."""
        return self._space("observation_space", agent)

    def action_space(self, agent: Agent) -> Any:
        if (space := self._space("action_space", agent)) is None:
            raise Unreadable
        return space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        if self._shared_list is not None:  # undo the damage, so that it hides nothing else
            self._shared_list[:] = self.possible_agents
        self.finished, self.agents, self.sent = set(), [], {}
        arguments = {"seed": seed, "options": options}
        result = self.env.reset(**{name: arguments[name] for name in self.takes})
        self._check_lists_are_two()
        return self._mend(result, "reset", RESET_RETURNS)

    def step(self, actions: Mapping[Agent, Any]) -> tuple[Any, ...]:
        self.sent = actions
        result = self.env.step(_Actions(actions))
        if self._shared_list is not None and self._shared_list != self.possible_agents:
            expected = f"possible_agents to stay {brief(self.possible_agents)}"
            got = brief(self._shared_list)
            self.findings.add("shared-agents-list", None, expected, got, severity="error")
        return self._mend(result, "step", STEP_RETURNS)

    def remember(self, moment: Moment) -> None:
        """Learn from `Lifecycle` what the last result meant."""
        self.finished.difference_update(moment.acting)
        self.finished.update(moment.ended)

    def lacks(self, name: str, agent: Agent) -> bool:
        """Whether the last result's dict `name` had no entry for `agent`, for no noted reason."""
        return name in self._given and agent not in self._given[name]

    def spaces_seen(self, method: str) -> list[Any]:
        """Each agent's "observation_space" or "action_space", as far as they were asked for."""
        return [space for (kind, _), space in self._spaces.items() if kind == method]

    def _reset_arguments(self) -> list[str]:
        signature = inspect.signature(self.env.reset)
        open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        takes = [n for n in ("seed", "options") if open_ended or n in signature.parameters]
        if len(takes) < 2:
            severity = self.fussy if "seed" in takes else "error"
            expected, got = "reset(seed=None, options=None)", f"reset{signature}"
            self.findings.add("reset-arguments", None, expected, got, severity=severity)
        return takes

    def _read_roster(self) -> None:
        roster = getattr(self.env, "possible_agents", None)
        self.possible_agents = [] if roster is None else list(roster)
        self._roster = set(self.possible_agents)
        if not self._roster:
            got = "no such attribute" if roster is None else "an empty one"
            self.findings.add("no-possible-agents", None, "a list before the first reset", got)

    def _check_lists_are_two(self) -> None:
        for layer in layers(self.env):
            agents = getattr(layer, "agents", None)
            if agents is getattr(layer, "possible_agents", None) and isinstance(agents, list):
                self._shared_list = agents
                self.possible_agents = list(agents)
                expected, got = "two lists", "one list under both names"
                self.findings.add("shared-agents-list", None, expected, got)
                return

    def _space(self, method: str, agent: Agent) -> Any:
        if (method, agent) not in self._spaces:
            try:
                space = self._ask_for_space(method, agent)
            except LookupError:
                if self._is_known(agent):
                    raise
                space = None  # the id is the mistake, and has been noted
            self._spaces[method, agent] = space
        return self._spaces[method, agent]

    def _ask_for_space(self, method: str, agent: Agent) -> Any:
        ask, call = getattr(self.env, method), f"{method}({agent!r})"
        if not callable(ask):
            got = f"an attribute that holds a {type(ask).__name__}"
            self.findings.add("space-not-method", agent, f"a method {method}(agent)", got)
            space = ask[agent] if isinstance(ask, Mapping) and agent in ask else ask
        elif getattr(ask, "__func__", None) is getattr(ParallelEnv, method):
            stored = getattr(self.env, method + "s", None)
            expected = f"a method {method}(agent)"
            if stored is None:
                self.findings.add("space-not-method", agent, expected, "none")
                return None
            got = f"only the dict {method}s"
            self.findings.add("space-not-method", agent, expected, got, severity="warning")
            space = stored[agent]
        else:
            space = ask(agent)
            if isinstance(space, spaces.Space) and ask(agent) is not space:
                expected = f"{call} to return the same object each time"
                self.findings.add("space-rebuilt", agent, expected, "a new one")
        return self._as_space(space, call, agent)

    def _as_space(self, space: Any, call: str, agent: Agent) -> Any:
        if isinstance(space, spaces.Space):
            return space
        got = f"a {type(space).__module__}.{type(space).__name__}".replace("builtins.", "plain ")
        self.findings.add("space-type", agent, f"{call} to be a gymnasium space", got)
        if isinstance(space, Mapping) and all(isinstance(s, spaces.Space) for s in space.values()):
            return space[agent] if agent in space else spaces.Dict(dict(space))
        return None

    def _mend(self, result: Any, call: str, names: tuple[str, ...]) -> tuple[Any, ...]:
        parts = self._as_dicts(result, call, names)
        self._read_special_keys(parts)
        self._drop_unknown_ids(parts)
        self._mend_values(parts)
        self._read_agents(parts)
        for agent in self.agents:
            if agent not in self.finished:
                parts["observations"].setdefault(agent, NO_OBSERVATION)
        for agent in self.sent:
            parts["rewards"].setdefault(agent, 0.0)
        return tuple(parts[name] for name in names)

    def _as_dicts(self, result: Any, call: str, names: tuple[str, ...]) -> Parts:
        code = f"{call}-returns"
        many = isinstance(result, (tuple, list))
        if many and len(result) == len(names):
            given = dict(zip(names, result, strict=True))
        else:
            got = f"{len(result)} values" if many else f"one {type(result).__name__}"
            got = "None" if result is None else got
            self.findings.add(code, None, f"({', '.join(names)})", got)
            if call == "reset" and result is not None and not isinstance(result, tuple):
                given = {"observations": result}
            elif call == "step" and many and len(result) == 4:  # the old Gym interface
                given = dict(zip((*names[:3], "infos"), result, strict=True))
            else:
                raise Unreadable

        parts: Parts = {name: {} for name in STEP_RETURNS}
        self._given = {}
        for name, part in given.items():
            if isinstance(part, Mapping):
                keep_none = name != "observations"  # there, it means no observation
                parts[name] = {k: v for k, v in part.items() if keep_none or v is not None}
                self._given[name] = set(parts[name])
                continue
            self.findings.add(code, None, f"{name} as a dict keyed by agent", described(part))
            order = list(self.sent or getattr(self.env, "agents", self.possible_agents))
            if name == "infos":
                continue
            if isinstance(part, (int, float, np.generic)) and name != "observations":
                parts[name] = dict.fromkeys(order, part)
            elif isinstance(part, (list, tuple, np.ndarray)) and len(part) == len(order):
                parts[name] = dict(zip(order, part, strict=True))
            else:
                raise Unreadable
        return parts

    def _read_special_keys(self, parts: Parts) -> None:
        for name, part in parts.items():
            if "__all__" in part and "__all__" not in self._roster:
                self.findings.add("all-key", None, f"only agents' ids in {name}", "'__all__'")
                if one_number(part.pop("__all__")) == 1 and name in STEP_RETURNS[2:4]:
                    part.update(dict.fromkeys(self.sent, True))
                    self._given.pop("observations", None)
                    self._given.pop("rewards", None)
                if not part:  # it was meant to speak for everyone
                    self._given.pop(name, None)

    def _is_known(self, key: Agent) -> bool:
        # possible_agents is read again, because some environments add to it as they go.
        return key in self._roster or not self._roster or key in self.env.possible_agents

    def _drop_unknown_ids(self, parts: Parts) -> None:
        listed = self._listed_by_env()
        for agent in listed:
            if not self._is_known(agent):
                self._note_unknown(agent, "env.agents")
        for name in STEP_RETURNS[:4]:  # infos may hold anything
            for key in [key for key in parts[name] if not self._is_known(key)]:
                if key in listed or key in self.sent:
                    continue
                del parts[name][key]
                if key == "common" and not self.is_rllib:  # PettingZoo's word for shared data
                    continue
                misspelt = any(agent not in parts[name] for agent in self.sent or listed)
                if misspelt:
                    self._given.pop(name, None)
                harmless = name == "observations" and not misspelt
                self._note_unknown(key, name, self.fussy if harmless else "error")

    def _note_unknown(self, key: Agent, place: str, severity: Severity = "error") -> None:
        expected, got = f"one of {brief(self.possible_agents)}", f"{brief(key)} in {place}"
        self.findings.add("unknown-agent", key, expected, got, severity=severity)

    def _mend_values(self, parts: Parts) -> None:
        rewards, infos = parts["rewards"], parts["infos"]
        for agent, reward in rewards.items():
            if type(reward) is not float or not isfinite(reward):
                rewards[agent] = self._reward(reward, agent)
        for name in ("terminations", "truncations"):
            for agent, flag in parts[name].items():
                if not isinstance(flag, (bool, np.bool_)):
                    parts[name][agent] = self._flag(flag, agent, f"True or False in {name}")
        for agent, info in infos.items():
            if not isinstance(info, Mapping):
                if agent in self._roster or agent in parts["observations"]:
                    self.findings.add("info-type", agent, "a dict", described(info))
                infos[agent] = {}
            elif not isinstance(active := info.get("active", True), (bool, np.bool_)):
                expected = 'True or False in info["active"]'
                infos[agent] = {**info, "active": self._flag(active, agent, expected)}

    def _reward(self, reward: Any, agent: Agent) -> float:
        number = one_number(reward)
        if not isfinite(number):
            got = brief(reward) if isinstance(reward, (float, np.floating)) else described(reward)
            self.findings.add("reward-value", agent, "one finite number", got)
            return 0.0
        scalar = np.isscalar(reward) or (isinstance(reward, np.ndarray) and reward.shape == ())
        if isinstance(reward, bool) or not scalar:
            got = described(reward)
            self.findings.add("reward-type", agent, "a float", got, severity=self.fussy)
        return number

    def _flag(self, flag: Any, agent: Agent | None, expected: str) -> bool:
        number = 0 if flag is None else one_number(flag)
        severity = self.fussy if number in (0, 1) else "error"
        self.findings.add("flag-type", agent, expected, described(flag), severity=severity)
        return number == 1 or (isinstance(flag, str) and flag.lower() == "true")

    def _listed_by_env(self) -> dict[Agent, None]:
        agents = getattr(self.env, "agents", None)
        readable = isinstance(agents, Iterable) and not isinstance(agents, str)
        return dict.fromkeys(agents) if readable else {}  # type: ignore[arg-type]

    def _read_agents(self, parts: Parts) -> None:
        """Set `agents` and `episode_over`, as `Lifecycle` should see them."""
        self.episode_over = getattr(self.env, "episode_over", None)
        self.agents = list(self._listed_by_env())
        agents = getattr(self.env, "agents", None)
        if not isinstance(agents, Iterable) or isinstance(agents, str):
            got = "no such attribute" if agents is None else described(agents)
            self.findings.add("agents-list", None, "a list", got)
            raise Unreadable
        if len(list(agents)) != len(self.agents):
            self.findings.add("agents-list", None, "each id once", brief(agents))
