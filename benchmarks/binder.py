"""Each lesson's time and peak memory as on Binder: in JupyterLab, on one core. Linux only.

python benchmarks/binder.py PYTHON [00 05 ...]

PYTHON is the interpreter of an environment built from binder/. The browser is not counted.
"""

import os
import sys
import tempfile
from pathlib import Path

import psutil

from marl_nb.cli.course import copy_lessons, lessons

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tools")]
from browser import jupyter_lab
from run_lessons import Meter

BINDER_MB = 2000


def main(python, *numbers):
    with tempfile.TemporaryDirectory() as folder:
        copy_lessons(folder)
        with jupyter_lab(folder, python) as lab:
            for thread in psutil.Process(lab.pid).threads():  # kernels and Ray inherit the core
                os.sched_setaffinity(thread.id, [max(os.sched_getaffinity(0))])
            for lesson in lessons():
                if numbers and lesson.name[:2] not in numbers:
                    continue
                with lab.notebook(lesson.name) as notebook:
                    with Meter(lab.pid) as meter:
                        notebook.run_all()
                    share, errors = meter.peak_mb / BINDER_MB, notebook.errors()
                print(f"{lesson.stem}: {meter} ({share:.0%} of Binder's)", *errors, flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
