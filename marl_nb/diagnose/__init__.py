"""Tools that name the mistake: `check` an environment, `explain` an error."""

from marl_nb.diagnose.explainer import Explanation, explain

__all__ = ["Explanation", "explain"]
