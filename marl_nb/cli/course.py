"""Hand the lessons to a learner: copy them to a folder, and open JupyterLab there."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from marl_nb.core.shipped import NOTEBOOKS

FIRST_LESSON = "00_start_here.ipynb"


def lessons() -> list[Path]:
    """The lessons as shipped, in order."""
    return sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))


def copy_lessons(folder: str | os.PathLike[str]) -> str:
    """Copy the lessons that `folder` lacks, leave the others alone, and say what was done."""
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    copied, kept = 0, []
    for lesson in lessons():
        target = folder / lesson.name
        if not os.path.lexists(target):
            partial = shutil.copyfile(lesson, folder / f".{lesson.name}.partial")
            partial.replace(target)  # so that half a copy is never taken for a learner's edit
            copied += 1
        elif not target.is_file() or target.read_bytes() != lesson.read_bytes():
            kept.append(lesson.name)
    summary = f"The lessons are in {folder} ({copied} copied)."
    if kept:
        summary += f"\nKept your own {', '.join(kept)}. For a fresh copy, rename yours first."
    return summary


def open_lab(folder: str | os.PathLike[str]) -> int:
    """Run JupyterLab in `folder` at lesson 00, on loopback and with a token, until it quits."""
    import nbformat
    from nbformat.sign import NotebookNotary

    # JupyterLab hides the saved pictures of a notebook whose content it has not been told to trust.
    notary = NotebookNotary()
    for lesson in lessons():
        notary.sign(nbformat.read(lesson, nbformat.NO_CONVERT))
    command = [sys.executable, "-m", "jupyterlab", "--ip=127.0.0.1"]
    command.append(f"--ServerApp.root_dir={Path(folder).expanduser().resolve()}")
    command.append(f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    with subprocess.Popen(command) as server:
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is JupyterLab's to answer
        try:
            return server.wait()
        finally:
            signal.signal(signal.SIGINT, previous)
