"""The lifecycle contract: the only code that interprets what `reset` and `step` return.

The recorder, the pictures, the checker and both trainers learn from here who acts, whose life
ended, and which reward belongs to which decision. docs/lifecycle.md states the contract.
"""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

Agent = Hashable

IDLE_LIMIT = 100_000
"""Steps in a row on which nobody acts, after which an episode is taken to be stuck."""

RESET_RETURNS = ("observations", "infos")
STEP_RETURNS = ("observations", "rewards", "terminations", "truncations", "infos")


class LifecycleError(ValueError):
    """An environment or a policy said something that has no plain meaning."""

    def __init__(self, problem: str, step: int | None = None, agent: Agent | None = None) -> None:
        who = "" if agent is None else f", agent {agent!r}"
        super().__init__(problem if step is None else f"Step {step}{who}: {problem}")
        self.step, self.agent = step, agent


@dataclass(slots=True, eq=False)
class Transition:
    """From one decision of an agent to its next decision, or to the end of its life."""

    agent: Agent
    life: int
    step: int
    observation: Any
    action: Any = None
    reward: float = 0.0
    next_observation: Any = None
    terminated: bool = False
    truncated: bool = False
    elapsed: int = 0


@dataclass(slots=True, eq=False)
class Moment:
    """What one call of `reset` or `step` returned, and what it means.

    The five dicts are the environment's own, which it may reuse: copy what you keep.
    Observations in `acting` and in the transitions are copies already.
    """

    time: int
    agents: list[Agent]
    """`env.agents` at this time."""
    observations: Mapping[Agent, Any]
    rewards: Mapping[Agent, Any]
    terminations: Mapping[Agent, Any]
    truncations: Mapping[Agent, Any]
    infos: Mapping[Agent, Any]
    acting: dict[Agent, Any] = field(default_factory=dict)
    """The observation of each agent that must decide now."""
    inactive: list[Agent] = field(default_factory=list)
    """Agents in `env.agents` that are marked inactive."""
    closed: list[Transition] = field(default_factory=list)
    """The transitions that end at this time."""
    ended: dict[Agent, bool] = field(default_factory=dict)
    """Agents whose life ends now: True if terminated, False if truncated."""
    final: dict[Agent, Any] = field(default_factory=dict)
    """The last observation of each life that ends now, if a real one came."""
    stray: dict[Agent, Any] = field(default_factory=dict)
    """Non-zero rewards that belong to no decision."""
    team_reward: float = 0.0
    """The plain sum of the rewards that do belong to a decision."""
    over: bool = False

    def mask(self, agent: Agent) -> Any:
        """A copy of the agent's action mask, from its observation or its info, or None."""
        for holder in (self.observations.get(agent), self.infos.get(agent)):
            kind = type(holder)  # asked first, since isinstance is slow on an abstract class
            keyed = kind is dict or (kind is not np.ndarray and isinstance(holder, Mapping))
            if keyed and "action_mask" in holder:  # type: ignore[operator]
                return snapshot(holder["action_mask"])  # type: ignore[index]
        return None


class Lifecycle:
    """Plays an environment and keeps the books: lives, open decisions and their rewards.

    `reset` and `step` do the whole job. Code that calls the environment itself hands the results
    to `read_reset` and `read_step`, and gets its actions from `complete`.

    Within one transition, a reward that arrives `k` steps late counts `discount ** k` times.
    With `max_steps`, an episode that is still running then is cut off, and its lives truncated.
    """

    def __init__(
        self, env: ParallelEnv, *, discount: float = 1.0, max_steps: int | None = None
    ) -> None:
        if max_steps is not None and max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
        self.env = env
        self.discount = discount
        self.max_steps = max_steps
        self.moment: Moment
        self.open: dict[Agent, Transition] = {}
        """The unfinished transition of every living agent, acting or dormant."""
        self._lives: dict[Agent, int] = {}
        self._finished: set[Agent] = set()
        self._ignored_actions: dict[Agent, Any] = {}
        self._last_decision = 0

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Moment:
        """Start an episode."""
        extra = {} if options is None else {"options": options}
        return self.read_reset(self.env.reset(seed=seed, **extra))

    def step(self, actions: Mapping[Agent, Any]) -> Moment:
        """Take one step, given an action for each agent in `moment.acting`."""
        return self.read_step(self.env.step(self.complete(actions)))

    def complete(self, actions: Mapping[Agent, Any]) -> dict[Agent, Any]:
        """Note the acting agents' actions, and add an ignored one for the rest of `env.agents`."""
        moment = self.moment
        if moment.over:
            raise LifecycleError("the episode is over. Call reset first.", moment.time)
        sent, acting, ignored = {}, moment.acting, self._ignored_actions
        for agent in moment.agents:
            if agent in acting:
                if agent not in actions:
                    raise LifecycleError(
                        "it acts now, but was given no action.", moment.time, agent
                    )
                sent[agent] = action = actions[agent]
                self.open[agent].action = action if type(action) is int else snapshot(action)
            elif agent in ignored:
                sent[agent] = ignored[agent]
            else:
                sent[agent] = ignored[agent] = valid_action(self.env.action_space(agent))
        return sent

    def read_reset(self, result: Any) -> Moment:
        """Interpret what `env.reset` returned."""
        observations, infos = _unpack(result, "reset", RESET_RETURNS, 0)
        self.open, self._lives, self._finished, self._ignored_actions = {}, {}, set(), {}
        self._last_decision = 0
        moment = Moment(0, self._listed(0), observations, {}, {}, {}, infos)
        self._advance(moment)
        if moment.over:
            raise LifecycleError(
                "the episode is over as soon as it is reset. Fill env.agents in reset. If agents "
                "only join later, set env.episode_over = False until the episode really ends.",
                0,
            )
        return moment

    def read_step(self, result: Any) -> Moment:
        """Interpret what `env.step` returned."""
        time = self.moment.time + 1
        observations, rewards, terminations, truncations, infos = _unpack(
            result, "step", STEP_RETURNS, time
        )
        moment = Moment(
            time, self._listed(time), observations, rewards, terminations, truncations, infos
        )
        self._credit_rewards(moment)
        self._advance(moment)
        return moment

    def _listed(self, time: int) -> list[Agent]:
        try:
            return list(self.env.agents)
        except (AttributeError, TypeError) as error:
            raise LifecycleError(
                "env.agents must be a list of the agents that are here now. Set it in reset.", time
            ) from error

    def _credit_rewards(self, moment: Moment) -> None:
        time, rewards, discount = moment.time, moment.rewards, self.discount
        for agent, given in rewards.items():
            if type(given) is float and not given:
                continue
            transition = self.open.get(agent)
            if transition is None:
                if _nonzero(given) and self._is_agent(agent, moment):
                    moment.stray[agent] = given
                continue
            reward = given if type(given) is float else _number(given)
            if not isfinite(reward):
                raise LifecycleError(f"a reward must be one finite number: {given!r}.", time, agent)
            late = time - transition.step - 1
            transition.reward += reward * discount**late if late else reward
            moment.team_reward += reward
        for agent in self.moment.acting:
            # One that has just gone dormant needs no entry.
            if agent not in rewards and _expects_reward(agent, moment):
                raise LifecycleError("it acted, but has no entry in rewards.", time, agent)

    def _advance(self, moment: Moment) -> None:
        flagged = _raised(moment.truncations, moment.time, False)
        flagged |= _raised(moment.terminations, moment.time, True)  # termination wins
        for agent, terminated in flagged.items():
            if agent not in self._finished and self._is_agent(agent, moment):
                self._end_life(agent, terminated, moment, observed=True)

        unflagged = [a for a in moment.agents if a not in flagged] if flagged else moment.agents
        if self._finished:  # a finished agent that is listed but not spoken of is still finished
            unflagged = [a for a in unflagged if a not in self._finished or _spoken_of(a, moment)]
            self._finished.difference_update(unflagged)

        declared = getattr(self.env, "episode_over", None)
        if callable(declared):
            raise LifecycleError("env.episode_over must be a bool, not a method.", moment.time)
        over = not unflagged if declared is None else declared
        if over:
            self._end_episode(moment, terminated=all(moment.ended.values()), observed=set())
        elif moment.time == self.max_steps:
            self._end_episode(moment, terminated=False, observed=set(unflagged))
        else:
            self._open_decisions(unflagged, moment)
        self.moment = moment

    def _open_decisions(self, unflagged: list[Agent], moment: Moment) -> None:
        time, infos, acting = moment.time, moment.infos, moment.acting
        observations, unfinished = moment.observations, self.open
        for agent in unflagged:
            info = infos.get(agent)
            active = info.get("active", True) if type(info) is dict else None
            if active is False or (active is not True and info and not _active(info, time, agent)):
                moment.inactive.append(agent)
                continue
            observation = observations.get(agent)
            if observation is None:
                raise LifecycleError(
                    "it is in env.agents and acts next, but has no observation.", time, agent
                )
            if agent in acting:
                raise LifecycleError("it is in env.agents twice.", time, agent)
            acting[agent] = observation = snapshot(observation)
            previous = unfinished.get(agent)
            if previous is None:
                life = self._lives[agent] = self._lives.get(agent, -1) + 1
            else:
                life = previous.life
                previous.next_observation, previous.elapsed = observation, time - previous.step
                moment.closed.append(previous)
            unfinished[agent] = Transition(agent, life, time, observation)
        if acting:
            self._last_decision = time
        elif time - self._last_decision >= IDLE_LIMIT:
            raise LifecycleError(
                f"nobody has acted for {IDLE_LIMIT:,} steps, and the episode has not ended. "
                "Give the environment a time limit, and set env.episode_over when it is reached.",
                time,
            )

    def _end_life(self, agent: Agent, terminated: bool, moment: Moment, observed: bool) -> None:
        moment.ended[agent] = terminated
        self._finished.add(agent)
        transition = self.open.pop(agent, None)
        if transition is None:
            return
        info = moment.infos.get(agent)
        real = observed and (not info or _active(info, moment.time, agent))
        last = moment.observations.get(agent) if real else None
        if last is not None:
            moment.final[agent] = snapshot(last)
        transition.next_observation = moment.final.get(agent, transition.observation)
        transition.terminated, transition.truncated = terminated, not terminated
        transition.elapsed = moment.time - transition.step
        moment.closed.append(transition)

    def _end_episode(self, moment: Moment, terminated: bool, observed: set[Agent]) -> None:
        moment.over = True
        for agent in list(self.open):
            self._end_life(agent, terminated, moment, agent in observed)

    def _is_agent(self, key: Agent, moment: Moment) -> bool:
        """Tell an agent from an extra key, such as "common"."""
        return (
            key in self._lives
            or key in moment.agents
            or key in self.moment.agents
            or key in (getattr(self.env, "possible_agents", None) or ())
        )


def snapshot(value: Any) -> Any:
    """A copy that the environment cannot change later."""
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) is dict:
        return {key: snapshot(part) for key, part in value.items()}
    if isinstance(value, (int, float, str, np.generic)):
        return value
    return copy.deepcopy(value)


def valid_action(space: spaces.Space[Any]) -> Any:
    """Some action in `space`: always the same, and drawn without using up its random numbers."""
    if isinstance(space, spaces.Discrete):
        return int(space.start)
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()


def _unpack(result: Any, call: str, names: tuple[str, ...], time: int) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        many = isinstance(result, (tuple, list))
        got = f"{len(result)} values" if many else f"one {type(result).__name__}"
        raise LifecycleError(f"{call} must return ({', '.join(names)}), not {got}.", time)
    for name, part in zip(names, result, strict=True):
        if type(part) is not dict and not isinstance(part, Mapping):
            raise LifecycleError(
                f"{call} must return {name} as a dict keyed by agent, not {type(part).__name__}.",
                time,
            )
    return result


def _number(value: Any) -> float:
    """`value` as a float, or NaN if it is not exactly one number."""
    if isinstance(value, (int, np.floating, np.integer)):
        return float(value)
    array = np.asarray(value, dtype=object)
    item = array.item() if array.size == 1 else None
    return float(item) if item is not None and hasattr(item, "__float__") else np.nan


def _nonzero(value: Any) -> bool:
    return value != 0 if type(value) is float else _number(value) != 0


def _truth(value: Any, name: str, time: int, agent: Agent) -> bool:
    if value is None or isinstance(value, (bool, np.bool_)):
        return bool(value)
    number = _number(value)
    if number not in (0, 1):
        raise LifecycleError(f"{name} must be True or False, not {value!r}.", time, agent)
    return bool(number)


def _raised(flags: Mapping[Agent, Any], time: int, terminated: bool) -> dict[Agent, bool]:
    name = "its termination flag" if terminated else "its truncation flag"
    return {
        agent: terminated
        for agent, flag in flags.items()
        if flag is not False and _truth(flag, name, time, agent)
    }


def _active(info: Any, time: int, agent: Agent) -> bool:
    try:
        active = info.get("active", True)
    except AttributeError:
        raise LifecycleError(f"its info must be a dict, not {info!r}.", time, agent) from None
    return active if type(active) is bool else _truth(active, 'info["active"]', time, agent)


def _expects_reward(agent: Agent, moment: Moment) -> bool:
    if moment.terminations.get(agent) or moment.truncations.get(agent):
        return True
    return agent in moment.agents and _active(moment.infos.get(agent) or {}, moment.time, agent)


def _spoken_of(agent: Agent, moment: Moment) -> bool:
    return agent in moment.observations or (agent in moment.infos and agent in moment.terminations)
