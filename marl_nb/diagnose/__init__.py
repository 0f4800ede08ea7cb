"""Tools that name the mistake: `check` an environment, `explain` an error, call the `doctor`."""

from marl_nb.diagnose.checker import check
from marl_nb.diagnose.explainer import Explanation, explain
from marl_nb.diagnose.findings import Finding
from marl_nb.diagnose.installation import Installation, doctor
from marl_nb.diagnose.report import Report

__all__ = ["Explanation", "Finding", "Installation", "Report", "check", "doctor", "explain"]
