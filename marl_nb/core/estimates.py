"""Means and shares, with their 95% confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A mean with its 95% confidence interval, whose ends are NaN after a single sample."""

    mean: float
    low: float
    high: float

    def __repr__(self) -> str:
        size, margin = abs(self.mean), self.high - self.mean
        form = ".1f" if size >= 20 else ".2f" if size >= 0.2 else ".4f"
        if size < 0.002 and not margin >= 0.002:
            form = ".3g"
        return f"{self.mean:{form}}" + ("" if np.isnan(margin) else f" ± {margin:{form}}")


class Share(Estimate):
    """An estimate between 0 and 1, whose interval is lopsided near the ends."""

    def __repr__(self) -> str:
        return f"{self.mean:.1%} ({self.low:.1%} to {self.high:.1%})"


def estimate(totals: Sequence[float] | np.ndarray, counts: Sequence[int] | None = None) -> Estimate:
    """The mean of independent samples, with Student's t interval.

    With `counts`, each sample is a total over that many items, and the mean is per item. The lives
    of one episode are not independent, so it is the episodes that set the interval's width. Its
    variance and degrees of freedom are Bell and McCaffrey's (2002) for clusters of unequal size,
    and Student's when the counts are equal. A sample with no items tells nothing.
    """
    from scipy.special import stdtrit

    values = np.asarray(totals, dtype=float)
    sizes = np.ones(len(values)) if counts is None else np.asarray(counts, dtype=float)
    if not (items := sizes.sum()):
        return Estimate(np.nan, np.nan, np.nan)
    mean, weights = float(values.sum() / items), sizes / items
    if np.count_nonzero(sizes) < 2:
        return Estimate(mean, np.nan, np.nan)
    error = np.sqrt(np.sum((values - mean * sizes) ** 2 / (1 - weights))) / items
    overlap = weights**2 / (1 - weights)
    freedom = 1 / (weights @ weights + overlap.sum() ** 2 - overlap @ overlap)
    margin = float(stdtrit(freedom, 0.975) * error)
    return Estimate(mean, mean - margin, mean + margin)


def share(hits: int, trials: int) -> Share:
    """`hits / trials`, with Clopper and Pearson's interval, which holds near 0 and 1 too."""
    from scipy.special import betaincinv

    low = betaincinv(hits, trials - hits + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return Share(hits / trials, float(low), float(high))
