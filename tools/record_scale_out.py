"""Record the results that lesson 10 ships, by running the lesson's own functions.

python tools/record_scale_out.py sweep|cluster
"""

import argparse
import ast
import json
import os
import sys
import tempfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]
LESSON = ROOT / "notebooks" / "10_evaluate_save_scale_out.ipynb"
RESULTS = ROOT / "marl_nb" / "data" / "scale_out.json"


def lesson_names():
    """What the lesson imports and defines, without running the rest of it."""
    cells = [cell.source for cell in nbformat.read(LESSON, 4).cells if cell.cell_type == "code"]
    tree = ast.parse("\n".join(cells))
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef)
    tree.body = [node for node in tree.body if isinstance(node, kinds)]
    names = {"__name__": "__main__", "SEED": 0}
    exec(compile(tree, LESSON.name, "exec"), names)
    return names


def sweep():
    names = lesson_names()
    with names["rllib"].session(), tempfile.TemporaryDirectory() as storage:
        return names["sweep"](storage)


def cluster():
    sys.path.insert(0, str(ROOT / "tests"))
    from two_nodes import two_nodes

    with two_nodes() as variables:
        os.environ.update(variables)  # before Ray is imported
        return lesson_names()["train_and_lose_a_runner"](variables["RAY_ADDRESS"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sweep", "cluster"])
    part = parser.parse_args().part
    rows = {"sweep": sweep, "cluster": cluster}[part]()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(results | {part: rows}, default=float) + "\n")
