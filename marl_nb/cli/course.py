"""Hand the lessons to a learner: copy them to a folder, and open JupyterLab there."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from marl_nb.core.files import absolute, replacing
from marl_nb.core.shipped import NOTEBOOKS

FIRST_LESSON = "00_start_here.ipynb"
GLOSSARY = NOTEBOOKS.parent / "docs" / "glossary.md"

# A handed-out file holds its own fingerprint, which tells later whether it was edited.
# Those of version 0.1.0 hold none, so theirs are listed here.
UNSTAMPED = """
953316b823aa7503 4910a1d74ea470de 6c98659e7ce7d5a6 c3a1175226653d29
f88656132a93878b 1d3660ba1755ca82 0b943a450e6c19b5 454301aeac39626d
6357bfab1ecc9949 00bb3e26f0b0b01b 04d66448a0b3f8f4 0f17d1d6fe6081f5
"""


def lessons() -> list[Path]:
    """The lessons as shipped, in order."""
    return sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))


def copy_lessons(folder: str | os.PathLike[str]) -> str:
    """Bring `folder` up to date, but for the files that were edited there. Says what was done."""
    if absolute(folder) == NOTEBOOKS.resolve():
        return f"The lessons are in {folder}."
    copied, updated, kept = 0, 0, []
    for name, content in _handouts():
        target = absolute(folder) / name
        if os.path.lexists(target):
            found = _unedited(target)
            if found is None:
                kept.append(name)
            if found in (None, _fingerprint(name, content)):
                continue
            updated += 1
        else:
            copied += 1
        with replacing(target) as draft:
            draft.write_text(content, encoding="utf-8")
    summary = f"The lessons are in {folder} ({copied} files copied, {updated} brought up to date)."
    if kept:
        summary += f"\nKept your own {', '.join(kept)}. For a fresh copy, rename yours first."
    return summary


def _handouts() -> Iterator[tuple[str, str]]:
    """Each file's name and stamped text, with the links that it needs in one flat folder."""
    for path in [*lessons(), GLOSSARY]:
        text = path.read_text(encoding="utf-8")
        text = text.replace("](../docs/", "](").replace("](../notebooks/", "](")
        stamp = _fingerprint(path.name, text)
        if path == GLOSSARY:
            yield path.name, f"{text}\n<!-- marl_nb {stamp} -->\n"
        else:
            notebook = json.loads(text)
            notebook["metadata"]["marl_nb"] = stamp
            yield path.name, json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _fingerprint(name: str, text: str) -> str:
    """Stands for what a person wrote. Running a notebook and saving it does not change it."""
    if name == GLOSSARY.name:
        written = [line for line in text.splitlines() if line and "<!-- marl_nb" not in line]
    else:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        written = [f"{kind}: {source}" for kind, source in cells if source.strip()]
    return hashlib.sha256(json.dumps([name, written]).encode()).hexdigest()[:16]


def _unedited(path: Path) -> str | None:
    """The fingerprint of a file that is as some version handed it out. None for any other."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = _fingerprint(path.name, text)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return found if found in text or found in UNSTAMPED else None


def open_lab(folder: str | os.PathLike[str]) -> int:
    """Run JupyterLab in `folder` at lesson 00, on loopback and with a token, until it quits."""
    import nbformat
    from nbformat.sign import NotebookNotary

    root, first = absolute(folder), FIRST_LESSON
    if root == NOTEBOOKS.resolve():  # a checkout, whose lessons link to ../docs
        root, first = root.parent, f"{root.name}/{first}"
        shipped = [lesson.read_text(encoding="utf-8") for lesson in lessons()]
    else:
        shipped = [text for name, text in _handouts() if name != GLOSSARY.name]
    # JupyterLab runs a saved player only in a notebook whose content it has been told to trust.
    notary = NotebookNotary()
    for text in shipped:
        notary.sign(nbformat.reads(text, nbformat.NO_CONVERT))
    command = [sys.executable, "-m", "jupyterlab", "--ip=127.0.0.1"]
    command += [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{first}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    with subprocess.Popen(command) as server:
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is JupyterLab's to answer
        try:
            return server.wait()
        finally:
            signal.signal(signal.SIGINT, previous)
