"""Multi-agent reinforcement learning where agents come and go. Loads neither torch nor Ray."""

from marl_nb.episode import Episode, record
from marl_nb.lifecycle import LifecycleError

__all__ = ["Episode", "LifecycleError", "record"]
