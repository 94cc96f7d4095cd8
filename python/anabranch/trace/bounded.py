"""Gives the result of a NumPy call an array in the Plan, when its shape has a bound.

The call copies its result into that array and reports the extents, so what follows has kernels.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.trace import scalars
from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.extents import Extent, widest
from anabranch.trace.probe import Arguments, Probe, recordable
from anabranch.trace.record import current
from anabranch.trace.values import Kind, TracedArray, leaves, map_leaves
from anabranch.trace.views import Array, View, stride_order

_STEP = 8

Emit = Callable[[Callable[..., Any], Arguments, list[Any], list[View | None]], object]


def total_size(arguments: Arguments) -> int:
    """A bound on the elements of all the arguments together."""
    return sum(math.prod(widest(getattr(leaf, "shape", ()))) for leaf in leaves(arguments))


def is_adoptable(example: Any) -> bool:
    return all(type(it) is np.ndarray or scalars.is_number(it) for it in leaves(example))


def largest_trial(function: Callable[..., Any], arguments: Arguments) -> tuple[Probe, bool]:
    """A trial at the bounds of the extents, and True. They are approached in steps, and if the
    result would outgrow its room, the last trial comes with False.
    """
    shapes = (leaf.shape for leaf in leaves(arguments) if type(leaf) is TracedArray)
    bound = max(n.most for shape in shapes for n in shape if type(n) is Extent)
    longest, size = _STEP, 0
    while True:
        probe = Probe(function, arguments, [], real=False, may_fail=True, longest=longest)
        if longest >= bound:
            return probe, True
        before, size = size, sum(getattr(it, "nbytes", 0) for it in leaves(probe.result))
        if before and not current().has_room(size * size // before):
            return probe, False
        longest *= _STEP


def call(
    function: Callable[..., Any], arguments: Arguments, example: Any, room: int | None, emit: Emit
) -> Any:
    """`example` is a result at the arguments' largest. A vector may be as long as `room`."""
    record, homes = current(), []
    for leaf in map(np.asarray, leaves(example)):
        shape = (room,) if room is not None and leaf.ndim == 1 else leaf.shape
        order = stride_order(leaf.strides)
        homes.append(TracedArray(record.allocate(shape, recordable(leaf.dtype), order)))
    reports = [TracedArray(record.allocate((it.ndim,), nodes.INT64)) for it in homes]
    emit(run, ((function, *arguments, homes, reports), {}), [*homes, *reports], [])
    pending = zip(homes, reports, strict=True)

    def stand_in(leaf: Any) -> TracedArray:
        home, report = (it.window for it in next(pending))
        cells = (report.without_axes([0]).as_dtype(report.dtype, 8 * at) for at in range(home.ndim))
        shape = tuple(map(lengths.loaded, cells, home.shape))
        record.pad(home.storage, shape)
        return TracedArray(home.restrided(shape, home.strides), Kind.of(leaf))

    return map_leaves(stand_in, example)


def run(
    function: Callable[..., Any], args: Any, kwargs: Any, homes: list[Array], reports: list[Array]
) -> None:
    found = leaves(function(*args, **kwargs))
    results = (it if devices.is_cupy(it) else np.asarray(it) for it in found)
    for result, home, report in zip(results, homes, reports, strict=True):
        corner: Any = (*map(slice, result.shape), ...)
        part = home[corner]
        if (part.dtype, part.shape) != (result.dtype, result.shape):
            raise error(RuntimeError, "the dtype or the bounds of a result depend on data")
        devices.assign(part, result)
        devices.assign(report, np.array(result.shape, report.dtype))
