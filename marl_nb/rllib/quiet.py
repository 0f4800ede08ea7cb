"""Drop the notices that RLlib prints about itself on every run, and nothing else."""

import logging
import re
import warnings

# Named one by one, since a higher logging level would also hide RLlib's warnings about NaN.
NOISE = {
    "ray.rllib.algorithms.algorithm_config": r"You are running \w+ on the new API stack",
    "ray._common.deprecation": r"DeprecationWarning: `RLModule\(config=",
    "ray.tune.utils.util": r"Install gputil",
    "ray._private.services": r"WARNING: The object store is using \S+ instead of /dev/shm",
}


def _is_news(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not re.match(NOISE[record.name], record.getMessage())


def quieten() -> None:
    for name in NOISE:
        logging.getLogger(name).addFilter(_is_news)
    warnings.filterwarnings("ignore", ".*Overriding environment rllib-")
