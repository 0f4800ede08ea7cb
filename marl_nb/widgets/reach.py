"""Which rewards reach one decision, under each objective."""

from collections.abc import Mapping

import ipywidgets as widgets

from marl_nb.core.lifecycle import Agent
from marl_nb.draw.svg import BLUE, GREY, INK, ORANGE, RED, place, shorten, svg, text
from marl_nb.play.episode import Episode
from marl_nb.widgets.base import Pictured

OBJECTIVES = ("own", "shared reward", "team")
LEFT, PANEL, GUTTER, TOP, ROW = 56, 324, 28, 34, 26


def shares(
    episode: Episode, agent: Agent, time: int, objective: str
) -> dict[tuple[Agent, int], float]:
    """How much of each reward, by whom and when it is paid, counts for `agent`'s decision.

    A shared reward is split equally among those who have an entry in that step's rewards.
    """
    found: dict[tuple[Agent, int], float] = {}
    if time > episode.steps or agent not in episode.moments[time].acting:
        return found
    for moment in episode.moments[time + 1 :]:
        for payee in moment.paid:
            if objective != "own" or payee == agent:
                split = len(moment.rewards) if objective == "shared reward" else 1
                found[payee, moment.time] = 1 / split
        if objective != "team" and agent in moment.ended:
            break
    return found


class Reach(Pictured):
    """Episodes side by side, with the rewards that count for one decision lit up."""

    def __init__(self, episodes: Mapping[str, Episode], agent: Agent, time: int) -> None:
        self.episodes = episodes
        self.agents = list(dict.fromkeys(a for e in episodes.values() for a in e.agents))
        self.steps = max(episode.steps for episode in episodes.values())
        paid = (r for e in episodes.values() for m in e.moments for r in m.paid.values())
        self.largest = max(map(abs, paid), default=1)
        self.objective = widgets.ToggleButtons(options=OBJECTIVES)
        self.agent = widgets.Dropdown(options=self.agents, value=agent, description="decision of")
        self.time = widgets.IntSlider(time, 0, self.steps - 1, description="at time")
        view = self.live_picture(self.objective, self.agent, self.time)
        super().__init__([self.objective, widgets.HBox([self.agent, self.time]), view])

    def picture(self) -> str:
        floor = TOP + ROW * len(self.agents)
        parts = [text(LEFT - 8, floor + 14, "time", text_anchor="end", opacity=0.7)]
        for row, agent in enumerate(self.agents):
            parts.append(text(LEFT - 8, _y(row) + 4, shorten(agent, 7), text_anchor="end"))
        for column, (title, episode) in enumerate(self.episodes.items()):
            parts.append(place(LEFT + column * (PANEL + GUTTER), 0, self._panel(title, episode)))
        key = _dot(6, 0, 5, lit=True) + text(16, 4, "a reward that counts")
        key += _dot(166, 0, 5, lit=False) + text(176, 4, "one that does not")
        key += _frame(312, 0) + text(328, 4, "the decision")
        key += _cross(436, 0) + text(448, 4, "a death")
        parts.append(place(LEFT, floor + 74, key))
        width = LEFT + len(self.episodes) * (PANEL + GUTTER) - GUTTER
        return svg(width, floor + 90, "".join(parts), "Which rewards reach a decision")

    def _panel(self, title: str, episode: Episode) -> str:
        def x(time: float) -> float:
            return PANEL * (time + 0.5) / (self.steps + 1)

        chosen, when, floor = self.agent.value, self.time.value, TOP + ROW * len(self.agents)
        counted = shares(episode, chosen, when, self.objective.value)
        parts, total = [text(0, 18, title, font_weight="bold", font_size=13)], 0.0
        for row, agent in enumerate(self.agents):
            there = [m for m in episode.moments if agent in m.agents or agent in m.ended]
            if there:
                line = f"M{x(there[0].time):.1f} {_y(row)}H{x(there[-1].time):.1f}"
                parts.append(f'<path d="{line}" stroke="{INK}" opacity=".25"/>')
            for moment in there:
                reward, share = moment.paid.get(agent, 0), counted.get((agent, moment.time), 0)
                radius = 10 * (abs(reward) / self.largest) ** 0.5
                total += share * reward
                if reward:
                    parts.append(_dot(x(moment.time), _y(row), radius, lit=share > 0))
                if moment.ended.get(agent) and not moment.over:
                    parts.append(_cross(x(moment.time), _y(row)))
        for time in range(0, self.steps + 1, 1 + self.steps // 10):
            parts.append(text(x(time), floor + 14, time, text_anchor="middle", opacity=0.7))
        if when <= episode.steps and chosen in episode.moments[when].acting:
            parts.append(_frame(x(when), _y(self.agents.index(chosen))))
            words = f"return under “{self.objective.value}”: {total:.1f}"
            words += ", its part" if min(counted.values(), default=1) < 1 else ""
        else:
            words = f"{chosen} makes no decision at time {when}"
        return "".join(parts) + text(0, floor + 44, words, font_size=15)


def _y(row: int) -> float:
    return TOP + ROW * (row + 0.5)


def _dot(x: float, y: float, radius: float, lit: bool) -> str:
    paint = f'fill="{ORANGE}"' if lit else f'fill="{GREY}" opacity=".4"'
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" {paint}/>'


def _frame(x: float, y: float) -> str:
    paint = f'fill="none" stroke="{BLUE}" stroke-width="2"'
    return f'<rect x="{x - 11:.1f}" y="{y - 11:.1f}" width="22" height="22" rx="4" {paint}/>'


def _cross(x: float, y: float) -> str:
    return (
        f'<path d="M{x - 5:.1f} {y - 5:.1f}l10 10m0 -10l-10 10" stroke="{RED}" stroke-width="2.4"/>'
    )
