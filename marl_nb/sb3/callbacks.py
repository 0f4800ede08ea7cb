"""Callbacks that count in decisions."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.type_aliases import MaybeCallback


class Progress(BaseCallback):
    """After each rollout, calls `report(timesteps so far, mean return of the last episodes)`.

    With `SharedPPO` those are decisions and team returns. Nothing is reported until the first
    episode has ended. With `Teams`, it reports the `team` that is named, or else the sum.
    """

    def __init__(
        self, report: Callable[[int, float], object], episodes: int = 16, team: Hashable = None
    ) -> None:
        super().__init__()
        if episodes < 1:
            raise ValueError(f"episodes must be at least 1, not {episodes}.")
        self.report, self.episodes, self.team = report, episodes, team

    def _on_training_start(self) -> None:
        teams = self.model if isinstance(self.model, Mapping) else {}
        trained = [team for team in teams if team not in teams.fixed]  # type: ignore[attr-defined]
        if self.team is not None and self.team not in trained:
            raise ValueError(
                f"Progress needs one of the teams that learn, {trained}: {self.team!r}."
            )

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        whose = self.model if self.team is None else self.model[self.team]  # type: ignore[index]
        if recent := list(whose.ep_info_buffer or ())[-self.episodes :]:
            self.report(self.model.num_timesteps, fmean(episode["r"] for episode in recent))


class DecisionBar(ProgressBarCallback):
    """SB3's progress bar, which would otherwise take each step for one decision per copy."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._start = self.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(min(self.num_timesteps - self._start, self.pbar.total) - self.pbar.n)
        return True


@contextmanager
def as_one(callback: MaybeCallback, progress_bar: bool) -> Iterator[BaseCallback]:
    """Whatever `learn` was given, as one callback. Its bar is closed however the block ends."""
    given = callback if isinstance(callback, list) else [callback] if callback else []
    parts = [part if isinstance(part, BaseCallback) else ConvertCallback(part) for part in given]
    bars = [DecisionBar()] if progress_bar else []
    try:
        yield CallbackList([*parts, *bars])
    finally:
        if bars and hasattr(bars[0], "pbar"):
            bars[0].pbar.close()
