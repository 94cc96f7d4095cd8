"""Functions that make, copy and convert arrays."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.trace.arrays import lengths, nodes, numbers, sizes, slicing
from anabranch.trace.arrays.operands import (
    as_array,
    dtype_of,
    mask_of,
    operand,
    prepare,
    require_castable,
    type_of,
    weak_type,
)
from anabranch.trace.extents import Extent, form_of
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Kind, Traced, TracedArray
from anabranch.trace.views import Shape


def as_shape(shape: Any) -> Shape:
    is_sequence = isinstance(shape, tuple | list | range) or getattr(shape, "ndim", 0) > 0
    return tuple(map(operator.index, shape if is_sequence else [shape]))


def as_order(order: Any, default: str) -> str:
    """An `order` argument as one of the capitals C, F, A and K."""
    if order is None:
        return default
    if not isinstance(order, str) or order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return order.upper()


@implements(np.empty)
def empty(shape: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    shape, order = sizes.as_extents(shape), as_order(order, "C")
    if sizes.is_negative(shape):
        raise ValueError("negative dimensions are not allowed")
    if order not in ("C", "F") or len(shape) > 64:
        raise NoKernelError
    axes = range(len(shape))
    return TracedArray(
        current().allocate(shape, nodes.supported(dtype), axes if order == "C" else axes[::-1])
    )


@implements(np.empty_like)
def empty_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> TracedArray:
    model, order = as_array(a).window, as_order(order, "K")
    dtype = model.dtype if dtype is None else nodes.supported(dtype)
    shape = model.shape if shape is None else sizes.as_extents(shape)
    if len(shape) != model.ndim or sizes.is_negative(shape):
        by_columns = order == "F" or (order == "A" and model.is_column_major())
        return empty(shape, dtype, "F" if by_columns else "C")
    return TracedArray(current().allocate(shape, dtype, model.memory_order(order)))


def _filled(array: TracedArray, value: Any) -> TracedArray:
    copyto(array, value, casting="unsafe")
    return array


def _filling(allocate: Callable[..., TracedArray], value: bool) -> Callable[..., TracedArray]:
    return lambda *args, **kwargs: _filled(allocate(*args, **kwargs), value)


implements(np.zeros)(_filling(empty, False))
implements(np.ones)(_filling(empty, True))
implements(np.zeros_like)(_filling(empty_like, False))
implements(np.ones_like)(_filling(empty_like, True))


@implements(np.full, run_time_ints=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    if dtype is None:
        fill_value = as_array(fill_value)
        dtype = fill_value.dtype
    return _filled(empty(shape, dtype, order), fill_value)


@implements(np.full_like, run_time_ints=True)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> TracedArray:
    return _filled(empty_like(a, *args, **kwargs), fill_value)


@implements(np.copyto, run_time_ints=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, src = nodes.writable(dst), prepare(src)
    dtype = nodes.native(target.dtype)
    if (weak := weak_type(src)) and np.result_type(weak(), dtype) == dtype:
        value = operand(src, dtype)
    else:
        require_castable(dtype_of(src), target.dtype, casting)
        value = operand(src)
    if where is not True:
        mask = mask_of(where)
        value = nodes.elementwise(
            "where", [mask, nodes.cast(value, dtype), nodes.cast(target, dtype)], dtype
        )
    nodes.assign(target, nodes.fitted(value, target.shape))


@implements(np.array, run_time_ints=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> TracedArray:
    order = as_order(order, "K")
    result = as_array(object, None if dtype is None else nodes.supported(dtype))
    source = result.window
    fits = order not in ("C", "F") or source.is_contiguous(order)
    if copy is False and not (result is object and fits):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if not fits or (copy and (result is object or not result.writeable)):
        result = TracedArray(nodes.copy(result.window, order=result.window.memory_order(order)))
    if order in ("C", "F") and not copy:
        nodes.by_layout(source, result)
    missing = operator.index(ndmin) - result.ndim
    return result.viewed(result.window.with_axes(range(missing))) if missing > 0 else result


@implements(np.asarray, np.asanyarray, run_time_ints=True)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> TracedArray:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> TracedArray:
    return array(a, order=order)


@implements("copy")
def copy_method(a: Traced, order: str = "C") -> Traced:
    return array(a, order=as_order(order, "C")) if a.python_type() is np.ndarray else a


@implements("astype")
def astype(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> TracedArray:
    source, dtype, order = as_array(a), nodes.supported(dtype), as_order(order, "K")
    is_array = source is a
    if casting == "same_value":
        raise NoKernelError
    require_castable(source.dtype, dtype, casting)
    window = source.window
    fits = order == "K" or any(window.is_contiguous(it) for it in ("CF" if order == "A" else order))
    if not copy and order != "K":
        nodes.require_known_layout(window)
    if is_array and not copy and fits and dtype == source.dtype:
        return source
    if not is_array:
        return TracedArray(nodes.copy(window, nodes.native(dtype)), Kind.NUMPY_SCALAR)
    return TracedArray(nodes.copy(window, dtype, window.memory_order(order)))


@implements(np.astype)
def astype_function(x: Any, dtype: Any, /, *, copy: bool = True) -> TracedArray:
    return astype(x, dtype, copy=copy)


@implements(np.arange)
def arange(*bounds: Any, dtype: Any = None) -> TracedArray:
    """Integer ranges take no memory. Any other is evaluated while tracing, as a constant."""
    if any(map(slicing.is_late, bounds)):
        return _late_range(*bounds, dtype=dtype)
    if not all(type(bound) is int and abs(bound) < 2**62 for bound in bounds) or bounds[2:] == (0,):
        raise NoKernelError
    span, dtype = range(*bounds), nodes.supported(nodes.INT64 if dtype is None else dtype)
    reach = max(abs(span.start), abs(span.stop) + abs(span.step))
    exact = (
        2 ** np.finfo(dtype).nmant
        if dtype.kind == "f"
        else np.iinfo(dtype).max
        if dtype.kind == "i"
        else 0
    )
    if reach >= exact:
        raise NoKernelError
    values = current().count(len(span))
    for op, amount, neutral in (("multiply", span.step, 1), ("add", span.start, 0)):
        if amount != neutral:
            values = nodes.elementwise(op, [values, np.int64(amount)], nodes.INT64)
    return as_array(TracedArray(values), dtype)


def _late_range(start: Any, stop: Any = None, step: Any = 1, *, dtype: Any) -> TracedArray:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop = (sizes.number(it) if type(it) is Extent else it for it in (start, stop))
    dtype = nodes.supported(nodes.INT64 if dtype is None else dtype)
    are_ints = all(type_of(it) is int for it in (start, stop)) and type(step) is int
    if not are_ints or not 0 < abs(step) < 2**62 or dtype not in (nodes.INT64, np.float64):
        raise NoKernelError
    if dtype.kind == "f" and max(map(abs, numbers.known(start)[:2])) > 2**52:
        raise NoKernelError
    width = sizes.extent(stop - start if step > 0 else start - stop, if_negative=None)
    values = current().count(lengths.length(lengths.divided_up(form_of(width), abs(step))))
    if step != 1:
        values = lengths.compute("multiply", values, np.int64(step))
    if type(start) is not int or start:
        values = lengths.compute("add", values, slicing.int64(start))
    return as_array(TracedArray(values), dtype)
