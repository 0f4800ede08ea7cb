"""Two kinds of luck: that of an episode, and that of a training run."""

import ipywidgets as widgets
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from marl_nb.draw.svg import BLUE, GREEN, INK, ORANGE, svg, text
from marl_nb.evaluation import Estimate, estimate
from marl_nb.widgets.base import Pictured

WIDTH, LEFT, RIGHT, ROW = 740, 150, 640, 28


class SeedExplorer(Pictured):
    """`returns[seed][episode]`, of which the learner chooses how much to look at."""

    def __init__(self, returns: ArrayLike) -> None:
        self.returns = np.asarray(returns, dtype=float)
        if self.returns.ndim != 2 or min(self.returns.shape) < 2:
            raise ValueError("returns needs two or more rows (seeds) and columns (episodes).")
        self.seeds, self.episodes = (
            widgets.IntSlider(most, 2, most, description=name)
            for name, most in zip(("seeds", "episodes"), self.returns.shape, strict=True)
        )
        self.view = self.live_picture(self.seeds, self.episodes)
        sliders = widgets.HBox([self.seeds, self.episodes], layout={"flex_flow": "row wrap"})
        super().__init__([sliders, self.view])

    def picture(self) -> str:
        shown = self.returns[: self.seeds.value, : self.episodes.value]
        ticks = MaxNLocator(7).tick_values(self.returns.min() - 1, self.returns.max() + 1)
        floor = ROW * (len(self.returns) + 3)

        def x(value: float) -> float:
            return float(np.interp(value, (ticks[0], ticks[-1]), (LEFT, RIGHT)))

        def bar(y: float, label: str, found: Estimate, colour: str) -> str:
            """An interval. It has no end mark on a side where it leaves the picture."""
            ends = (end for end in found[1:] if ticks[0] <= end <= ticks[-1])
            marks = "".join(f"M{x(end):.1f} {y - 5}v10" for end in ends)
            return (
                f'<path d="M{x(found.low):.1f} {y}H{x(found.high):.1f}{marks}" stroke="{colour}" '
                'stroke-width="2"/>'
                f'<circle cx="{x(found.mean):.1f}" cy="{y}" r="4" fill="{colour}"/>'
                + text(LEFT - 12, y + 4, label, text_anchor="end")
                + text(RIGHT + 14, y + 4, repr(found))
            )

        parts = [text(LEFT - 12, floor + 16, "team return", text_anchor="end", opacity=0.7)]
        for tick in ticks:
            parts.append(f'<path d="M{x(tick):.1f} 4V{floor}" stroke="{INK}" opacity=".1"/>')
            parts.append(text(x(tick), floor + 16, f"{tick:g}", text_anchor="middle", opacity=0.7))
        for seed, row in enumerate(shown):
            y = ROW * (seed + 0.7)
            for number, value in enumerate(row):
                spot = f'cx="{x(value):.1f}" cy="{y + number * 5 % 17 - 8:.1f}"'
                parts.append(f'<circle {spot} r="2.2" fill="{BLUE}" opacity=".55"/>')
            parts.append(bar(y, f"training run {seed + 1}", estimate(row), INK))
        parts.append(
            bar(floor - 1.6 * ROW, "all episodes, pooled", estimate(shown.ravel()), ORANGE)
        )
        parts.append(
            bar(floor - 0.6 * ROW, "one mean for each run", estimate(shown.mean(1)), GREEN)
        )
        return svg(WIDTH, floor + 24, "".join(parts), "Returns by training run, with intervals")
