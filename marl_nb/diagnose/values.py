"""Rules about single values: does an observation fit its space, and a mask its actions?"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl_nb.diagnose.catalogue import Severity
from marl_nb.diagnose.findings import brief, described


class Misfit(NamedTuple):
    """One way in which an observation does not fit."""

    code: str
    field: str
    expected: str
    got: str
    severity: Severity | None = None


def misfits(value: Any, space: spaces.Space[Any], name: str = "observation") -> Iterator[Misfit]:
    """Every way in which `value` is not in `space`. `name` grows as fields are entered."""
    if isinstance(space, (spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)):
        yield from _array_misfits(value, space, name)
    elif isinstance(space, spaces.Discrete):
        if np.shape(value) != () or np.asarray(value).dtype.kind not in "iub":
            yield Misfit("observation-type", name, f"{name} to be an int", described(value))
        elif not 0 <= int(value) - int(space.start) < int(space.n):
            yield Misfit("observation-bounds", name, f"{name} in {space}", brief(value))
    elif isinstance(space, spaces.Dict):
        expected = f"{name} to be a dict with the fields {list(space)}"
        if not isinstance(value, Mapping):
            yield Misfit("observation-type", name, expected, described(value))
            return
        if value.keys() != space.keys():
            yield Misfit("observation-type", name, expected, f"the fields {list(value)}")
        for key in (key for key in space if key in value):
            yield from misfits(value[key], space[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        if not isinstance(value, (tuple, list, np.ndarray)) or len(value) != len(space):
            expected = f"{name} to be a tuple of {len(space)}"
            yield Misfit("observation-type", name, expected, described(value))
            return
        for index, part in enumerate(value):
            yield from misfits(part, space[index], f"{name}[{index}]")
    elif not space.contains(value):
        yield Misfit("observation-bounds", name, f"{name} in {space}", described(value))


def _array_misfits(value: Any, space: Any, name: str) -> Iterator[Misfit]:
    if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.kind not in "biuf":
        got = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else described(value)
        yield Misfit("observation-type", name, f"{name} to be a NumPy array of numbers", got)
        return
    is_box = isinstance(space, spaces.Box)
    if value.dtype != space.dtype and (is_box or value.dtype.kind == "f"):
        severity: Severity = "warning" if np.can_cast(value.dtype, space.dtype) else "error"
        expected = f"{name} to be {space.dtype}"
        yield Misfit("observation-dtype", name, expected, str(value.dtype), severity)
    if value.shape != space.shape:
        expected = f"{name} to have shape {space.shape}"
        yield Misfit("observation-shape", name, expected, f"shape {value.shape}")
        return
    if is_box:
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    if value.dtype != space.dtype and space.dtype.kind == "f":
        with np.errstate(over="ignore"):  # round as the bounds were rounded
            value = value.astype(space.dtype)
    finite = np.isfinite(value)
    inside = (low <= value) & (value <= high)
    if (finite & inside).all():
        return
    for code, wrong in (
        ("observation-not-finite", ~finite),
        ("observation-bounds", finite & ~inside),
    ):
        if wrong.any():
            index = np.unravel_index(np.argmax(wrong), value.shape)
            entry = f"{name}[{', '.join(map(str, index))}]" if index else name
            expected = f"{entry} to be a number from {low[index]!s} to {high[index]!s}"
            yield Misfit(code, name, expected, str(value[index]))


def mask_misfit(mask: Any, space: spaces.Space[Any]) -> tuple[str, str] | None:
    """What was expected and what came, if no action can be drawn with `mask`."""
    if isinstance(space, spaces.Discrete):
        sizes = np.array([space.n])
    elif isinstance(space, spaces.MultiDiscrete):
        sizes = space.nvec.ravel()
        mask = np.hstack(mask) if isinstance(mask, (tuple, list)) and mask else mask
    else:
        return None
    mask = np.asarray(mask)
    if sizes.size > 1:
        mask = mask.ravel()
    if mask.shape != (sizes.sum(),):
        return f"a mask of shape ({sizes.sum()},)", f"shape {mask.shape}"
    if not ((mask == 0) | (mask == 1)).all():
        return "a mask of zeros and ones", brief(mask.tolist())
    if not np.add.reduceat(mask.astype(int), np.cumsum(sizes) - sizes).all():
        return "a mask that allows some action", brief(mask.tolist())
    return None


def one_number(value: Any) -> float:
    """`value` as a float, or NaN if it is not exactly one real number."""
    items = np.asarray(value, dtype=object).ravel()
    if items.size != 1 or isinstance(items[0], (str, bytes, complex)):
        return np.nan
    return float(items[0]) if hasattr(items[0], "__float__") else np.nan


def fingerprint(value: Any) -> int:
    """A number that changes when the contents of an observation do."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hash(value.tobytes())
    if isinstance(value, Mapping):
        return hash(frozenset((key, fingerprint(part)) for key, part in value.items()))
    if isinstance(value, (tuple, list)):
        return hash(tuple(map(fingerprint, value)))
    if isinstance(value, (int, float, str, np.generic)):
        return hash(repr(value))
    return 0  # any other object's repr may hold its address
