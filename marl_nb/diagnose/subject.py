"""The environment under examination, and the rules about the form of what it returns.

`Lifecycle` stops at the first thing that it cannot read. So a `Subject` stands between the two:
it notes each mistake of form and hands on a mended result, and one run finds many mistakes.
"""

import inspect
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from marl_nb.core.kinds import is_rllib_env, layers
from marl_nb.core.lifecycle import MEMORY, RESET_RETURNS, STEP_RETURNS, Agent, Moment
from marl_nb.diagnose.catalogue import Severity
from marl_nb.diagnose.findings import Findings, brief, described
from marl_nb.diagnose.values import one_number

Parts = dict[str, dict[Agent, Any]]
"""What `reset` or `step` returned, under the names of `STEP_RETURNS`."""

NO_OBSERVATION = "no observation"
"""Stands in for a missing one, so that `Lifecycle` can still say whether the agent acts."""

SPACES = ("observation_space", "action_space")
KINDS_OF_SPACES = 20
"""How many different spaces are judged for each trainer."""

_INHERITED = {getattr(base, method) for base in (ParallelEnv, AECEnv) for method in SPACES}
_NUMBERS, _FLAGS = {float, int, np.float32, np.float64}, {bool, np.bool_}


class Unreadable(Exception):
    """A mistake has been noted, and the episode cannot go on."""


class _Actions(dict[Agent, Any]):
    """Marks the KeyError that comes of reading an action that was not sent."""

    def __missing__(self, agent: Agent) -> Any:
        error = KeyError(agent)
        error.sent = list(self)  # type: ignore[attr-defined]
        raise error


class Subject(ParallelEnv):
    """A PettingZoo environment, as it would be without its mistakes of form.

    `made` is what `make_env` returned, and `env` is that as our trainers play it.
    """

    is_rllib = False
    turn_based = False
    fussy: Severity = "warning"
    """The severity of what our trainers accept and RLlib refuses."""

    def __init__(self, made: Any, env: Any, findings: Findings) -> None:
        self.made, self.env, self.findings = made, env, findings
        self.agents: list[Agent] = []
        self.episode_over: Any = None
        self.moment: Moment | None = None
        """What `Lifecycle` made of the last result that it has read."""
        self.ended: OrderedDict[Agent, int] = OrderedDict()
        """When each life ended whose id has not acted since. Made-up ids are forgotten."""
        self.sent: Mapping[Agent, Any] = {}
        self.given: dict[str, Mapping[Agent, Any]] = {}
        """The last result's dicts before any mending."""
        self.is_uniform = False
        """Whether the last result's five dicts had the same keys: all who acted or are listed."""
        self._excused: set[str] = set()  # dicts whose gaps come of a mistake that has been noted
        self.spaces_seen: dict[str, dict[Agent, Any]] = {method: {} for method in SPACES}
        """Each different space, under the first agent that had it."""
        self._spaces: dict[str, dict[Agent, Any]] = {method: {} for method in SPACES}
        self._shared_list: list[Agent] | None = None
        self.takes = self._reset_arguments()
        self._read_roster()

    def observation_space(self, agent: Agent) -> Any:
        """The agent's space, or None if it has no usable one."""
        known = self._spaces["observation_space"]
        return known[agent] if agent in known else self._space("observation_space", agent)

    def action_space(self, agent: Agent) -> Any:
        known = self._spaces["action_space"]
        if (
            space := known[agent] if agent in known else self._space("action_space", agent)
        ) is None:
            raise Unreadable
        return space

    def ask_for_all_spaces(self) -> None:
        """Stock tools want every possible agent's at the start. Ours can wait until it joins."""
        for agent in self.possible_agents:
            for method in SPACES:
                try:
                    if agent not in self._spaces[method] and self._space(method, agent) is None:
                        del self._spaces[method][agent]
                except (LookupError, AttributeError) as error:
                    if agent not in self.agents:
                        self.findings.add("late-space", agent, f"its {method}", repr(error))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        if self._shared_list is not None:  # undo the damage, so that it hides nothing else
            self._shared_list[:] = self.possible_agents
        self.ended, self.agents, self.sent, self.moment = OrderedDict(), [], {}, None
        self._forget_spaces({*self._spaces[SPACES[0]], *self._spaces[SPACES[1]]})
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
        self.moment, ended = moment, self.ended
        if not ended and not moment.ended:
            return
        for agent in moment.began:
            ended.pop(agent, None)
        ended.update(dict.fromkeys(moment.ended, moment.time))
        self._forget_spaces(moment.ended)
        while ended and next(iter(ended.values())) < moment.time - MEMORY:
            agent, _ = ended.popitem(last=False)
            if agent in self._roster or agent in moment.agents:
                ended[agent] = moment.time

    def lacking(self, name: str, agents: Collection[Agent]) -> list[Agent]:
        """Those who had no entry in the last result's dict `name`, for no noted reason."""
        given = self.given.get(name)
        if given is None or name in self._excused or all(map(given.__contains__, agents)):
            return []
        return [agent for agent in agents if agent not in given]

    def _forget_spaces(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            if agent not in self._roster:
                for known in self._spaces.values():
                    known.pop(agent, None)

    @cached_property
    def _declarer(self) -> Any:
        """The user's own object among the layers of `env`, whose methods are judged."""
        return next(
            e for e in layers(self.env) if not type(e).__module__.startswith("marl_nb.core")
        )

    def _reset_arguments(self) -> list[str]:
        signature = inspect.signature(self._declarer.reset)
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
        seen = self.spaces_seen[method]
        try:
            space = self._ask_for_space(method, agent)
        except LookupError:
            if self._is_known(agent):
                raise
            space = None  # the id is the mistake, and has been noted
        for other in seen.values():
            if other is space or other == space:
                space = other
                break
        else:
            if space is not None and len(seen) < KINDS_OF_SPACES:
                seen[agent] = space
        self._spaces[method][agent] = space
        return space

    def _ask_for_space(self, method: str, agent: Agent) -> Any:
        ask = getattr(self._declarer, method)
        if not callable(ask):
            got = f"an attribute that holds a {type(ask).__name__}"
            self.findings.add("space-not-method", agent, f"a method {method}(agent)", got)
            space = ask[agent] if isinstance(ask, Mapping) and agent in ask else ask
        elif getattr(ask, "__func__", None) in _INHERITED:
            stored = getattr(self._declarer, method + "s", None)
            expected = f"a method {method}(agent)"
            if stored is None:
                self.findings.add("space-not-method", agent, expected, "none")
                return None
            got = f"only the dict {method}s"
            self.findings.add("space-not-method", agent, expected, got, severity="warning")
            space = stored[agent]
        else:
            space = ask(agent)
            if isinstance(space, spaces.Space):
                if ask(agent) is not space:
                    expected = f"{method}({agent!r}) to return the same object each time"
                    self.findings.add("space-rebuilt", agent, expected, "a new one")
                return space
        return self._as_space(space, f"{method}({agent!r})", agent)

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
        self._read_agents()
        observations, rewards, terminations, truncations, infos = parts.values()
        keys = list(observations)
        self.is_uniform = bool(keys) and (
            keys == self.agents == list(self.sent) == list(rewards) == list(infos)
            and keys == list(terminations) == list(truncations)
            and (not self._roster or self._roster.issuperset(keys))
        )
        if not self.is_uniform:
            self._drop_unknown_ids(parts)
        self._mend_values(parts)
        if self.is_uniform:
            return observations, rewards, terminations, truncations, infos
        if not all(map(observations.__contains__, self.agents)):
            for agent in self.agents:
                if agent not in self.ended:
                    observations.setdefault(agent, NO_OBSERVATION)
        if not rewards.keys() >= self.sent.keys():
            parts["rewards"] = dict.fromkeys(self.sent, 0.0) | rewards
        return tuple(map(parts.__getitem__, names))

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
        self.given, self._excused = {}, set()
        for name, part in given.items():
            if type(part) is dict or isinstance(part, Mapping):
                if name == "observations" and type(None) in map(type, part.values()):
                    part = {agent: seen for agent, seen in part.items() if seen is not None}
                self.given[name], parts[name] = part, dict(part)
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
                if is_rllib_env(self.made):  # it is written for both libraries
                    del part["__all__"]
                    continue
                self.findings.add("all-key", None, f"only agents' ids in {name}", "'__all__'")
                if one_number(part.pop("__all__")) == 1 and name in STEP_RETURNS[2:4]:
                    part.update(dict.fromkeys(self.sent, True))
                    self._excused |= {"observations", "rewards"}
                if not part:  # it was meant to speak for everyone
                    self._excused.add(name)

    def _is_known(self, key: Agent) -> bool:
        # possible_agents is read again, because some environments add to it as they go.
        return key in self._roster or not self._roster or key in self.env.possible_agents

    def _drop_unknown_ids(self, parts: Parts) -> None:
        listed = self.agents
        if self._roster and not self._roster.issuperset(listed):
            for agent in listed:
                if not self._is_known(agent):
                    self._note_unknown(agent, "env.agents")
        for name in STEP_RETURNS[:4]:  # infos may hold anything
            if not self._roster or self._roster.issuperset(parts[name]):
                continue
            for key in [key for key in parts[name] if not self._is_known(key)]:
                if key in listed or key in self.sent:
                    continue
                del parts[name][key]
                if key == "common" and not self.is_rllib:  # PettingZoo's word for shared data
                    continue
                misspelt = any(agent not in parts[name] for agent in self.sent or listed)
                if misspelt:
                    self._excused.add(name)
                harmless = name == "observations" and not misspelt
                self._note_unknown(key, name, self.fussy if harmless else "error")

    def _note_unknown(self, key: Agent, place: str, severity: Severity = "error") -> None:
        expected, got = f"one of {brief(self.possible_agents)}", f"{brief(key)} in {place}"
        self.findings.add("unknown-agent", key, expected, got, severity=severity)

    def _mend_values(self, parts: Parts) -> None:
        rewards, infos = parts["rewards"], parts["infos"]
        plain = _NUMBERS.issuperset(map(type, rewards.values()))
        if not (plain and all(map(isfinite, rewards.values()))):
            for agent, reward in rewards.items():
                rewards[agent] = self._reward(reward, agent)
        for name in ("terminations", "truncations"):
            if not _FLAGS.issuperset(map(type, parts[name].values())):
                for agent, flag in parts[name].items():
                    if type(flag) not in _FLAGS:
                        parts[name][agent] = self._flag(flag, agent, f"True or False in {name}")
        for agent, info in infos.items():
            if type(info) is dict and (not info or type(info.get("active", True)) is bool):
                continue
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

    def _read_agents(self) -> None:
        """Set `agents` and `episode_over`, as `Lifecycle` should see them."""
        self.episode_over = getattr(self.env, "episode_over", None)
        agents = getattr(self.env, "agents", None)
        if type(agents) is not list and (not isinstance(agents, Iterable) or type(agents) is str):
            got = "no such attribute" if agents is None else described(agents)
            self.findings.add("agents-list", None, "a list", got)
            raise Unreadable
        self.agents = list(dict.fromkeys(agents))
        if len(list(agents)) != len(self.agents):
            self.findings.add("agents-list", None, "each id once", brief(agents))
