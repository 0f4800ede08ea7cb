"""Which tests run: `--full` adds the slow kinds, and lessons that use Ray need it installed."""

import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests and lessons run side by side, a core each
os.environ["MARL_NB_STRICT"] = "1"  # a lesson's missed claim fails


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="add browser, install and cluster tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full") and "full" not in config.getoption("-m"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    if not find_spec("ray"):
        for item in items:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            lesson = parameters.get("lesson", item.path)
            if str(lesson).endswith(".ipynb") and needs_ray(lesson):
                item.add_marker(pytest.mark.skip(reason="this lesson needs Ray"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Under `--dist loadfile`, share out the lessons' passes in the browser one by one."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return nodeid if "test_a_learner_" in nodeid else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


def needs_ray(lesson):
    source = lesson.read_text(encoding="utf-8")
    return "import rllib" in source or "from ray" in source
