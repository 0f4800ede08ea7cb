import gc
import os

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
