"""Reductions and scans. Their results keep the input's dtype, and are defined for no elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.onnx._ops.elementwise import truncated_quotient
from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    inexact,
    ints,
    lowest,
    only,
    padded,
    widened,
)
from anabranch.trace.arrays.reductions import identity

_Axes = tuple[int, ...]
_Reduction = Callable[[Tensor, _Axes], Tensor]
"""Keeps the axes."""


def _reduction(op_type: str) -> Callable[[_Reduction], _Reduction]:
    def register(function: _Reduction) -> _Reduction:
        @lowers(op_type, static=[1])
        def lower(
            context: Context,
            x: Tensor,
            axes: Tensor = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            chosen = normalize_axis_tuple([] if axes is None else sorted({*ints(axes)}), x.ndim)
            if not chosen and not noop_with_empty_axes:
                chosen = tuple(range(x.ndim))
            result = cast(function(x, chosen), x.dtype)
            kept = [extent for axis, extent in enumerate(x.shape) if axis not in chosen]
            return result if keepdims else result.reshape(kept)

        return function

    return register


@_reduction("ReduceSum")
def _sum(x: Tensor, axes: _Axes) -> Tensor:
    return widened(x).sum(axes, keepdims=True)


@_reduction("ReduceProd")
def _product(x: Tensor, axes: _Axes) -> Tensor:
    return widened(x).prod(axes, keepdims=True)


@_reduction("ReduceMean")
def mean(x: Tensor, axes: _Axes) -> Tensor:
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    return total / count if x.dtype.kind == "f" else truncated_quotient(total, max(count, 1))


@_reduction("ReduceMax")
def maximum(x: Tensor, axes: _Axes) -> Tensor:
    start: dict[str, Any] = {} if x.size else {"initial": lowest(x.dtype)}
    return x.max(axes, keepdims=True, **start)


@_reduction("ReduceMin")
def _minimum(x: Tensor, axes: _Axes) -> Tensor:
    start: dict[str, Any] = {} if x.size else {"initial": identity(np.minimum, x.dtype)}
    return x.min(axes, keepdims=True, **start)


@_reduction("ReduceL1")
def _sum_of_magnitudes(x: Tensor, axes: _Axes) -> Tensor:
    return _sum(abs(x), axes)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Tensor, axes: _Axes) -> Tensor:
    return _sum(np.square(widened(x)), axes)


@_reduction("ReduceL2")
def _length(x: Tensor, axes: _Axes) -> Tensor:
    return np.sqrt(_sum_of_squares(inexact(x), axes))


@_reduction("ReduceLogSum")
def _log_sum(x: Tensor, axes: _Axes) -> Tensor:
    return np.log(_sum(inexact(x), axes))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, axes: _Axes) -> Tensor:
    x = inexact(x)
    largest = maximum(x, axes)
    shift = np.where(np.isfinite(largest), largest, 0)
    return _log_sum(np.exp(x - shift), axes) + shift


def _position(name: str) -> Callable[..., Tensor]:
    def lower(
        context: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = axis_in(x, axis)
        searched = np.flip(x, axis) if select_last_index else x
        found = getattr(searched, name)(axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return lower


lowers("ArgMax")(_position("argmax"))
lowers("ArgMin")(_position("argmin"))


def _running(ufunc: np.ufunc) -> Callable[..., Tensor]:
    def lower(
        context: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
    ) -> Tensor:
        at = axis_in(x, only(axis))
        values = widened(np.flip(x, at) if reverse else x)
        if exclusive and x.size:
            shift = [(1, -1), *[(0, 0)] * (x.ndim - 1 - at)]
            values = padded(context, values, shift, ufunc.identity)
        result = cast(ufunc.accumulate(values, at, values.dtype), x.dtype)
        return np.flip(result, at) if reverse else result

    return lower


lowers("CumSum", static=[1])(_running(np.add))
lowers("CumProd", static=[1])(_running(np.multiply))
