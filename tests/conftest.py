import gc
import inspect
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def garbage_waits():
    """For tests whose errors leave half-built objects, which raise again when they are collected.

    pytest parses source to report that, and Python 3.11 fails if it was in mid-parse already.
    """
    gc.disable()
    yield
    gc.enable()
    gc.collect()


@pytest.fixture(scope="module", autouse=True)
def quick_connectors():
    """Each RLlib connector describes the whole stack to find its caller, which under pytest takes
    a quarter of a second. This gives it the same caller at once."""

    def stack():
        return [None, SimpleNamespace(frame=sys._getframe(2))]

    if module := sys.modules.get("ray.rllib.connectors.connector_v2"):
        module.inspect = SimpleNamespace(**vars(inspect) | {"stack": stack})
