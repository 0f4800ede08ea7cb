"""`show(episode)`: the timeline and the scene, with a player."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
import numpy as np
from PIL import Image

from marl_nb.core.lifecycle import Agent, Transition
from marl_nb.draw.scene import Scene
from marl_nb.draw.svg import place, shorten, svg, table
from marl_nb.play.episode import Episode
from marl_nb.widgets.base import Pictured
from marl_nb.widgets.timeline import Timeline

PAGE = 32
"""Rows drawn at once. With more agents, the timeline shows the picked agent's page."""

SIDE = 300
"""The scene's width in pixels."""

STATES = {
    "A": "acting",
    "z": "dormant",
    "r": "dormant",
    "T": "terminated",
    "U": "truncated",
    ".": "absent",
}


class Player(Pictured):
    """Moves a cursor along an episode, and tells what the picked agent saw, did and earned."""

    def __init__(self, episode: Episode, time: int = 0, agent: Agent | None = None) -> None:
        self.episode, self.scripts = episode, episode.scripts()
        self.agents = list(self.scripts)
        if not self.agents:
            raise ValueError("No agent ever appears in this episode, so there is nothing to show.")
        if agent is not None and agent not in self.scripts:
            raise ValueError(f"Agent {agent!r} is not in this episode. See episode.agents.")
        self.time = widgets.IntSlider(time, 0, episode.steps, description="time")
        if agent is None:
            agent = next(iter(episode.moments[self.time.value].acting), self.agents[0])
        self.time.style.description_width = "initial"
        self.time.layout.flex = "1 1 240px"
        play = widgets.Play(time, 0, episode.steps, interval=120)
        widgets.jslink((play, "value"), (self.time, "value"))
        self.pick = widgets.Dropdown(
            options=[(shorten(name, 40), row) for row, name in enumerate(self.agents)],
            value=self.agents.index(agent),
            description="agent",
            layout={"width": "240px"},
        )
        pages = range(0, len(self.agents), PAGE)
        self.page = widgets.Dropdown(
            options=[(f"{i + 1} to {min(i + PAGE, len(self.agents))}", i) for i in pages],
            description="rows",
            layout={"width": "200px"},
        )
        # The rows are sent to the browser once. A frame sends only the marks that lie over them.
        self.rows, self.marks = (
            widgets.HTML(layout={"grid_area": "1 / 1", "margin": "0"}) for _ in range(2)
        )
        self.scene = widgets.HTML(layout={"flex": f"0 0 {SIDE}px" if episode.frames else "0"})
        self.details = widgets.HTML()
        stack = widgets.GridBox([self.rows, self.marks], layout={"flex": "1 1 380px"})
        stack.layout.max_width = "max-content"
        controls = [play, self.time, self.pick, *([self.page] if len(pages) > 1 else [])]
        wrap = {"flex_flow": "row wrap"}
        super().__init__(
            [
                widgets.HBox(controls, layout=wrap),
                widgets.HBox([stack, self.scene], layout=wrap),
                self.details,
            ]
        )
        self._pick_agent()
        self.time.observe(self._draw_frame, "value")
        self.pick.observe(self._pick_agent, "value")
        self.page.observe(self._turn_page, "value")

    def picture(self) -> str:
        timeline = self.timeline
        body = timeline.rows() + timeline.marks(self.time.value, self.agent)
        if not self.episode.frames:
            return timeline.document(body)
        scene, height = self._scene()
        body += place(timeline.width + 8, 0, scene)
        return svg(timeline.width + 8 + SIDE, max(timeline.height, height), body, "An episode")

    def _turn_page(self, _: object = None) -> None:
        if self.pick.value // PAGE * PAGE != self.page.value:
            self.pick.value = self.page.value

    def _pick_agent(self, _: object = None) -> None:
        self.agent = self.agents[self.pick.value]
        self.transitions = self.episode.transitions(self.agent)
        first = self.page.value = self.pick.value // PAGE * PAGE
        shown = {agent: self.scripts[agent] for agent in self.agents[first : first + PAGE]}
        self.timeline = Timeline(shown, 560 if self.episode.frames else 760)
        self.rows.value = self.timeline.document(self.timeline.rows())
        self._draw_frame()

    def _draw_frame(self, _: object = None) -> None:
        time = self.time.value
        # A time belongs to the decision that is open at it; a life's end, to its last decision.
        begun = next((t for t in reversed(self.transitions) if t.step <= time), None)
        current = begun if begun and time <= begun.step + begun.elapsed else None
        span = (current.step, current.step + current.elapsed) if current else None
        self.marks.value = self.timeline.document(self.timeline.marks(time, self.agent, span))
        self.details.value = table(self._facts(time, current))
        if self.episode.frames:
            self.scene.value = self._scene()[0]

    def _facts(self, time: int, current: Transition | None) -> list[tuple[str, str]]:
        state, moment = self.scripts[self.agent][time], self.episode.moments[time]
        saw = did = "nothing"
        if current and state == "A":
            saw, did = _brief(current.observation), _brief(current.action)
        elif self.agent in moment.final:
            saw = _brief(moment.final[self.agent])
        reward = moment.rewards.get(self.agent)
        return [
            (f"at time {time}", f"{shorten(self.agent, 60)} is {STATES[state]}"),
            ("earned", "nothing" if reward is None else _brief(reward)),
            ("saw", saw),
            ("did", did),
            ("transition", _describe(current) if current else "none"),
        ]

    def _scene(self) -> tuple[str, float]:
        """The scene at the cursor, `SIDE` pixels wide, and its height."""
        frame = self.episode.frames[self.time.value]
        if isinstance(frame, Scene):
            width, height, body = frame.width, frame.height, frame.svg(self.agent)
        else:
            width, height = Image.open(io.BytesIO(frame)).size
            source = f"data:image/jpeg;base64,{base64.b64encode(frame).decode()}"
            body = f'<image width="{width}" height="{height}" href="{source}"/>'
        scale = SIDE / width
        body = f'<svg width="{width}" height="{height}" overflow="visible">{body}</svg>'
        body = f'<g transform="scale({scale:.4f})">{body}</g>'
        return svg(SIDE, height * scale, body, "The scene"), height * scale


def _describe(t: Transition) -> str:
    ending = "terminated" if t.terminated else "truncated" if t.truncated else "decides again"
    return (
        f"life {t.life}, decided at time {t.step}, reward {t.reward:.3g} in all, "
        f"{ending} at time {t.step + t.elapsed}"
    )


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return shorten(", ".join(f"{key}: {_brief(part)}" for key, part in value.items()), 300)
    if isinstance(value, np.ndarray) and value.size > 24:
        if value.ndim == 1 and np.count_nonzero(value) == 1:
            return f"{value.size} numbers, all zero but entry {np.flatnonzero(value)[0]}"
        return f"an array of shape {value.shape}, starting {_brief(value.ravel()[:8])}"
    if isinstance(value, np.ndarray) and value.ndim:
        return f"[{' '.join(map(_brief, value))}]"
    return f"{value:.3g}" if isinstance(value, (float, np.floating)) else shorten(value, 300)


def show(episode: Episode, *, time: int = 0, agent: Agent | None = None) -> Player:
    """The episode's timeline and scene, with a player that starts at `time` and on `agent`."""
    if not isinstance(episode, Episode):
        raise TypeError(
            f"show takes an Episode, not {type(episode).__name__}. Write show(record(env))."
        )
    return Player(episode, time, agent)
