"""The rules about meaning: each reads what `Lifecycle` made of one reset or step."""

from collections import deque
from dataclasses import replace
from typing import Any

from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.diagnose.findings import brief
from marl_nb.diagnose.subject import NO_OBSERVATION, Subject
from marl_nb.diagnose.values import fingerprint, mask_misfit, misfits

HELD_STEPS = 3
"""For how many steps an observation is held, to see whether the environment writes over it."""


class Watcher:
    """Judges one episode, a moment at a time."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.add = subject, subject.findings.add
        self.acted: list[Agent] = []
        self.bad_masks: set[Agent] = set()
        self._ended_at: dict[Agent, int] = {}
        self._kept: set[Agent] = set()
        self._held: deque[dict[Agent, tuple[Any, int]]] = deque(maxlen=HELD_STEPS)

    def see(self, moment: Moment) -> None:
        """Apply every rule."""
        self._observations_fit(moment)
        self._masks_allow_something(moment)
        self._nothing_is_missing(moment)
        self._lives_end_once(moment)
        self._rewards_have_decisions(moment)
        self._cut_offs_can_bootstrap(moment)
        self._the_end_is_flagged(moment)
        self._observations_stay(moment)
        self.acted = list(moment.acting)

    def without_bad_masks(self, moment: Moment) -> Moment:
        """The moment as a policy should see it, so that play can go on."""
        if not self.bad_masks:
            return moment
        observations, infos = (
            {agent: value for agent, value in part.items() if agent not in self.bad_masks}
            for part in (moment.observations, moment.infos)
        )
        return replace(moment, observations=observations, infos=infos)

    def _observations_fit(self, moment: Moment) -> None:
        for agent, observation in (moment.acting | moment.final).items():  # never a placeholder
            space = self.subject.observation_space(agent)
            if space is None or observation is NO_OBSERVATION:
                continue
            for code, field, expected, got, severity in misfits(observation, space):
                self.add(code, agent, expected, got, severity=severity, field=field)

    def _masks_allow_something(self, moment: Moment) -> None:
        self.bad_masks = set()
        for agent in moment.acting:
            mask = moment.mask(agent)
            if mask is not None and (misfit := mask_misfit(mask, self.subject.action_space(agent))):
                self.add("action-mask", agent, *misfit)
                self.bad_masks.add(agent)

    def _nothing_is_missing(self, moment: Moment) -> None:
        lacks, is_rllib = self.subject.lacks, self.subject.is_rllib
        for agent in moment.acting:
            if lacks("observations", agent):
                self.add("missing-observation", agent, "an entry in observations", "none")
            if lacks("infos", agent) and not is_rllib:
                self.add("missing-info", agent, "an entry in infos", "none")
        for agent in self.acted:
            if agent not in moment.acting and not flagged(agent, moment):
                continue  # it has gone dormant, and needs no entries
            if lacks("rewards", agent) and not (is_rllib and lacks("observations", agent)):
                self.add("missing-reward", agent, "an entry in rewards", "none")
            for name in ("terminations", "truncations"):
                if lacks(name, agent) and not is_rllib and not flagged(agent, moment):
                    self.add("missing-flag", agent, f"an entry in {name}", "none")

    def _lives_end_once(self, moment: Moment) -> None:
        if self._kept:
            self._kept.intersection_update(moment.agents)
        for agent in moment.acting:
            ended_at = self._ended_at.pop(agent, None)
            if ended_at is not None and agent not in self._kept:  # that one is noted already
                expected = f"no more of it after its life ended at step {ended_at}"
                self.add("id-reborn", agent, expected, "a new life under the same id")
        listed = set(moment.agents) if moment.ended else ()
        for agent in moment.ended:
            self._ended_at[agent] = moment.time
            if agent in listed and flagged(agent, moment):
                self._kept.add(agent)
                got = f"env.agents == {brief(moment.agents)}"
                self.add("finished-agent-kept", agent, "it to leave with its flag", got)

    def _rewards_have_decisions(self, moment: Moment) -> None:
        for agent, reward in moment.stray.items():
            when = "after its life ended" if agent in self._ended_at else "before it had acted"
            self.add("stray-reward", agent, "no reward, or 0", f"{brief(reward)} {when}")

    def _cut_offs_can_bootstrap(self, moment: Moment) -> None:
        for transition in moment.closed:
            agent = transition.agent
            if not transition.truncated or not self.subject.lacks("observations", agent):
                continue
            # By the contract, a dormant agent falls back on the last one that it acted on.
            if self.subject.is_rllib or (transition.elapsed == 1 and flagged(agent, moment)):
                expected, severity = "an entry in observations", self.subject.fussy
                self.add("no-last-observation", agent, expected, "none", severity=severity)

    def _the_end_is_flagged(self, moment: Moment) -> None:
        if moment.over and moment.ended and not any(flagged(a, moment) for a in moment.ended):
            expected, got = "a termination or a truncation", "neither, for any agent"
            self.add("ends-without-flag", next(iter(moment.ended)), expected, got)

    def _observations_stay(self, moment: Moment) -> None:
        for age, held in enumerate(reversed(self._held), 1):
            if age < HELD_STEPS and not moment.over:
                continue
            for agent, (observation, before) in held.items():
                if fingerprint(observation) != before:
                    expected = f"the observation of step {moment.time - age} to stay as it was"
                    self.add("observation-overwritten", agent, expected, "new values in it")
        returned = ((agent, moment.observations[agent]) for agent in moment.acting)
        self._held.append({agent: (seen, fingerprint(seen)) for agent, seen in returned})


def flagged(agent: Agent, moment: Moment) -> bool:
    """Whether the environment itself set a flag for `agent` at this moment."""
    return bool(moment.terminations.get(agent) or moment.truncations.get(agent))
