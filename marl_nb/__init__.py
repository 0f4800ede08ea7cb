"""Multi-agent reinforcement learning where agents come and go. Loads neither torch nor Ray."""

from marl_nb.diagnose import check, explain
from marl_nb.episode import Episode, record
from marl_nb.evaluation import compare, evaluate
from marl_nb.lifecycle import LifecycleError
from marl_nb.widgets.player import show

__all__ = ["Episode", "LifecycleError", "check", "compare", "evaluate", "explain", "record", "show"]
