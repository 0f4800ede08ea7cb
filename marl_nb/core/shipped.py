"""Files that stand at the top of a checkout, and inside the package once it is built."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent

NOTEBOOKS = _ROOT / "notebooks"
CONSTRAINTS = _ROOT / "constraints.txt"


def tested_versions() -> dict[str, str]:
    """The exact version of each package that the course is tested with."""
    lines = CONSTRAINTS.read_text(encoding="utf-8").splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))
