"""One episode told three ways: as a timeline, as transitions, and as the dicts of one step."""

from collections.abc import Sequence
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np

from marl_nb.core.lifecycle import STEP_RETURNS, Agent, Moment, Transition
from marl_nb.draw.svg import BLUE, GREEN, INK, ORANGE, RED, place, svg, text
from marl_nb.envs.scripted import ScriptedEnv
from marl_nb.envs.tracking import TrackingEnv, nearest_neighbour
from marl_nb.play.episode import Episode, record
from marl_nb.widgets.base import Pictured
from marl_nb.widgets.timeline import Timeline

WIDTH, LINE, ARC_ROW = 760, 19, 34
COLUMNS = (4, 74, 160, 304, 372, 468, 556)
ARC_AGENTS = 3
MAX_SCRIPT = 40
"""The longest script that the picture has room for."""


class Explorer(Pictured):
    """Records `play()` afresh whenever one of `settings`, or the style, changes."""

    def __init__(self, settings: Sequence[widgets.ValueWidget], style: str, time: int) -> None:
        self.dormancy = widgets.ToggleButtons(
            options=[("flag style", "flag"), ("pool style", "pool")],
            value=style,
            style={"button_width": "90px"},
        )
        self.episode = self.play()
        self.time = widgets.IntSlider(time, 0, self.episode.steps, description="time")
        self.problem, self.view = widgets.HTML(), widgets.HTML(self.picture())
        wrap = {"flex_flow": "row wrap"}
        super().__init__(
            [
                widgets.HBox(settings, layout=wrap),
                widgets.HBox([self.time, self.dormancy], layout=wrap),
                self.problem,
                self.view,
            ]
        )
        for control in (*settings, self.dormancy):
            control.observe(self._replay, "value")
        self.time.observe(self._draw, "value")

    def play(self) -> Episode:
        """The episode that the controls ask for. A ValueError is shown to the learner."""
        raise NotImplementedError

    def picture(self) -> str:
        episode, time = self.episode, self.time.value
        timeline = Timeline(episode.scripts(), WIDTH)
        parts, y = [timeline.rows(), timeline.marks(time, None)], timeline.height + 8

        parts.append(text(4, y, _census(episode), font_weight="bold"))
        for agent in episode.agents[:ARC_AGENTS]:
            y += ARC_ROW
            parts.append(text(timeline.left - 8, y, agent, text_anchor="end", font_size=11))
            parts += [place(0, y, _arc(t, timeline, time)) for t in episode.transitions(agent)]

        y += ARC_ROW
        moment = episode.moments[time]
        call = f"step number {time}" if time else "reset"
        parts.append(text(4, y, f"What {call} returned", font_weight="bold"))
        for index, row in enumerate(dict_rows(moment)):
            y += LINE
            for x, cell in zip(COLUMNS, row, strict=True):
                quiet = index == 0 or cell in ("no entry", "False", "no", "–")
                parts.append(text(x, y, cell, opacity=0.6 if quiet else 1))
        return svg(WIDTH, y + 10, "".join(parts), "An episode, its transitions and one step")

    def _replay(self, _: object) -> None:
        try:
            self.episode = self.play()
        except ValueError as error:  # a script is often wrong while it is being typed
            self.problem.value = f'<span style="color:{RED}">✗ {escape(str(error))}</span>'
            return
        self.problem.value = ""
        self.time.max = self.episode.steps
        self._draw()

    def _draw(self, _: object = None) -> None:
        self.view.value = self.picture()


class ScriptExplorer(Explorer):
    """The learner types a script for each of two agents."""

    def __init__(
        self, a: str = "AAAAAAAAAAU", b: str = "AArrzAT..AU", style: str = "flag", time: int = 2
    ) -> None:
        self.scripts = {
            agent: widgets.Text(script, description=f"agent {agent}")
            for agent, script in {"a": a, "b": b}.items()
        }
        super().__init__(list(self.scripts.values()), style, time)

    def play(self) -> Episode:
        scripts = {agent: field.value.strip() for agent, field in self.scripts.items()}
        if max(map(len, scripts.values())) > MAX_SCRIPT:
            raise ValueError(f"There is room for scripts of {MAX_SCRIPT} characters.")
        return record(ScriptedEnv(scripts, self.dormancy.value))


class TrackingExplorer(Explorer):
    """The learner sets how often targets enter, and how much of the scene is hidden."""

    def __init__(
        self, birth_rate: float = 0.1, occlusion: float = 0.25, style: str = "flag", time: int = 13
    ) -> None:
        self.birth_rate, self.occlusion = (
            widgets.FloatSlider(value, min=0, max=0.5, step=0.05, description=name)
            for name, value in (("birth rate", birth_rate), ("occlusion", occlusion))
        )
        super().__init__([self.birth_rate, self.occlusion], style, time)

    def play(self) -> Episode:
        rates = {"birth_rate": self.birth_rate.value, "occlusion": self.occlusion.value}
        return record(TrackingEnv(self.dormancy.value, max_cycles=60, **rates), nearest_neighbour)


def dict_rows(moment: Moment) -> list[list[str]]:
    """A header, then a row for each agent that is spoken of or has a transition that ends now."""
    dicts = [getattr(moment, name) for name in STEP_RETURNS]
    agents = dict.fromkeys([*moment.agents, *(agent for entries in dicts for agent in entries)])
    rows = [["agent", "in env.agents", *STEP_RETURNS]]
    for agent in sorted(agents, key=lambda name: (len(str(name)), str(name))):
        cells = [_cell(entries, agent) for entries in dicts]
        if moment.time == 0:  # reset returns only observations and infos
            cells[1:4] = "–––"
        rows.append([str(agent), "yes" if agent in moment.agents else "no", *cells])
    return rows


def _cell(entries: Any, agent: Agent) -> str:
    if agent not in entries:
        return "no entry"
    value = entries[agent]
    if not isinstance(value, np.ndarray):
        return f"{value:.2g}" if isinstance(value, float) else str(value)
    if np.isnan(value).all():
        return "[nan nan …]"
    if value.sum() == 1 == np.count_nonzero(value):
        return f"one-hot, entry {value.argmax()}"
    return f"[{' '.join(f'{x:.2f}' for x in value[:3])} …]"


def _census(episode: Episode) -> str:
    transitions = episode.transitions()
    lives = sum(t.terminated or t.truncated for t in transitions)
    sleeps = sum(t.elapsed > 1 for t in transitions)
    some = " (first three agents)" * (len(episode.agents) > ARC_AGENTS)
    return (
        f"Transitions: {len(transitions)}, of which {sleeps} across a sleep. Lives: {lives}. "
        f"Each arc is one transition{some}."
    )


def _arc(t: Transition, timeline: Timeline, time: int) -> str:
    """From the decision to the transition's end, with its reward on top if there is room."""
    start, end = timeline.x(t.step + 0.5), timeline.x(t.step + t.elapsed + 0.5)
    colour = RED if t.terminated else GREEN if t.truncated else ORANGE if t.elapsed > 1 else BLUE
    weight = 3 if t.step < time <= t.step + t.elapsed else 1.2
    parts = [
        f'<path d="M{start:.1f} 0Q{(start + end) / 2:.1f} -20 {end:.1f} 0" fill="none" '
        f'stroke="{colour}" stroke-width="{weight}"/>',
        f'<circle cx="{start:.1f}" r="2" fill="{INK}"/>',
    ]
    if end - start > 15:
        parts.append(text((start + end) / 2, -14, f"{t.reward:.2g}", text_anchor="middle"))
    if t.terminated or t.truncated:
        parts.append(text(end + 3, 4, "T" if t.terminated else "U", colour, font_weight="bold"))
    return "".join(parts)
