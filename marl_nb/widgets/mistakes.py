"""Three classic mistakes in PPO's bookkeeping, and the values that a critic learns from each."""

from typing import NamedTuple

import ipywidgets as widgets
import numpy as np

from marl_nb.core.advantages import advantages
from marl_nb.draw.svg import BLUE, INK, ORANGE, RED, place, svg, text
from marl_nb.envs.scripted import ScriptedEnv
from marl_nb.play.episode import Episode, record
from marl_nb.widgets.base import Pictured
from marl_nb.widgets.timeline import Timeline

SCRIPT = "AAAT.AArzzzzAAU"
WIDTH, BARS = 760, 130


class Values(NamedTuple):
    """For each decision: its value is `rewards`, plus `factors` times the value at time `ends`."""

    rewards: np.ndarray
    factors: np.ndarray
    ends: np.ndarray
    values: np.ndarray


def learned(
    episode: Episode,
    gamma: float,
    *,
    limit_kills: bool = False,
    lives_join: bool = False,
    gap_is_free: bool = False,
) -> Values:
    """What a critic that tells all times apart settles on, in an episode of one id.

    A life that is cut off is taken to go on earning 1 a step.
    """
    decisions = episode.transitions()
    starts = np.array([t.step for t in decisions])
    ends = starts + [t.elapsed for t in decisions]
    goes_on = np.array([lives_join or not (t.terminated or t.truncated) for t in decisions])
    goes_on[-1] = False
    ends[goes_on] = starts[1:][goes_on[:-1]]
    elapsed = np.ones_like(starts) if gap_is_free else ends - starts
    paid = np.array([moment.team_reward for moment in episode.moments])
    late = (1.0 if gap_is_free else gamma) ** np.arange(len(paid))
    rewards = np.array(
        [paid[a + 1 : b + 1] @ late[: b - a] for a, b in zip(starts, ends, strict=True)]
    )
    bootstraps = np.array([t.truncated and not limit_kills for t in decisions]) & ~goes_on
    successors = np.where(goes_on, np.arange(len(starts)) + 1, -1)
    # With lambda 1 and values of 0, an advantage is the whole discounted return.
    values = advantages(
        rewards, 0 * rewards, bootstraps / (1 - gamma), elapsed, successors, gamma, 1
    )
    return Values(rewards, (goes_on | bootstraps) * gamma**elapsed, ends, values)


class Mistakes(Pictured):
    """The value of each decision of `SCRIPT`, as it should be and with the ticked mistakes."""

    def __init__(
        self, limit_kills: bool = False, lives_join: bool = False, gap_is_free: bool = False
    ) -> None:
        self.episode = record(ScriptedEnv({"id": SCRIPT}, "pool"))
        self.switches = {
            name: widgets.Checkbox(on, description=words, indent=False, layout={"width": "190px"})
            for name, on, words in (
                ("limit_kills", limit_kills, "a time limit is a death"),
                ("lives_join", lives_join, "lives run together"),
                ("gap_is_free", gap_is_free, "a gap costs nothing"),
            )
        }
        self.gamma = widgets.FloatSlider(0.9, min=0.5, max=0.98, step=0.02, description="gamma")
        self.gamma.style.description_width = "initial"
        boxes = list(self.switches.values())
        view = self.live_picture(*boxes, self.gamma)
        super().__init__([widgets.HBox(boxes, layout={"flex_flow": "row wrap"}), self.gamma, view])

    def picture(self) -> str:
        gamma, ticked = self.gamma.value, {name: box.value for name, box in self.switches.items()}
        true, got = learned(self.episode, gamma), learned(self.episode, gamma, **ticked)
        timeline, scale = Timeline(self.episode, WIDTH), BARS / (1 / (1 - gamma) + 1)
        made = [box.description for box in self.switches.values() if box.value]
        title = f"gamma {gamma:.2f} and " + (
            f"these mistakes: {'; '.join(made)}" if made else "no mistake"
        )
        floor = BARS + 66
        parts = [
            text(4, 14, f"Values with {title}", font_weight="bold"),
            text(4, 32, "Bars: what the critic learns. Outlines: the truth.", opacity=0.7),
            text(timeline.left - 8, floor - 4, "value", text_anchor="end", opacity=0.7),
            text(timeline.left - 8, floor + 16, "truth", text_anchor="end", opacity=0.7),
            text(timeline.left - 8, floor + 36, "earns", text_anchor="end", opacity=0.7),
            place(0, floor + 106, timeline.rows()),
            text(
                4,
                floor + 94,
                "A decision is worth what it earns, plus the value that its arc leads to, times "
                "the arc's factor.",
                opacity=0.7,
            ),
        ]
        for row, decision in enumerate(self.episode.transitions()):
            x, end = timeline.x(decision.step + 0.5), timeline.x(got.ends[row] + 0.5)
            parts.append(place(x, floor, _bar(got.values[row], true.values[row], scale)))
            changed = not np.isclose(got.rewards[row], true.rewards[row])
            earns = f"{got.rewards[row]:.3g}"
            parts.append(text(x, floor + 36, earns, RED if changed else INK, text_anchor="middle"))
            changed = not np.isclose(got.factors[row], true.factors[row])
            parts.append(place(x, floor + 42, _arc(end - x, got.factors[row], changed)))
        label = f"The values that a critic learns, with {title}"
        return svg(WIDTH, floor + 96 + timeline.height, "".join(parts), label)


def _bar(value: float, true: float, scale: float) -> str:
    def box(height: float, paint: str) -> str:
        return f'<rect x="-15" width="30" y="{-height:.1f}" height="{height:.1f}" {paint}/>'

    colour = BLUE if np.isclose(value, true) else ORANGE
    return (
        box(scale * value, f'fill="{colour}"')
        + box(scale * true, f'fill="none" stroke="{INK}" stroke-dasharray="3 2" opacity=".6"')
        + text(0, -scale * value - 5, f"{value:.1f}", text_anchor="middle", font_weight="bold")
        + text(0, 16, f"{true:.1f}", text_anchor="middle", opacity=0.7)
    )


def _arc(length: float, factor: float, changed: bool) -> str:
    paint = f'stroke="{RED}" stroke-width="2.5"' if changed else f'stroke="{INK}" opacity=".6"'
    dashes = "none" if factor else "1 4"
    return (
        f'<path d="M2 0Q{length / 2:.1f} 24 {length - 2:.1f} 0" fill="none" {paint} '
        f'stroke-dasharray="{dashes}"/>'
    ) + text(length / 2, 27, f"×{factor:.2g}", RED if changed else INK, text_anchor="middle")
