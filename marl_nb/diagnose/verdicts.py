"""What can train an environment as it is, going by what its agents were seen to do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gymnasium import spaces

from marl_nb.core.kinds import death_hider
from marl_nb.core.lifecycle import Agent, Moment
from marl_nb.diagnose.findings import Finding, brief
from marl_nb.diagnose.subject import Subject
from marl_nb.diagnose.watcher import flagged

TRAINERS = {
    "supersuit": "SB3's PPO, through the SuperSuit recipe",
    "rllib": "RLlib, with nothing but its own adapter",
    "marl_nb.sb3": "marl_nb.sb3.SharedPPO",
    "marl_nb.rllib": "marl_nb.rllib.ppo_config",
}

Answer = Literal["yes", "inexact", "no"]
Reasons = Iterator[tuple[Answer, str]]


@dataclass(frozen=True)
class Verdict:
    """With "inexact" it runs, on transitions that are not the true ones. With "no" it raises,
    or never plays a whole episode. The reasons that come with "yes" say what to set up."""

    answer: Answer
    reasons: list[str]


class Habits(dict[str, str]):
    """What agents were seen to do, each with its first example, such as "'b' at step 3"."""

    def see(self, moment: Moment, subject: Subject) -> None:
        """Note what happens at this moment."""
        listed = set(moment.agents)
        if moment.time == 0:
            self._founders = listed
            self._dead: list[Agent] = []
            self._ended: set[Agent] = set()
        seen: dict[str, Any] = {
            "absent at reset": moment.time == 0
            and [a for a in subject.possible_agents if a not in listed],
            "joins": [a for a in moment.agents if a not in self._founders],
            "reborn": [a for a in moment.acting if a in self._ended],
            "inactive": moment.inactive,
            "masked": [a for a in moment.acting if moment.mask(a) is not None],
        }
        self._ended.update(moment.ended)
        self._dead += [agent for agent, terminated in moment.ended.items() if terminated]
        if moment.over:
            cut_off = [agent for agent, terminated in moment.ended.items() if not terminated]
            told = {a for a, info in moment.infos.items() if info.get("TimeLimit.truncated")}
            seen["time limit"] = [agent for agent in cut_off if agent not in told]  # SB3's key
            seen["death and time limit"] = self._dead and cut_off
            seen["cut off unseen"] = [a for a in cut_off if subject.lacks("observations", a)]
            seen["placeholder left"] = [
                a for a in moment.ended if a in moment.terminations and not flagged(a, moment)
            ]
        else:
            seen["kept"] = [a for a in moment.ended if a in listed]
            seen["leaves"] = [a for a in subject.possible_agents if a not in listed]
            seen["out of order"] = moment.agents != subject.possible_agents and moment.agents
            if not listed.difference(moment.ended):
                self.setdefault("nobody here", f"step {moment.time}")
        for habit, agents in seen.items():
            if agents and habit not in self:
                self[habit] = f"{brief(agents[0])} at step {moment.time}"


def verdicts(subject: Subject | None, habits: Habits, found: list[Finding]) -> dict[str, Verdict]:
    """A verdict for each of `TRAINERS`."""
    if subject is None or any(finding.severity == "error" for finding in found):
        return {trainer: Verdict("no", ["Mend the errors first."]) for trainer in TRAINERS}
    codes = {finding.code for finding in found}
    result = {}
    for trainer, rules in zip(TRAINERS, (_supersuit, _rllib, _our_sb3, _our_rllib), strict=True):
        reasons = list(rules(subject, habits, codes))
        answers = {answer for answer, _ in reasons}
        worst: Answer = "no" if "no" in answers else "inexact" if "inexact" in answers else "yes"
        shown = [why for answer, why in reasons if worst != "no" or answer == "no"]
        result[trainer] = Verdict(worst, shown)
    return result


def _supersuit(subject: Subject, habits: Habits, codes: set[str]) -> Reasons:
    """`black_death_v3` if anyone leaves, then `pettingzoo_env_to_vec_env_v1` and a concat."""
    if subject.is_rllib:
        yield "no", "It takes only PettingZoo environments."
        return
    yield from _both_stock_tools(subject, habits, codes)
    yield from _one_network(subject)
    if not subject.possible_agents:
        yield "no", "It makes one row for each of `possible_agents`, and there are none."
    if not hasattr(subject.env, "metadata") or not hasattr(subject.env.unwrapped, "render_mode"):
        yield (
            "no",
            "It reads `metadata` and `render_mode`. Set both, to `{}` and `None` if need be.",
        )
    if "missing-info" in codes and "leaves" not in habits:
        yield "no", "It writes into each agent's info at the end of an episode."
    if at := habits.get("absent at reset"):
        yield "no", (
            f'An agent is not there at reset ({at}), which raises "environment has agent death" '
            "with or without `black_death_v3`. `FixedRoster` gets it running."
        )  # fmt: skip
    elif "out of order" in habits and "leaves" not in habits:
        yield "no", "It needs `agents` in the same order as `possible_agents`."
    if at := habits.get("nobody here"):
        yield "no", f"It ends the episode when nobody is here ({at})."
    if at := habits.get("leaves"):
        if not all(isinstance(s, spaces.Box) for s in _spaces(subject, "observation")):
            yield "no", "Agents leave, and `black_death_v3` takes only `Box` observations."
        yield "inexact", (
            f"An agent leaves ({at}), so it needs `black_death_v3`, which trains on zeros in its "
            "place, flags no death, and steps the finished environment once more."
        )  # fmt: skip
    elif at := habits.get("kept"):
        yield "inexact", f"It goes on training a finished agent that stays listed ({at})."
    if at := habits.get("time limit"):
        yield "inexact", f"It counts the time limit as a death ({at})."


def _rllib(subject: Subject, habits: Habits, codes: set[str]) -> Reasons:
    """`ParallelPettingZooEnv`, or no adapter at all for a `MultiAgentEnv`."""
    observation_spaces = _spaces(subject, "observation")
    if not all(isinstance(s, spaces.Box) and len(s.shape) == 1 for s in observation_spaces):
        yield (
            "yes",
            "Observations are not flat vectors, so it needs a connector or a module for them.",
        )
    yield from _separate_policies(subject, "policy_mapping_fn")
    if subject.is_rllib:
        if "cut-off-read-as-death" in codes:
            yield "inexact", "Once any agent has died, it counts the time limit as a death too."
        if "masked" in habits:
            yield (
                "yes",
                "Its default module ignores action masks, so it needs one that applies them.",
            )
        return
    yield from _both_stock_tools(subject, habits, codes)
    if codes & {"reward-type", "flag-type", "unknown-agent"}:
        yield "no", "Its pre-check refuses the values or the keys that are warned of above."
    if at := habits.get("joins"):
        yield "no", f"It has no space for an agent that joins after the reset ({at})."
    if at := habits.get("reborn") or habits.get("kept"):
        yield "no", f"It raises when it hears of an agent again after its life ended ({at})."
    if at := habits.get("nobody here"):
        yield "no", f"It ends the episode when nobody is here ({at})."
    if at := habits.get("cut off unseen") or habits.get("placeholder left"):
        yield "no", f"It raises when a life is cut off with no last observation ({at})."
    if at := habits.get("death and time limit"):
        yield "inexact", f"Once any agent has died, it counts the time limit as a death too ({at})."


def _both_stock_tools(subject: Subject, habits: Habits, codes: set[str]) -> Reasons:
    if "black" in (death_hider(subject.env) or "").lower():
        yield "inexact", "Black death hides every death, and its zeros are trained on as if real."
    if "reset-arguments" in codes:
        yield "no", "It calls `reset` with `options`."
    if at := habits.get("inactive"):
        yield "inexact", (
            f"It ignores `active`, and trains on a dormant agent's placeholder ({at}). "
            "A placeholder that holds NaN will crash it."
        )  # fmt: skip
    if "masked" in habits:
        yield "inexact", "It ignores the action masks, and sends forbidden actions."


def _our_sb3(subject: Subject, habits: Habits, codes: set[str]) -> Reasons:
    yield from _both_of_ours(subject, codes)
    yield from _one_network(subject)


def _our_rllib(subject: Subject, habits: Habits, codes: set[str]) -> Reasons:
    yield from _both_of_ours(subject, codes)
    yield from _separate_policies(subject, "policy_of")
    if not all(space.is_np_flattenable for space in _spaces(subject, "observation")):
        yield "no", "It needs observations of a fixed size."


def _both_of_ours(subject: Subject, codes: set[str]) -> Reasons:
    if wrapper := death_hider(subject.env):
        yield "no", f"`{wrapper}` hides deaths. Take it off: this trainer does not need it."
    if "gymnasium-wrapper" in codes:
        yield "no", "Take the Gymnasium wrapper off."
    if "same-instance" in codes:
        yield "no", "It needs a new environment from each call of `make_env`."


def _one_network(subject: Subject) -> Reasons:
    """What SB3's PPO asks of the spaces."""
    arrays = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    pads = {"observation": "PadObservationsParallelV1", "action": "PadActionSpaceParallelV1"}
    for kind, wrapper in pads.items():
        if len(_spaces(subject, kind)) > 1:
            yield (
                "no",
                f"The agents' {kind} spaces differ. Pad them, with PettingZoo's `{wrapper}`.",
            )
    for space in _spaces(subject, "observation")[:1]:
        parts = space.values() if isinstance(space, spaces.Dict) else [space]
        if not all(isinstance(part, arrays) for part in parts):
            yield "no", "SB3 reads only arrays and ints, or one flat `Dict` of them."
    for space in _spaces(subject, "action")[:1]:
        if (
            not isinstance(space, arrays)
            or isinstance(space, spaces.Box)
            and not space.is_bounded()
        ):
            yield "no", "SB3 needs discrete actions, or a `Box` with finite bounds."


def _separate_policies(subject: Subject, option: str) -> Reasons:
    if any(len(_spaces(subject, kind)) > 1 for kind in ("observation", "action")):
        yield "yes", f"The agents' spaces differ, so give each kind its own policy with `{option}`."


def _spaces(subject: Subject, kind: str) -> list[Any]:
    """The first agent's space, and one that differs from it if there is any."""
    first, *others = subject.spaces_seen(f"{kind}_space") or [None]
    different = next((s for s in others if s is not first and s != first), None)
    return [space for space in (first, different) if space is not None]
