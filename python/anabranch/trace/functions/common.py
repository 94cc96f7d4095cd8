"""What the families of functions share.

Traced arrays are typed as `Any` here, because their operators and methods are made at run time.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.trace.arrays import nodes, slicing
from anabranch.trace.arrays.operands import as_array, deliver
from anabranch.trace.extents import Length
from anabranch.trace.registry import Function, NoKernelError, implements
from anabranch.trace.values import Traced, TracedArray, is_traced, map_leaves
from anabranch.trace.views import DType, dense_strides


def composite(*targets: object) -> Callable[[Function], Function]:
    """Like `implements`, but a call on plain values is left to NumPy, which gives plain numbers."""

    def register(function: Function) -> Function:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if not is_traced(args, kwargs):
                raise NoKernelError
            return function(*args, **kwargs)

        implements(*targets)(guarded)
        return function

    return register


def array_of(value: Any, dtype: Any = None) -> Any:
    return as_array(value, None if dtype is None else nodes.supported(dtype))


def inexact_array_of(value: Any) -> Any:
    array = array_of(value)
    return array if array.dtype.kind in "fc" else array.astype(float)


def known(value: Any) -> Any:
    """An argument that decides shapes, as plain values. It must not depend on the caller's data."""

    def resolve(leaf: Any) -> Any:
        if slicing.is_late(leaf):
            raise NoKernelError
        return leaf.concrete("a size") if isinstance(leaf, Traced) else leaf

    return map_leaves(resolve, value)


def known_int(value: Any) -> int:
    return operator.index(known(value))


def cast(value: Any, dtype: Any) -> Any:
    """A traced array or scalar in a dtype, not copied if it has it already."""
    return value if value.dtype == dtype else value.astype(dtype)


def common_dtype(*arrays: Any) -> DType:
    return nodes.native(np.result_type(*(array.dtype for array in arrays)))


def laid_out(result: Any, order: Sequence[int] | None = None) -> Any:
    """A new array with its axes in this order in memory, by default C's."""
    window = result.window
    wanted = dense_strides(window.shape, window.dtype.itemsize, order)
    pairs = zip(window.shape, window.strides, wanted, strict=True)
    if all(extent == 1 or actual == stride for extent, actual, stride in pairs):
        return result
    return TracedArray(nodes.copy(window, order=order))


def finish(result: Any, out: Any = None) -> Any:
    """Return a new result as a ufunc would. An `out` of another dtype can change the arithmetic."""
    if out is not None and (
        not isinstance(out, TracedArray) or (out.dtype, out.shape) != (result.dtype, result.shape)
    ):
        raise NoKernelError
    return deliver(result.window, out)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis, which must not be negative."""
    return (*[slice(None)] * axis, index)


def between(array: Any, axis: int, start: Length, stop: Length) -> Any:
    return array[along(axis, slice(start, stop))]


def with_axes(array: Any, axes: Sequence[int]) -> Any:
    return array.viewed(array.window.with_axes(axes))
