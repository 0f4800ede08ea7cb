"""The timeline: one row for each agent, one column for each time."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from marl_nb.core.lifecycle import Agent
from marl_nb.draw.svg import BLUE, GREEN, INK, ORANGE, RED, image, place, shorten, svg, text

ROW, TOP, BOTTOM, RIGHT = 16, 26, 34, 14
MAX_CELL = 44


class Timeline:
    """Draws scripts, such as those of `Episode.scripts()`. Shape alone tells the states apart."""

    def __init__(self, scripts: Mapping[Any, str], width: int = 560) -> None:
        self.scripts, self.width = scripts, width
        self.times = max(map(len, scripts.values()), default=1)
        self.labels = [shorten(agent, 19) for agent in scripts]
        self.left = 14 + 7 * max(map(len, [*self.labels, "time"]))
        self.cell = min(MAX_CELL, (width - self.left - RIGHT) / self.times)
        self.height = TOP + ROW * len(scripts) + BOTTOM

    def x(self, time: float) -> float:
        """The left edge of a time's column."""
        return self.left + time * self.cell

    def y(self, agent: Agent) -> float:
        """The middle of an agent's row."""
        return TOP + ROW * (list(self.scripts).index(agent) + 0.5)

    def svg(self, cursor: int | None = None, picked: Agent | None = None) -> str:
        """The whole picture, with a cursor at one time and a band behind one agent."""
        return self.document(self.rows() + self.marks(cursor, picked))

    def __repr__(self) -> str:
        return "\n".join(f"{script}  {agent}" for agent, script in self.scripts.items())

    def _repr_html_(self) -> str:
        return image(self.svg())

    def document(self, body: str) -> str:
        label = f"Timeline of {len(self.scripts)} agents over {self.times - 1} steps"
        return svg(self.width, self.height, body, label)

    def rows(self) -> str:
        """All that stays still: the legend, the rows and the time axis."""
        parts = [self._legend(), self._axis()]
        for row, (label, script) in enumerate(zip(self.labels, self.scripts.values(), strict=True)):
            name = text(self.left - 8, 4, label, text_anchor="end", font_size=11)
            parts.append(
                place(0, TOP + ROW * (row + 0.5), name + _row(script, self.left, self.cell))
            )
        return "".join(parts)

    def marks(
        self, cursor: int | None, picked: Agent | None, span: tuple[int, int] | None = None
    ) -> str:
        """All that moves. `span` frames the picked agent's row from one time to another."""
        parts = []
        if picked is not None:
            top = self.y(picked) - ROW / 2
            parts.append(
                f'<rect y="{top}" width="{self.width}" height="{ROW}" fill="{INK}" opacity=".1"/>'
            )
            if span:
                parts.append(
                    f'<rect x="{self.x(span[0]):.1f}" y="{top}" height="{ROW}" rx="2" fill="none" '
                    f'width="{(span[1] - span[0]) * self.cell:.1f}" stroke="{INK}"/>'
                )
        if cursor is not None:
            parts.append(
                f'<path d="M{self.x(cursor + 0.5):.1f} {TOP - 3}V{self.height - BOTTOM + 3}" '
                f'stroke="{INK}" stroke-width="1.5"/>'
            )
        return "".join(parts)

    def _axis(self) -> str:
        rough = max(1, 34 / self.cell)
        decade = 10 ** math.floor(math.log10(rough))
        every = next(decade * k for k in (1, 2, 5, 10) if decade * k >= rough)
        floor = self.height - BOTTOM
        parts = [text(self.left - 8, floor + 18, "time", text_anchor="end", opacity=0.7)]
        for time in range(0, self.times, every):
            x = self.x(time + 0.5)
            parts.append(f'<path d="M{x:.1f} {TOP}V{floor + 4}" stroke="{INK}" opacity=".1"/>')
            parts.append(text(x, floor + 18, time, text_anchor="middle", opacity=0.7))
        return "".join(parts)

    def _legend(self) -> str:
        entries = [("A", "acting"), ("z", "dormant"), ("r", "dormant, paid")]
        entries += [("T", "terminated"), ("U", "truncated"), (".", "absent")]
        shown = [e for e in entries if e[0] != "r" or any("r" in s for s in self.scripts.values())]
        parts, x = [_birth(4), text(10, 4, "born", font_size=11)], 46.0
        for state, name in shown:
            parts += [*_runs(state, x, 14), text(x + 18, 4, name, font_size=11)]
            x += 32 + 5.6 * len(name)
        scale = min(1, self.width / x)
        return f'<g transform="scale({scale:.2f})">{place(2, 10, "".join(parts))}</g>'


def _row(script: str, left: float, cell: float) -> str:
    births = (_birth(left + life.start() * cell) for life in re.finditer("A[Azr]*", script))
    return "".join((*_runs(script, left, cell), *births))


def _birth(x: float) -> str:
    return f'<path d="M{x:.1f} -7v14" stroke="{INK}" stroke-width="1.5"/>'


def _runs(script: str, left: float, cell: float) -> Iterator[str]:
    """One path for each state, so that a long row costs the browser no more than a short one."""

    def segments(pattern: str, gap: float = 0) -> str:
        return "".join(
            f"M{left + run.start() * cell:.1f} 0h{len(run[0]) * cell - gap:.2f}"
            for run in re.finditer(pattern, script)
        )

    def symbols(state: str, shape: str) -> str:
        times = (found.start() for found in re.finditer(state, script))
        return "".join(f"M{left + (time + 0.5) * cell:.1f} 0{shape}" for time in times)

    paths = [
        (segments(r"\.+"), f'stroke="{INK}" opacity=".3" stroke-dasharray="1 3"'),
        (segments("[zr]+"), f'stroke="{ORANGE}" stroke-width="2.5"'),
        (segments("A", 1) if cell >= 10 else segments("A+"), f'stroke="{BLUE}" stroke-width="10"'),
        (symbols("r", "m-4 0l4 -4l4 4l-4 4z"), f'fill="{ORANGE}"'),
        (symbols("T", "m-4 -4l8 8m0 -8l-8 8"), f'stroke="{RED}" stroke-width="2.2"'),
        (symbols("U", "m-3 -5l8 5l-8 5z"), f'stroke="{GREEN}" stroke-width="1.8" fill="none"'),
    ]
    return (f'<path d="{path}" {paint}/>' for path, paint in paths if path)
