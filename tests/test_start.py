"""start.py, with its commands noted instead of run. test_install.py runs real installs."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def start(tmp_path, monkeypatch):
    main = runpy.run_path(str(Path(__file__).parents[1] / "start.py"))["main"]
    script = SimpleNamespace(main=main, commands=[], pip_fails=False, root=tmp_path)

    def run(*command):
        script.commands.append(" ".join(map(str, command[1:])))
        return int(script.pip_fails and "pip" in command)

    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_text(name)
    main.__globals__.update(ROOT=tmp_path, STAMP=tmp_path / "stamp", PYTHON=Path(sys.executable))
    main.__globals__.update(run=run)
    monkeypatch.setattr(sys, "argv", ["start.py"])
    return script


def installs(start):
    return sum("pip install" in command for command in start.commands)


def test_it_installs_once_and_again_when_the_versions_change(start):
    start.main()
    start.main()
    assert installs(start) == 1
    assert start.commands[-1] == "-m marl_nb lab notebooks"
    (start.root / "constraints.txt").write_text("newer")
    start.main()
    assert installs(start) == 2


def test_a_broken_off_install_is_finished_by_the_next_run(start):
    start.pip_fails = True
    with pytest.raises(SystemExit, match="Run this command again"):
        start.main()
    start.pip_fails = False
    assert start.main() == 0
    assert installs(start) == 2


@pytest.mark.parametrize(("option", "lessons"), [("--full", True), ("--quick", False)])
def test_only_the_quick_run_leaves_the_lessons_out(start, option, lessons):
    sys.argv += ["test", option]
    start.main()
    assert ("--nbval-lax" in start.commands[-1]) == lessons
    assert ("--full" in start.commands[-1]) == lessons


def test_another_python_gets_one_line(start, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="conda") as stop:
        patch.setattr(sys, "version_info", (3, 13, 0))
        start.main()
    assert "\n" not in str(stop.value)
    assert start.commands == []
