"""The two catalogues: what `check` can find, and what `explain` recognises.

Their words are in findings.toml and errors.toml. docs/errors.md is made from them.
"""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Rule:
    """One kind of mistake in an environment."""

    code: str
    severity: Severity
    title: str
    fix: str
    lesson: str
    varies: str = ""
    """When a finding has the other severity."""


@dataclass(frozen=True)
class KnownError:
    """One error that another library raises."""

    code: str
    library: str
    messages: list[str]
    """As they are printed, with … for whatever varies. Part of a message is enough."""
    cause: str
    fix: str
    lesson: str
    where: str = ""
    """For words that other programs use too: a pattern that the traceback, if any, must hold."""
    needs_traceback: bool = False
    """The message alone is too common to mean anything."""


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files("marl_nb.diagnose").joinpath(name).read_text(encoding="utf-8"))


RULES = {code: Rule(code, **entry) for code, entry in _read("findings.toml").items()}
ERRORS = {code: KnownError(code, **entry) for code, entry in _read("errors.toml").items()}
