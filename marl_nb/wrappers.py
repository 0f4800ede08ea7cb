"""Two wrappers that know an agent's lifecycle: `FixedRoster` and `History`."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from marl_nb.core.kinds import as_parallel, death_hider, unaudited
from marl_nb.core.lifecycle import Agent, Lifecycle, LifecycleError, Moment, Transition, snapshot
from marl_nb.core.spaces import ACTION_MASK, Space, placeholder, size, with_zero, zeros

__all__ = ["FixedRoster", "History"]

Returned = tuple[dict, dict, dict, dict, dict]

MAX_WINDOW = 20_000_000
"""The most numbers in one agent's window: 24 colour images of 512 by 512 pixels fit."""


class _LifecycleWrapper(BaseParallelWrapper):
    """Plays the inner environment through a `Lifecycle`, and has observation spaces of its own."""

    def __init__(self, env: ParallelEnv) -> None:
        super().__init__(env)
        self._lifecycle = Lifecycle(self.env, forgetful=True)
        self._recent: deque[tuple[Any, Space]] = deque(maxlen=8)
        roster = getattr(self.env, "possible_agents", None) or ()
        self._spaces = {agent: self._shared_space(agent) for agent in roster}

    def observation_space(self, agent: Agent) -> Space:
        return self._spaces[agent] if agent in self._spaces else self._shared_space(agent)

    def _shared_space(self, agent: Agent) -> Space:
        """Agents with equal spaces share one, so a generated id costs no time and no memory."""
        inner = self.env.observation_space(agent), self.env.action_space(agent)
        for known, space in self._recent:
            if known == inner:
                return space
        space = self._space_for(agent, with_zero(inner[0], f"observation_space({agent!r})"))
        self._recent.appendleft((inner, space))
        return space

    @property
    def observation_spaces(self) -> dict[Agent, Space]:
        """The older way to ask, which would otherwise be answered by the inner environment."""
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    def _space_for(self, agent: Agent, padded: Space) -> Space:
        return padded

    def step(self, actions: Mapping[Agent, Any]) -> Returned:
        if not hasattr(self._lifecycle, "moment"):
            raise LifecycleError("Call reset before step.")
        if self._lifecycle.moment.over and not actions:  # black_death_v3 takes this extra step
            return {}, {}, {}, {}, {}
        return self._report(self._lifecycle.step(actions))

    def _report(self, moment: Moment) -> Returned:
        raise NotImplementedError


class FixedRoster(_LifecycleWrapper):
    """Keeps every possible agent present from the reset to the last step, for the stock tools.

    An agent that does not act next (dormant, dead, cut off or yet to join) sees zeros and has
    `infos[agent]["active"] = False`. Its action is ignored. Every reward is passed on, on the step
    on which it was given. A life that ends on the last step keeps its last observation, to
    bootstrap from; one that ends sooner leaves it in `infos[agent]["last_observation"]`.

    Agents are flagged only on the last step, each as its latest life ended. A trainer therefore
    takes all the lives of one agent for a single life. `SharedPPO` and the RLlib configs see
    the real lives without this wrapper, and refuse it.
    """

    def __init__(self, env: ParallelEnv) -> None:
        # It feeds the stock tools, and shows what they get from any stack, lossy or not.
        super().__init__(unaudited(env))
        self.possible_agents = list(getattr(self.env, "possible_agents", None) or ())
        if not self.possible_agents:
            raise ValueError(
                "FixedRoster needs env.possible_agents: a list of every agent that can ever "
                "appear. Set it in the environment's __init__."
            )
        self.agents: list[Agent] = []
        self.episode_over = False
        self._terminated: dict[Agent, bool] = {}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict, dict]:
        self._terminated = {}
        return self._fill(self._lifecycle.reset(seed, options))

    def _report(self, moment: Moment) -> Returned:
        observations, infos = self._fill(moment)
        roster = self.possible_agents
        rewards = {agent: moment.rewards.get(agent, 0.0) for agent in roster}
        terminations, truncations = dict.fromkeys(roster, False), dict.fromkeys(roster, False)
        self._terminated |= moment.ended
        if moment.over:
            nobody_cut_off = all(moment.ended.values())  # decides for those who never came
            for agent in roster:
                terminated = self._terminated.get(agent, nobody_cut_off)
                terminations[agent], truncations[agent] = terminated, not terminated
                # SB3 bootstraps only if it finds this key, and SuperSuit never sets it.
                infos[agent]["TimeLimit.truncated"] = not terminated
        return observations, rewards, terminations, truncations, infos

    def _fill(self, moment: Moment) -> tuple[dict, dict]:
        """An observation and an info for everyone."""
        real = moment.final if moment.over else moment.acting
        observations, infos = {}, dict(moment.infos)
        for agent in self.possible_agents:
            here = agent in real
            observations[agent] = real[agent] if here else placeholder(self._spaces[agent])
            infos[agent] = {**(infos.get(agent) or {}), "active": here}
            if agent in moment.final and not here:
                infos[agent]["last_observation"] = moment.final[agent]
        for agent in moment.agents:
            if agent not in observations:
                raise LifecycleError(
                    "it is in env.agents but not in env.possible_agents, so FixedRoster has no "
                    "place for it. List every agent that can ever appear.",
                    moment.time,
                    agent,
                )
        self.episode_over = moment.over
        self.agents = [] if moment.over else list(self.possible_agents)
        return observations, infos


@dataclass(slots=True)
class _Window:
    """One life's rows, in a ring, so that adding one moves no other."""

    rows: Any
    boxed: bool
    """Whether the observation has moved into the field "observation"."""
    oldest: int = 0


class History(_LifecycleWrapper):
    """Gives each agent a window of its last `length` observations, oldest first.

    A window holds one row for each decision of the agent's present life, after rows of zeros for
    the time before that life began. Dormant steps add no row. A life's last observation is added
    too, so that a life that is cut off can be bootstrapped. Nothing else about the environment
    changes.

    Each field of a Dict is stacked on its own, except `"action_mask"`, which stays the current
    one. Three more fields come on request, and then an observation that is not a Dict moves into
    the field `"observation"`:

    - `actions` adds `"past_actions"`: the action that led to each row, flattened (so one-hot if
      it is Discrete).
    - `rewards` adds `"past_rewards"`: the reward of that action, with any paid while dormant.
    - `mask` adds `"real_rows"`: 1 for a real row, and 0 for padding.
    """

    def __init__(
        self,
        env: ParallelEnv,
        length: int = 24,
        *,
        actions: bool = False,
        rewards: bool = False,
        mask: bool = False,
    ) -> None:
        if isinstance(length, bool) or not isinstance(length, Integral):
            raise TypeError(f"length must be a whole number, not {length!r}.")
        if length < 1:
            raise ValueError(f"length must be at least 1, not {length}.")
        if hider := death_hider(env):
            raise ValueError(
                f"The environment is wrapped in {hider}, which hides deaths, so a window would "
                "carry one life into the next. Put History on first, and that wrapper around it."
            )
        self.length: int = int(length)
        wanted = {"past_actions": actions, "past_rewards": rewards, "real_rows": mask}
        self._extras: list[str] = [name for name, on in wanted.items() if on]
        self._windows: dict[Agent, _Window] = {}
        super().__init__(as_parallel(env))

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict, dict]:
        self._windows = {}
        moment = self._lifecycle.reset(seed, options)
        return self._observe(moment), dict(moment.infos)

    def _report(self, moment: Moment) -> Returned:
        unchanged = moment.rewards, moment.terminations, moment.truncations, moment.infos
        return self._observe(moment), *map(dict, unchanged)  # type: ignore[return-value]

    def _space_for(self, agent: Agent, row: Space) -> Space:
        if self._extras:
            row = self._with_extras(agent, row)
        if (numbers := self.length * size(row)) > MAX_WINDOW:
            raise ValueError(
                f"A window of length {self.length:,} would hold {numbers:,} numbers for agent "
                f"{agent!r}, and the limit is {MAX_WINDOW:,}. Shorten it, or observe less."
            )
        window: Any = batch_space(row, self.length)
        if isinstance(row, spaces.Dict) and ACTION_MASK in row.spaces:
            return spaces.Dict({**window.spaces, ACTION_MASK: row[ACTION_MASK]})
        return window

    def _with_extras(self, agent: Agent, row: Space) -> spaces.Dict:
        if not isinstance(row, spaces.Dict):
            row = spaces.Dict(observation=row)
        fields = dict(row.spaces)
        for name in self._extras:
            if name in fields:
                raise ValueError(
                    f"The observation of agent {agent!r} already has a field {name!r}, which "
                    "History would add. Rename that field."
                )
            if name == "past_actions":
                flat = spaces.flatten_space(self.env.action_space(agent))
                if not isinstance(flat, spaces.Box):
                    raise TypeError(f"The actions of agent {agent!r} have no fixed size to stack.")
                low, high = np.minimum(flat.low, 0), np.maximum(flat.high, 0)
                fields[name] = spaces.Box(low.astype(np.float32), high.astype(np.float32))
            elif name == "past_rewards":
                fields[name] = spaces.Box(-np.inf, np.inf, ())
            else:
                fields[name] = spaces.Box(0, 1, ())
        return spaces.Dict(list(fields.items()))

    def _observe(self, moment: Moment) -> dict[Agent, Any]:
        """The environment's observations, with each agent's replaced by its window."""
        led_here = {transition.agent: transition for transition in moment.closed}
        for agent, observation in (moment.acting | moment.final).items():
            self._add_row(agent, observation, led_here.get(agent), moment.time)

        observations = {}
        for key, observation in moment.observations.items():
            if key in moment.acting or key in led_here:
                observations[key] = _in_order(self._windows[key])
            elif any(key in a for a in (self._spaces, self._windows, moment.ended, moment.agents)):
                observations[key] = placeholder(self.observation_space(key))
            else:  # not an agent, but an extra key such as "common"
                observations[key] = observation
        for agent in moment.ended:
            self._windows.pop(agent, None)
        return observations

    def _add_row(self, agent: Agent, row: Any, before: Transition | None, time: int) -> None:
        if before is None:  # a life begins
            keyed = not self._extras or isinstance(self.env.observation_space(agent), spaces.Dict)
            self._windows[agent] = _Window(zeros(self.observation_space(agent)), boxed=not keyed)
        window = self._windows[agent]
        place, window.oldest = window.oldest, (window.oldest + 1) % self.length
        if window.boxed:
            row = {"observation": row}
        try:
            if not isinstance(window.rows, dict):
                _put(window.rows, place, row, "its observation")
                return
            for key, rows in window.rows.items():
                if key in self._extras:
                    _put(rows, place, self._extra(key, rows, before), "its action")
                elif key == ACTION_MASK:
                    window.rows[key] = _field(row, key, "its observation")
                else:
                    where = "its observation" + ("" if window.boxed else f"[{key!r}]")
                    _put(rows, place, _field(row, key, "its observation"), where)
        except ValueError as error:
            raise LifecycleError(str(error), time, agent) from None

    def _extra(self, name: str, rows: np.ndarray, before: Transition | None) -> Any:
        if name == "real_rows":
            return 1
        if before is None:
            return np.zeros_like(rows[0])
        if name == "past_rewards":
            return before.reward
        return spaces.flatten(self.env.action_space(before.agent), before.action)


def _put(rows: Any, place: int, row: Any, where: str) -> None:
    """Write `row` over one of the rows, in place."""
    if isinstance(rows, (dict, tuple)):
        for key in rows if isinstance(rows, dict) else range(len(rows)):
            _put(rows[key], place, _field(row, key, where), f"{where}[{key!r}]")
    elif np.shape(row) != rows.shape[1:]:  # NumPy would broadcast it without a word
        raise ValueError(
            f"{where} has shape {np.shape(row)}, but its space has shape {rows.shape[1:]}."
        )
    else:
        rows[place] = row


def _in_order(window: _Window) -> Any:
    """A copy of the window's rows, oldest first."""
    rows, oldest = window.rows, window.oldest
    if not isinstance(rows, dict):
        return _rolled(rows, oldest)
    return {k: snapshot(v) if k == ACTION_MASK else _rolled(v, oldest) for k, v in rows.items()}


def _rolled(rows: Any, first: int) -> Any:
    if isinstance(rows, dict):
        return {key: _rolled(part, first) for key, part in rows.items()}
    if isinstance(rows, tuple):
        return tuple(_rolled(part, first) for part in rows)
    return np.concatenate((rows[first:], rows[:first]))


def _field(row: Any, key: Any, where: str) -> Any:
    try:
        return row[key]
    except (LookupError, TypeError):
        raise ValueError(f"{where} has no field {key!r}, although its space has.") from None
