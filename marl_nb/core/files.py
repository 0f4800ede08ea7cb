"""Writing files and folders so that a failed or interrupted save loses nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path


def absolute(path: str | PathLike[str]) -> Path:
    """`path` with `~`, links and the working folder resolved."""
    return Path(path).expanduser().resolve()


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """Gives a place to write a file or a folder, which becomes `path` if the block completes.

    A folder replaces only the entries that it has itself, so whatever else is there stays.
    """
    target = absolute(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # On the same disk as the target, even if that is a mount point, so that renaming is atomic.
    home = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=home) as scratch:
        draft, aside = Path(scratch, "new", target.name), Path(scratch, "old")
        draft.parent.mkdir()
        yield draft
        if draft.is_dir() and target.is_dir():
            aside.mkdir()
            _swap_entries(draft, target, aside)
        else:
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)


def _swap_entries(new: Path, target: Path, aside: Path) -> None:
    """Move all of `new` into `target`, or else none of it."""
    names = [entry.name for entry in new.iterdir()]
    try:
        for name in names:
            if (target / name).exists():
                (target / name).rename(aside / name)
            (new / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (new / name).exists():
                (target / name).rename(new / name)
            if (aside / name).exists():
                (aside / name).rename(target / name)
        raise
