"""The cores and memory that this process may use: in a container, fewer than the host has."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def cpus() -> int:
    """Whole cores, at least one. Binder shows dozens of cores and grants one."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    granted = quota[0] / quota[1] if quota else math.inf
    return max(1, int(min(seen or 1, granted)))


def memory() -> int:
    """Bytes."""
    limit = _numbers("memory.max") or _numbers("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limit])


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Within this block, Python looks for garbage only after 100,000 new objects, and not 700.

    Records are many and hold no cycles. In a crowd, looking through them took 40% of the time.
    """
    young, *older = gc.get_threshold()
    try:
        gc.set_threshold(young and max(young, 100_000), *older)
        yield
    finally:
        gc.set_threshold(young, *older)


def _numbers(*names: str) -> list[int]:
    """The numbers in these cgroup files, or none if a file is absent or sets no limit."""
    try:
        words = [word for name in names for word in (CGROUP / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
