"""Agents that share a policy must share their spaces."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from pettingzoo import ParallelEnv

from marl_nb.core.lifecycle import Agent
from marl_nb.core.spaces import Space
from marl_nb.play.collector import play

PADDING = {"observation": "PadObservationsParallelV1", "action": "PadActionSpaceParallelV1"}

PROBE_STEPS = 1_000
"""How far an episode is played to find the teams of an environment that lists no agents."""


class Spaces(NamedTuple):
    """Those of `agent`, the first of its team."""

    agent: Agent
    observation: Space
    action: Space


class SharedSpaces:
    """The spaces of each team in `teams`. Without `team_of`, everyone is in the team None.

    `exempt` teams are not trained, so their agents may differ.
    """

    def __init__(
        self,
        env: ParallelEnv,
        team_of: Callable[[Agent], Hashable] | None = None,
        exempt: tuple[Hashable, ...] = (),
    ) -> None:
        self.team_of, self.exempt = team_of, exempt
        self.teams: dict[Hashable, Spaces] = {}
        self._listed: set[Agent] = set()
        listed = getattr(env, "possible_agents", None) or ()
        for agent in listed:
            with suppress(LookupError, AttributeError):  # some make a space when its agent joins
                self._meet(env, agent)
                self._listed.add(agent)
        if self.teams and (team_of is None or len(self._listed) == len(listed)):
            return
        for moment in play(env, None, 0, PROBE_STEPS if team_of else None):
            for agent in moment.began:
                self._meet(env, agent)
            if self.teams and team_of is None:
                return
        if not self.teams:
            raise ValueError("The environment showed no agent. List its agents in possible_agents.")

    def admit(self, env: ParallelEnv, agent: Agent) -> None:
        """Refuse an agent of an unknown team, or one whose spaces differ from its team's."""
        if agent not in self._listed:
            self._meet(env, agent, may_found=False)

    def _meet(self, env: ParallelEnv, agent: Agent, may_found: bool = True) -> None:
        team = self.team_of(agent) if self.team_of else None
        if self.team_of and team is None:
            raise ValueError(f"team_of must return a team's name, but gave None for {agent!r}.")
        own = Spaces(agent, env.observation_space(agent), env.action_space(agent))
        if may_found:
            self.teams.setdefault(team, own)
        if team in self.exempt:
            return
        if team not in self.teams:
            raise ValueError(
                f"Agent {agent!r} is in the team {team!r}, but the teams are {list(self.teams)}. "
                "List an agent of each team in possible_agents."
            )
        first = self.teams[team]
        for kind, wrapper in PADDING.items():
            shared, other = getattr(first, kind), getattr(own, kind)
            if other is not shared and other != shared:
                whose = "One shared policy" if team is None else f"The team {team!r}"
                raise ValueError(
                    f"{whose} needs one {kind} space, but agent {first.agent!r} has {shared} and "
                    f"agent {agent!r} has {other}. Train them as separate Teams. Or, if all are "
                    "Discrete, or Boxes with the same axes, and there are no masks, pad them in "
                    f"make_env with pettingzoo.utils.wrappers.{wrapper}(env). "
                    "SuperSuit's padding loses the rewards of an agent that is away."
                )
