"""A learning curve that grows while training runs."""

import math
import time
from collections.abc import Mapping
from types import TracebackType
from typing import Self

from IPython.display import display
from matplotlib.ticker import MaxNLocator

from marl_nb.draw.svg import BLUE, GREEN, GREY, INK, ORANGE, RED, still, svg, text

WIDTH, HEIGHT = 720, 270
LEFT, RIGHT, TOP, BOTTOM = 56, 560, 40, 228
STROKES = [(BLUE, "none"), (ORANGE, "7 3"), (GREEN, "2 2"), (RED, "9 3 2 3"), (GREY, "none")]


class LiveCurve:
    """Shows progress towards `total`, and a curve beside the `baselines`' levels.

    Train inside `with LiveCurve(...) as curve:`, and call `curve.add(x, y)` now and then.
    Interrupting the kernel ends the block quietly, so the model stays as trained so far.
    """

    def __init__(
        self,
        total: float,
        baselines: Mapping[str, float] | None = None,
        *,
        xlabel: str = "decisions",
        ylabel: str = "team return",
    ) -> None:
        self.total, self.baselines = total, dict(baselines or {})
        self.xlabel, self.ylabel = xlabel, ylabel
        self.series: dict[str, list[tuple[float, float]]] = {}
        self.done = 0.0
        self._status = "training"
        self._handle = None
        self._started = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._handle = display(self, display_id=True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> bool:
        interrupted = kind is KeyboardInterrupt
        self._status = "interrupted, model kept" if interrupted else "failed" if kind else "done"
        self._draw()
        return interrupted

    def add(self, x: float, y: float | None, name: str = "training") -> None:
        """Extend the curve called `name`. A `y` of None or NaN only moves the progress bar."""
        self.done = x
        if y is not None and math.isfinite(y):
            self.series.setdefault(name, []).append((x, y))
        if time.monotonic() - self._drawn > 0.5:
            self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if self._handle:
            self._handle.update(self)

    def __repr__(self) -> str:
        return f"<LiveCurve: {self._status}>"

    def _repr_svg_(self) -> str:
        points = [point for series in self.series.values() for point in series]
        levels = [*self.baselines.values(), *(y for _, y in points)] or [0, 1]
        ticks = list(map(float, MaxNLocator(5).tick_values(min(levels), max(levels) + 1e-6)))
        end = max(self.total, 1, *(x for x, _ in points))

        def at(x: float, y: float) -> tuple[float, float]:
            height = (y - ticks[0]) / (ticks[-1] - ticks[0])
            return LEFT + (RIGHT - LEFT) * x / end, BOTTOM - (BOTTOM - TOP) * height

        def level(y: float, paint: str) -> str:
            return f'<path d="M{LEFT} {at(0, y)[1]:.1f}H{RIGHT}" stroke="{INK}" {paint}/>'

        parts = [self._progress(), text(8, TOP - 12, self.ylabel, opacity=0.7)]
        parts.append(text(RIGHT, HEIGHT - 6, self.xlabel, text_anchor="end", opacity=0.7))
        for y in ticks:
            parts.append(level(y, 'opacity=".1"'))
            parts.append(text(LEFT - 6, at(0, y)[1] + 4, f"{y:.4g}", text_anchor="end"))
        for x in MaxNLocator(5, integer=True).tick_values(0, end):
            if x <= end:
                parts.append(text(at(x, 0)[0], BOTTOM + 18, f"{x:,.0f}", text_anchor="middle"))
        labels = []
        for name, y in self.baselines.items():
            parts.append(level(y, 'opacity=".6" stroke-dasharray="4 4"'))
            labels.append((at(0, y)[1], name, INK))
        for number, (name, series) in enumerate(self.series.items()):
            colour, dashes = STROKES[number % len(STROKES)]
            path = " ".join("{:.1f},{:.1f}".format(*at(x, y)) for x, y in series)
            parts.append(
                f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2.2" '
                f'stroke-dasharray="{dashes}" stroke-linejoin="round"/>'
            )
            labels.append((at(*series[-1])[1], name, colour))
        floor = 0.0
        for y, name, colour in sorted(labels):
            floor = max(y + 4, floor + 14)  # keep the labels apart
            parts.append(text(RIGHT + 8, floor, name, colour))
        return still(svg(WIDTH, HEIGHT, "".join(parts), "Learning curve"))

    def _progress(self) -> str:
        share = min(1.0, self.done / max(self.total, 1))
        words = f"{self._status}: {share:.0%} in {self._drawn - self._started:.0f} s"
        return (
            f'<rect width="{WIDTH}" height="4" fill="{INK}" opacity=".1"/>'
            f'<rect width="{WIDTH * share:.0f}" height="4" fill="{BLUE}"/>'
            + text(WIDTH - 8, 20, words, text_anchor="end", opacity=0.7)
        )
