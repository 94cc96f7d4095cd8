"""Means, spreads and counts."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.trace.arrays import lengths, nodes, sizes
from anabranch.trace.arrays.operands import prepare
from anabranch.trace.functions.common import (
    array_of,
    cast,
    common_dtype,
    composite,
    finish,
    with_axes,
)
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Shape


def _axes(axis: Any, ndim: int) -> Shape:
    if isinstance(axis, list):
        raise NoKernelError
    return tuple(range(ndim) if axis is None else normalize_axis_tuple(axis, ndim))


def _count(array: Any, axes: Shape, keepdims: bool, where: Any) -> Any:
    if where is True:
        count = sizes.count(tuple(array.shape[axis] for axis in axes))
        return np.intp(count) if type(count) is int else nodes.returned(count.window)
    mask: Any = TracedArray(lengths.stretched(array_of(where).window, array.shape))
    return mask.sum(axes, np.intp, keepdims=keepdims)


def _per_item(total: Any, count: Any) -> Any:
    """NumPy divides in double precision, and rounds to the total's dtype."""
    if total.dtype == np.float32 and isinstance(count, np.integer) and count <= 2**24:
        # Both operands are exact in single precision, so rounding twice changes nothing.
        return total / np.float32(count)
    return cast(total / count, total.dtype)


def squared_magnitude(array: Any) -> Any:
    if array.dtype.kind == "c":
        return np.square(array.real) + np.square(array.imag)
    return np.square(array)


@composite(np.mean, "mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    array = array_of(a)
    axes, is_half = _axes(axis, array.ndim), dtype is None and array.dtype.char in "eE"
    if dtype is None:
        dtype = np.float64 if array.dtype.kind in "biu" else np.float32 if is_half else None
    total = array.sum(axes, dtype, keepdims=keepdims, where=where)
    result = _per_item(total, _count(array, axes, keepdims, where))
    return finish(cast(result, array.dtype.type) if is_half else result, out)


@composite(np.var, "var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
) -> Any:
    array = array_of(a)
    axes = _axes(axis, array.ndim)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise NoKernelError
    if dtype is None and array.dtype.kind in "biu":
        dtype = np.float64
    if mean is None:
        total = array.sum(axes, dtype, keepdims=True, where=where)
        mean = _per_item(total, _count(array, axes, True, where))
    deviations = array - mean
    if deviations.dtype.kind == "c" and array.dtype.kind != "c":
        raise NoKernelError
    total = squared_magnitude(deviations).sum(axes, dtype, keepdims=keepdims, where=where)
    return finish(_per_item(total, np.maximum(_count(array, axes, keepdims, where) - ddof, 0)), out)


@composite(np.std, "std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Any:
    return finish(np.sqrt(var(a, axis, dtype, None, *args, **kwargs)), out)


@composite(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    array = array_of(a)
    axes = _axes(axis, array.ndim)
    if weights is None:
        if returned:
            raise NoKernelError
        return mean(array, axes, keepdims=keepdims)
    weights = array_of(weights)
    if weights.shape != array.shape:
        if axis is None or len(axes) != 1 or weights.shape != (array.shape[axes[0]],):
            raise NoKernelError
        weights = with_axes(weights, [other for other in range(array.ndim) if other not in axes])
    dtype = common_dtype(array, weights)
    if array.dtype.kind in "biu":
        dtype = np.promote_types(dtype, np.float64)
    scale = weights.sum(axes, dtype, keepdims=keepdims)
    message = "Weights sum to zero, can't be normalized"
    nodes.require((scale != 0).all().window, ZeroDivisionError, message)
    result = np.multiply(array, weights, dtype=dtype).sum(axes, keepdims=keepdims) / scale
    if not returned:
        return result
    if scale.shape != result.shape:
        scale = np.broadcast_to(scale, result.shape).copy()
    return result, scale


@composite(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return cast(array_of(a), bool).sum(axis, np.intp, keepdims=keepdims)


def _replace_nans(a: Any, value: int) -> Any:
    array = array_of(a)
    return np.where(np.isnan(array), value, array) if array.dtype.kind in "fc" else array


def _skipping_nans(name: str, neutral: int) -> None:
    @composite(getattr(np, f"nan{name}"))
    def function(a: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(_replace_nans(a, neutral), name)(*args, **kwargs)


for _name, _neutral in {"sum": 0, "cumsum": 0, "prod": 1, "cumprod": 1}.items():
    _skipping_nans(_name, _neutral)


@composite(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    array = array_of(a)
    if array.dtype.kind not in "fc":
        return mean(array, axis, keepdims=keepdims)
    count = (~np.isnan(array)).sum(axis, np.intp, keepdims=keepdims)
    return _per_item(_replace_nans(array, 0).sum(axis, keepdims=keepdims), count)


@composite(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    array = array_of(a)
    if array.dtype.kind not in "fc":
        return var(array, axis, ddof=ddof, keepdims=keepdims)
    present = ~np.isnan(array)
    deviations = np.where(present, array - nanmean(array, axis, keepdims=True), 0)
    freedom = present.sum(axis, np.intp, keepdims=keepdims) - prepare(ddof)
    result = _per_item(squared_magnitude(deviations).sum(axis, keepdims=keepdims), freedom)
    return finish(np.where(freedom > 0, result, np.nan))


@composite(np.nanstd)
def nanstd(a: Any, axis: Any = None, **options: Any) -> Any:
    return np.sqrt(nanvar(a, axis, **options))
