"""The default learning rate and lambda, which follow how rare the rewards are.

With a reward on most decisions, quick steps and a short look ahead learn several times sooner than
SB3's defaults. With one in hundreds, they follow noise, and never see what an action led to. So
`SharedPPO` moves between the two, unless it is given a value.
"""

from typing import Any

import numpy as np

DENSE, SPARSE = 0.02, 0.01
"""The shares of decisions with a reward between which the settings move."""

ENDS = {"learning_rate": (2e-3, 3e-4), "gae_lambda": (0.8, 0.95)}
"""Each setting where rewards are dense, and where they are sparse."""


def start(model: Any) -> None:
    """Take charge of the settings that are None. `model.pace` is saved, so it is a plain dict."""
    for name, (dense, _) in ENDS.items():
        if getattr(model, name) is None:
            setattr(model, name, dense)
            model.pace[name] = dense


def follow(model: Any, rewards: np.ndarray) -> None:
    """Count a rollout's rewards in, and move the settings that nobody else has changed."""
    # (E|x|)^2 / E[x^2] is the share of rewards that stand out, whatever their size. Measured from
    # the median, a cost on every step does not hide that the real rewards are rare.
    pace, news = model.pace, abs(rewards - np.median(rewards))
    size = pace["size"] = 0.9 * pace.get("size", 0) + float(news.sum())
    square = pace["square"] = 0.9 * pace.get("square", 0) + float(news.dot(news))
    count = pace["count"] = 0.9 * pace.get("count", 0) + len(news)
    share = size**2 / (square * count) if square else 0
    sparseness = float(np.log(DENSE / np.clip(share, SPARSE, DENSE)) / np.log(DENSE / SPARSE))

    if model.lr_schedule(1.0) != model.learning_rate:  # someone has put in a schedule
        pace.pop("learning_rate", None)
    for name, (dense, sparse) in ENDS.items():
        if pace.pop(name, None) == getattr(model, name):
            pace[name] = dense * (sparse / dense) ** sparseness
            setattr(model, name, pace[name])
    if "learning_rate" in pace:
        model._setup_lr_schedule()
