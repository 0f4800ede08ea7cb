"""Drop the notices that RLlib prints about itself on every run, and nothing else."""

import logging
import re
import warnings
from typing import Any

import ray
from ray.rllib.env.env_runner_group import EnvRunnerGroup

# Named one by one, since a higher logging level would also hide RLlib's warnings about NaN.
NOISE = {
    "ray.rllib.algorithms.algorithm_config": r"You are running \w+ on the new API stack",
    "ray._common.deprecation": r"DeprecationWarning: `RLModule\(config=",
    "ray.tune.utils.util": r"Install gputil",
    "ray._private.services": r"WARNING: The object store is using \S+ instead of /dev/shm",
}

_make_worker = EnvRunnerGroup._make_worker


def quieten() -> None:
    """For the rest of this process."""
    for name in NOISE:
        logging.getLogger(name).addFilter(_is_news)
    warnings.filterwarnings("ignore", ".*Overriding environment rllib-")
    EnvRunnerGroup._make_worker = _make_worker_from_a_value


def _is_news(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not re.match(NOISE[record.name], record.getMessage())


def _make_worker_from_a_value(group: EnvRunnerGroup, *, config: Any, **rest: Any) -> Any:
    """Given a reference, Ray's C++ core prints a false alarm that the runner may not restart."""
    config = ray.get(config) if isinstance(config, ray.ObjectRef) else config
    return _make_worker(group, config=config, **rest)
