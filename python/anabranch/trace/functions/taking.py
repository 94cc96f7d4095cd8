"""Reading and writing elements by index or by condition."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.trace.arrays import creation, nodes
from anabranch.trace.arrays.operands import prepare, result_type
from anabranch.trace.functions.common import (
    along,
    array_of,
    cast,
    composite,
    finish,
    known_int,
    laid_out,
    with_axes,
)
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import is_traced


@implements(np.take, "take", run_time_ints=True)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    if not is_traced(a, indices):
        raise NoKernelError
    array = array_of(a)
    # Plain indices are checked while tracing.
    index = array_of(indices) if is_traced(indices) else np.asarray(indices)
    if axis is None or not array.ndim:
        array = array.reshape(-1)
    axis = normalize_axis_index(0 if axis is None else known_int(axis), array.ndim)
    if not np.can_cast(index.dtype, np.intp) or mode not in ("raise", "wrap", "clip"):
        raise NoKernelError
    index, extent = cast(index, np.intp), array.shape[axis]
    if mode != "raise" and array.window.varies:
        raise NoKernelError
    if not array.window.varies and extent and 0 in array.shape[:axis]:
        index = index * 0  # NumPy tests the indices in its loop over those axes.
    elif mode != "raise" and extent:
        index = index % extent if mode == "wrap" else index.clip(0, extent - 1)
    if not index.ndim:
        # As an array it selects a copy, never a view.
        index = array_of(index)
    return finish(laid_out(array[along(axis, index)]), out)


def _subscript(array: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, array.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        indices
        if at == axis
        else with_axes(creation.arange(extent), [it for it in range(array.ndim) if it != at])
        for at, extent in enumerate(array.shape)
    )


@composite(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array = array_of(arr).reshape(-1) if axis is None else array_of(arr)
    return array[_subscript(array, array_of(indices), axis or 0)]


@composite(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    nodes.writable(arr)
    if axis is None:
        raise NoKernelError
    arr[_subscript(arr, array_of(indices), axis)] = values


@composite(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target, condition = nodes.writable(a), array_of(mask, bool)
    if isinstance(values, tuple | list) or np.ndim(values):
        values = array_of(values)
        if not np.can_cast(values.dtype, target.dtype) or values.shape != target.shape:
            raise NoKernelError
    elif result_type(a, prepare(values)) != target.dtype:
        raise NoKernelError
    if condition.shape != target.shape:
        raise NoKernelError
    np.copyto(a, values, where=condition)


@implements("fill", run_time_ints=True)
def fill(a: Any, value: Any, /) -> None:
    if isinstance(value, tuple | list) or np.ndim(value):
        raise NoKernelError
    a[...] = value


@composite(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise NoKernelError
    conditions = [array_of(condition) for condition in condlist]
    dtype = result_type(*(choices := [prepare(it) for it in (*choicelist, default)]))
    *arrays, result = map(array_of, choices)
    if any(it.dtype != bool for it in conditions) or not all(
        np.can_cast(it.dtype, dtype, "same_kind") for it in arrays
    ):
        raise NoKernelError
    for condition, array in zip(conditions[::-1], arrays[::-1], strict=True):
        result = np.where(condition, cast(array, dtype), cast(result, dtype))
    return laid_out(result)
