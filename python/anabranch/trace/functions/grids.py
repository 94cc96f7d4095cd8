"""Evenly spaced values and grids of indices, computed instead of stored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.trace import scalars
from anabranch.trace.arrays import creation, nodes
from anabranch.trace.arrays.operands import dtype_of, prepare, result_type
from anabranch.trace.functions.common import (
    array_of,
    cast,
    known,
    known_int,
    laid_out,
    with_axes,
)
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import is_traced
from anabranch.trace.views import DType

_LARGEST_TABLE = 2**16
"""Up to this many powers are cheaper to store than to compute at each call."""


@np.errstate(all="ignore")
def _step(start: Any, stop: Any, dtype: DType, intervals: int) -> Any:
    return np.subtract(stop, start, dtype=dtype) / intervals


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (count := known_int(num)) < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    intervals, ends = count - 1 if endpoint else count, [prepare(start), prepare(stop)]
    if not all(dtype_of(end).isnative for end in ends):
        raise NoKernelError  # NumPy passes the byte order on.
    working = result_type(*ends, 1.0)
    dtype = working if dtype is None else nodes.supported(dtype)
    first, last = (array_of(end, working) for end in ends)
    span = last - first
    positions = with_axes(creation.arange(count), range(1, span.ndim + 1))
    counts = positions.astype(working)
    # A step that underflows to zero would lose the span, so NumPy then divides the counts instead.
    if intervals <= 0:
        step, offsets = np.nan, counts * span
    elif scalars.are_early(ends):
        step = scalars.compute(_step, [*ends, working, intervals])
        offsets = counts / intervals * span if step == 0 else counts * step
    else:
        step = span / intervals
        offsets = np.where((step == 0).any(), counts / intervals * span, counts * step)
    values = offsets + first
    if endpoint and count > 1:
        values = np.where(positions == intervals, last, values)
    values = np.moveaxis(laid_out(values, offsets.window.memory_order()), 0, axis)
    values = cast(np.floor(values) if dtype.kind in "iu" else values, dtype)
    return (values, step) if retstep else values


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    is_table = not is_traced(start, stop, base) and known_int(num) <= _LARGEST_TABLE
    # Truncation to an integer would show a power's last bit.
    if is_table or np.ndim(base) or np.dtype(dtype).kind not in "fc":
        raise NoKernelError
    values = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return values if dtype is None else cast(values, nodes.supported(dtype))


def _sparse_indices(shape: tuple[int, ...], dtype: Any) -> tuple[Any, ...]:
    if min(shape, default=0) < 0 or nodes.supported(dtype).kind == "b":
        raise NoKernelError
    axes = range(len(shape))
    return tuple(
        with_axes(creation.arange(extent).astype(dtype), [it for it in axes if it != axis])
        for axis, extent in enumerate(shape)
    )


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = creation.as_shape(tuple(known(dimensions)))
    lines = _sparse_indices(shape, dtype)
    if sparse:
        return lines
    result = creation.empty((len(shape), *shape), dtype)
    for axis, line in enumerate(lines):
        result[axis] = line
    return result


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    shape, record = creation.as_shape(tuple(known(shape))), current()
    grids = [creation.full(shape, line, dtype) for line in _sparse_indices(shape, dtype)]
    # What the function does is the user's own code, with its own lines.
    origin, record.origin = record.origin, None
    try:
        return function(*grids, **kwargs)
    finally:
        record.origin = origin
