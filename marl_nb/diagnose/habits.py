"""What agents were seen to do that some trainer cannot follow. None of it is a mistake."""

from collections.abc import Iterable
from itertools import chain

from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.diagnose.findings import brief
from marl_nb.diagnose.subject import Subject
from marl_nb.diagnose.watcher import flagged
from marl_nb.play.survey import SURVEY_STEPS


class Habits(dict[str, str]):
    """Each habit with its first example, such as "'b' at step 3"."""

    _founders: set[Agent] | None = None
    _episodes = 0

    def see(self, moment: Moment, subject: Subject, masked: list[Agent]) -> None:
        """Note what happens at this moment. `subject.moment` is still the one before."""
        self._time, before = moment.time, subject.moment
        self._episodes += before is None
        if masked or moment.inactive or moment.late:
            if moment.time > SURVEY_STEPS or self._episodes > 1:
                self._note("masked late", () if "masked" in self else masked)
            self._note("masked", masked)
            self._note("inactive", moment.inactive)
            self._note("paid after death", moment.late)
        if moment.time <= 1:
            self._see_start(moment, subject)
        if before is None or moment.ended or moment.agents != before.agents:
            self._see_change(moment, subject)
        if subject.ended and "heard when finished" not in self:
            heard = chain(*(subject.given.get(n, ()) for n in ("observations", "rewards", "infos")))
            self._note("heard when finished", filter(subject.ended.__contains__, heard))
        observed = subject.given.get("observations", ())
        if len(observed) > len(moment.acting) + len(moment.final):
            known = {*moment.agents, *moment.ended}
            self._note("observed unlisted", (agent for agent in observed if agent not in known))
        if moment.over:
            self._see_end(moment, subject)

    def _see_start(self, moment: Moment, subject: Subject) -> None:
        if moment.time == 0:
            listed = set(subject.referee.agents if subject.turn_based else moment.agents)
            self._note("absent at reset", (a for a in subject.possible_agents if a not in listed))
            self._note("joins", listed ^ (self._founders or listed))
            self._founders, self._has_died = listed, False
            return
        allowed = {*(self._founders or ()), "__all__"}
        for name, part in subject.given.items():
            extra = {"__common__"} if name == "infos" else set()
            self._note("other keys at first", (key for key in part if key not in allowed | extra))
        infos = subject.given.get("infos", {})
        self._note("odd infos at first", (k for k in infos if not isinstance(infos[k], dict)))

    def _see_change(self, moment: Moment, subject: Subject) -> None:
        listed = set(moment.agents)
        self._has_died |= any(moment.ended.values())
        self._note(
            "joins", (a for a in [*moment.agents, *moment.ended] if a not in (self._founders or ()))
        )
        if moment.over:
            return
        self._note("kept", (a for a in moment.ended if a in listed))
        if moment.agents != subject.possible_agents:
            if "leaves" not in self:
                self._note("leaves", (a for a in subject.possible_agents if a not in listed))
            self._note("out of order", moment.agents)
        if not listed.difference(moment.ended):
            self.setdefault("nobody here", f"step {moment.time}")

    def _see_end(self, moment: Moment, subject: Subject) -> None:
        cut_off = [agent for agent, terminated in moment.ended.items() if not terminated]
        told = {a for a, info in moment.infos.items() if info.get("TimeLimit.truncated")}
        self._note("time limit", (agent for agent in cut_off if agent not in told))  # SB3's key
        self._note("death and time limit", cut_off if self._has_died else ())
        self._note("cut off unseen", subject.lacking("observations", cut_off))
        unflagged = [agent for agent in moment.ended if not flagged(agent, moment)]
        for habit in ("placeholder left", "leaves"):  # only black death ends such an episode
            self._note(habit, (agent for agent in unflagged if agent in moment.terminations))
        if "observations" in subject.given:
            self._note("no last info", subject.lacking("infos", subject.given["observations"]))

    def _note(self, habit: str, agents: Iterable[Agent]) -> None:
        if habit not in self:
            for agent in agents:
                self[habit] = f"{brief(agent)} at step {self._time}"
                return
