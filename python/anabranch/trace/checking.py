"""`check=True`: run the plain function as well, and compare.

The Plan runs first. What it did is copied aside and undone, and then the plain function runs on
the caller's own objects. So its effects happen once, even on globals and attributes.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.ops import is_bfloat16
from anabranch.ops.journal import Journal, opened
from anabranch.trace.record import Record
from anabranch.trace.results import Results
from anabranch.trace.sandbox.lifting import Assignment
from anabranch.trace.script import ARGS, KWARGS, Slot
from anabranch.trace.values import leaves, map_leaves
from anabranch.trace.views import Array

_TOLERANCES = {2: 2e-2, 4: 2e-4, 8: 1e-9}
"""By the size of a real component, relative to the largest finite magnitude in the array."""
_MOST_SUM_ERROR = 1e-2
"""The worst-case bound on a very long sum would let any answer through."""


class _Slack(NamedTuple):
    """What a plan's sums may add to the error. They can cancel, so the inputs give the scale."""

    terms: int
    largest_input: float


class _OnDevice(NamedTuple):
    """The values of a CuPy array."""

    array: Array


def call_plainly(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None
) -> Any:
    return function(*args, **(kwargs or {}))


def add_check(
    function: Callable[..., Any],
    record: Record,
    results: Results,
    result: Slot,
    assignments: Sequence[tuple[Assignment, Slot]],
) -> Slot:
    before, after, frame = results.before, results.after, record.frame
    slots = [storage.slot for storage, _ in record.inputs if storage.slot is not None]
    arrays = before.make("tuple", *slots)
    originals = before.call(_snapshot, arrays)
    targets = after.make("tuple", *(it.target for it, _ in assignments))
    outcome = after.make(
        "tuple", result, arrays, after.make("tuple", *(value for _, value in assignments))
    )
    names = [
        "the result",
        *(frame.names[slot] for slot in slots),
        *(f"the assigned {it.key}" for it, _ in assignments),
    ]
    readers = [(it.read, it.key) for it, _ in assignments]
    if record.device is not None and not record.speaks_cupy:
        function = partial(_with_results_on_device, function)
    compare = partial(_compare, function, record.location(), record.longest_sum, names, readers)
    assert record.journal is not None
    return after.call(compare, ARGS, KWARGS, originals, targets, outcome, record.journal)


def _with_results_on_device(function: Callable[..., Any], /, *args: Any) -> Any:
    """A graph is defined by NumPy, wherever it runs."""
    return map_leaves(devices.to_device, function(*args))


def _snapshot(tree: Any, targets: Sequence[object] = ()) -> Any:
    """A copy. `targets` are only named: the Plan's assignments to them are compared apart."""
    named = {id(target) for target in targets}

    def freeze(node: Any) -> Any:
        if id(node) in named:
            return f"the {type(node).__name__} at {id(node):#x}"
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            node = {it.name: getattr(node, it.name, None) for it in dataclasses.fields(node)}
        if isinstance(node, dict):
            return {key: freeze(item) for key, item in node.items()}
        if isinstance(node, tuple | list):
            return getattr(type(node), "_make", type(node))(map(freeze, node))
        if devices.is_cupy(node):
            return _OnDevice(devices.to_host(node))
        return copy.copy(node) if isinstance(node, np.ndarray) else node

    return freeze(tree)


def _compare(
    function: Callable[..., Any],
    location: str,
    terms: int,
    names: list[str],
    readers: list[tuple[Callable[[Any, Any], Any], object]],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    originals: tuple[Array | _OnDevice, ...],
    targets: tuple[Any, ...],
    outcome: tuple[Any, tuple[Array, ...], tuple[Any, ...]],
    journal: Journal,
) -> Any:
    result, arrays, assigned = outcome
    ours = _snapshot([result, *arrays, *assigned], targets)
    for array, original in zip(arrays, originals, strict=True):
        if isinstance(original, _OnDevice):
            devices.assign(array, original.array)
        elif array.flags.writeable:
            array[...] = original
    journal.is_replaying = True
    with opened(journal):
        expected = call_plainly(function, args, kwargs)
    slack = _Slack(terms, max(map(_magnitude, leaves(originals)), default=0.0))
    read_back = (read(target, key) for (read, key), target in zip(readers, targets, strict=True))
    theirs = _snapshot([expected, *arrays, *read_back], targets)
    calls = "what the impure ops are given", journal.planned, journal.plain
    for name, actual, wanted in (calls, *zip(names, ours, theirs, strict=True)):
        if (difference := _difference(actual, wanted, slack)) is not None:
            raise error(
                AssertionError,
                f"{name} differs from that of the plain function: {difference}",
                location,
            )
    return expected


def _difference(ours: Any, theirs: Any, slack: _Slack) -> str | None:
    if type(ours) is not type(theirs):
        return f"{type(ours).__name__} instead of {type(theirs).__name__}"
    if isinstance(ours, dict):
        return _difference(list(ours.items()), list(theirs.items()), slack)
    if isinstance(ours, tuple | list):
        if len(ours) != len(theirs):
            return f"{len(ours)} items instead of {len(theirs)}"
        return next(filter(None, map(partial(_difference, slack=slack), ours, theirs)), None)
    if isinstance(ours, np.ndarray | np.generic | float | complex):
        return _array_difference(np.asarray(ours), np.asarray(theirs), slack)
    return (
        f"{ours!r} instead of {theirs!r}"
        if isinstance(ours, int | str) and ours != theirs
        else None
    )


def _magnitude(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


@np.errstate(all="ignore")
def _array_difference(ours: Array, theirs: Array, slack: _Slack) -> str | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)} instead of {theirs.dtype}{list(theirs.shape)}"
    tolerance = _TOLERANCES.get(ours.real.itemsize, 0)
    if is_bfloat16(ours.dtype):
        # It has three bits fewer than float16, and is summed in float32.
        ours, theirs, tolerance = ours.astype(np.float32), theirs.astype(np.float32), 8 * tolerance
    same = np.asarray(ours == theirs)
    if ours.dtype.kind in "fc":
        scale = _magnitude(theirs)
        of_sums = min(slack.terms * float(np.finfo(ours.dtype).eps), _MOST_SUM_ERROR)
        allowed = tolerance * scale + of_sums * max(scale, slack.largest_input)
        same = same | (np.isnan(ours) & np.isnan(theirs)) | (np.abs(ours - theirs) <= allowed)
    if same.all():
        return None
    index = tuple(map(int, np.unravel_index(np.argmin(same), same.shape)))
    others = np.size(same) - np.sum(same) - 1
    return f"{ours[index]} instead of {theirs[index]} at {index}, and {others} more"
