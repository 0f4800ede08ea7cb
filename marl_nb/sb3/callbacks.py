"""Callbacks that count in decisions."""

from collections.abc import Callable
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback, ProgressBarCallback


class Progress(BaseCallback):
    """After each rollout, calls `report(timesteps so far, mean return of the last episodes)`.

    With `SharedPPO` those are decisions and team returns. Nothing is reported until the first
    episode has ended.
    """

    def __init__(self, report: Callable[[int, float], object], episodes: int = 16) -> None:
        super().__init__()
        if episodes < 1:
            raise ValueError(f"episodes must be at least 1, not {episodes}.")
        self.report, self.episodes = report, episodes

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if recent := list(self.model.ep_info_buffer or ())[-self.episodes :]:
            self.report(self.model.num_timesteps, fmean(episode["r"] for episode in recent))


class DecisionBar(ProgressBarCallback):
    """SB3's progress bar, which would otherwise take each step for one decision per copy."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._start = self.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(min(self.num_timesteps - self._start, self.pbar.total) - self.pbar.n)
        return True
