"""Set the course up in .venv, then open it or test it.

python start.py                 open JupyterLab at lesson 00
python start.py test            the unit tests, and every lesson under nbval
python start.py test --quick    the unit tests alone
python start.py test --full     everything: browser, install and cluster tests too
python start.py refresh [NN]    run the lessons again and save their outputs
"""

# An old Python 3 must get as far as the version check, so this file keeps to old syntax.
import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "marl-nb-installed"
RAY_PLATFORMS = ["Linux x86_64", "Linux aarch64", "Darwin arm64", "Windows AMD64"]


def run(*command: object) -> int:
    process = subprocess.Popen([str(word) for word in command], cwd=ROOT)
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:  # the child got Ctrl-C too, and decides when to stop
            continue


def install() -> None:
    """Bring .venv up to date. The stamp is written last, so a broken-off install is resumed."""
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    wanted = hashlib.sha256(recipe + os.fsencode(ROOT)).hexdigest()
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted:
        return
    extras = "test,rllib"
    if platform.system() + " " + platform.machine() not in RAY_PLATFORMS:
        extras = "test"
        print("Ray has no build for this machine. Lessons 06 to 11 use it, in whole or in part.")
    print("Setting up .venv. The first time, this takes a few minutes.", flush=True)
    ask_pip = [str(PYTHON), "-m", "pip", "--version"]
    usable = PYTHON.exists() and not subprocess.run(ask_pip, capture_output=True).returncode
    if not usable and run(sys.executable, "-m", "venv", "--clear", VENV):
        sys.exit("Could not make .venv. On Debian and Ubuntu, install python3-venv first.")
    if run(PYTHON, "-m", "pip", "install", "-c", "constraints.txt", "-e", ".[" + extras + "]"):
        sys.exit("The install did not finish. Run this command again to go on with it.")
    STAMP.write_text(wanted)


def command_for(words: "list[str]") -> "list[str]":
    """What to run in .venv. Further words after `test` go to pytest."""
    if not words:
        return ["-m", "marl_nb", "lab", "notebooks"]
    if words[0] == "refresh":
        return ["tools/run_lessons.py", *words[1:]]
    if words[0] != "test":
        print(__doc__)
        sys.exit(0 if words[0] in ("-h", "--help") else 2)
    pytest = ["-m", "pytest", "-n", "2", "--dist", "loadfile"]
    if "--quick" not in words:
        pytest += ["--nbval-lax", "--nbval-current-env"]
    return pytest + [word for word in words[1:] if word != "--quick"]


def main() -> int:
    if sys.version_info[:2] not in [(3, 11), (3, 12)]:
        sys.exit(
            "The course needs Python 3.11 or 3.12, not " + platform.python_version() + ". "
            "With conda: conda env create -f environment.yml (see README.md)."
        )
    command = command_for(sys.argv[1:])
    install()
    return run(PYTHON, *command)


if __name__ == "__main__":
    sys.exit(main())
