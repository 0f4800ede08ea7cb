"""A learning curve that grows while training runs."""

import math
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Self

from IPython.display import display
from matplotlib.ticker import MaxNLocator

from marl_nb.draw.svg import BLUE, GREEN, GREY, INK, ORANGE, RED, image, svg, text

WIDTH, HEIGHT = 720, 270
LEFT, RIGHT, TOP, BOTTOM = 56, 560, 40, 228
ROUND = [1, 2, 5, 10]
STROKES = [(BLUE, "none"), (ORANGE, "7 3"), (GREEN, "2 2"), (RED, "9 3 2 3"), (GREY, "none")]

PATIENCE = 5.0
"""Seconds for which an interrupt waits for the next `add`, where no update is half done."""


class Stopped(KeyboardInterrupt):
    """An interrupt that IPython shows as one line. Like any error, it stops Run All."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class LiveCurve:
    """Shows progress through a budget of `total`, and a curve beside the `baselines`' levels.

    Make it with the model, train inside `with curve:`, and call `curve.add(x, y)` now and then.
    An interrupt stops the notebook and keeps the model. Entered again, the curve goes on: with
    what is `left` of the budget or, if the last block ran to its end, with another `total`.
    `start` is the count of a model that has been trained before.
    """

    def __init__(
        self,
        total: float,
        baselines: Mapping[str, float] | None = None,
        *,
        xlabel: str = "decisions",
        ylabel: str = "team return",
        start: float = 0,
    ) -> None:
        self.total, self.baselines = total, dict(baselines or {})
        self.xlabel, self.ylabel = xlabel, ylabel
        self.series: dict[str, list[tuple[float, float]]] = {}
        self.start, self.done, self.goal = start, start, start + total
        self._reached: dict[str, float] = {}
        self._status, self._seconds, self._stopping = "ready", 0.0, False
        self._handle = None
        self._drawn = time.monotonic()

    def left(self, name: str = "training") -> int:
        """How much of the budget the curve called `name` has yet to use."""
        return max(0, math.ceil(self.goal - self._reached.get(name, self.start)))

    def add(self, x: float, y: float | None, name: str = "training") -> None:
        """Extend the curve called `name`. A `y` of None or NaN only moves the progress bar."""
        if x < self._reached.get(name, x):  # the count began again, so the curve does
            self.series.pop(name, None)
        self.done = self._reached[name] = x
        if y is not None and math.isfinite(y):
            self.series.setdefault(name, []).append((x, y))
        if self._stopping:
            raise KeyboardInterrupt
        if time.monotonic() - self._drawn > 0.5:
            self._draw()

    def __enter__(self) -> Self:
        if self._status == "done":
            self.goal += self.total
        self._status, self._drawn = "training", time.monotonic()
        self._handle = display(self, display_id=True)
        self._cleanup = ExitStack()
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, self._interrupt)
            self._cleanup.callback(signal.signal, signal.SIGINT, before)
        return self

    def _interrupt(self, *_: object) -> None:
        if self._stopping:
            raise KeyboardInterrupt
        self._stopping = True
        insist = threading.Timer(PATIENCE, signal.raise_signal, [signal.SIGINT])
        self._cleanup.callback(insist.cancel)
        insist.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        self._cleanup.close()
        stopped = isinstance(error, KeyboardInterrupt) or (self._stopping and not kind)
        self._status = "stopped, model kept" if stopped else "failed" if kind else "done"
        self._stopping = False
        self._draw()
        if stopped:
            raise Stopped("Stopped. The model is kept: run this cell again to train on.") from None

    def _draw(self) -> None:
        now = time.monotonic()
        self._seconds, self._drawn = self._seconds + now - self._drawn, now
        if self._handle:
            self._handle.update(self)

    def __repr__(self) -> str:
        return f"<LiveCurve: {self._words()}>"

    def _repr_html_(self) -> str:
        return image(self.picture())

    def picture(self) -> str:
        """The curve as an SVG document."""
        points = [point for series in self.series.values() for point in series]
        levels = [*self.baselines.values(), *(y for _, y in points)] or [0, 1]
        ticks = list(
            map(float, MaxNLocator(6, steps=ROUND).tick_values(min(levels), max(levels) + 1e-6))
        )
        end = max(self.goal, 1, *(x for x, _ in points))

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
        for x in MaxNLocator(6, integer=True, steps=ROUND).tick_values(0, end):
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
            x, y = at(*series[-1])
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>')
            labels.append((y, name, colour))
        floor = 0.0
        for y, name, colour in sorted(labels):
            floor = max(y + 4, floor + 14)  # keep the labels apart
            parts.append(text(RIGHT + 8, floor, name, colour))
        return svg(WIDTH, HEIGHT, "".join(parts), f"Learning curve, {self._words()}")

    def _words(self) -> str:
        goal = f" of {self.goal:,.0f}" if self.done < self.goal else ""
        return f"{self._status}: {self.done:,.0f}{goal} in {self._seconds:.0f} s"

    def _progress(self) -> str:
        share = min(1.0, self.done / max(self.goal, 1))
        return (
            f'<rect width="{WIDTH}" height="4" fill="{INK}" opacity=".1"/>'
            f'<rect width="{WIDTH * share:.0f}" height="4" fill="{BLUE}"/>'
            + text(WIDTH - 8, 20, self._words(), text_anchor="end", opacity=0.7)
        )
