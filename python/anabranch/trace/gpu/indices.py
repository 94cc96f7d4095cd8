"""CuPy's subscripts: an array of indices wraps around, and a single element is a view."""

import operator
from typing import Any

import numpy as np

from anabranch.trace.arrays import sizes
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.probe import Arguments
from anabranch.trace.selections import carried_out
from anabranch.trace.values import Kind, Method, Opaque, TracedArray, apply, is_traced

_TAKES = (np.take, Method("take"), np.take_along_axis)


def _has_subscript(function: Any) -> bool:
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    return is_at or function in (operator.getitem, operator.setitem)


def without_indices(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The operands that have to be on the device. CuPy uploads indices by itself."""
    is_indexed = _has_subscript(function) or function in (*_TAKES, np.put, Method("put"))
    return (args[:1] + args[2:] if is_indexed else args), kwargs


def wrapped(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Arguments with which NumPy's function does what CuPy's does with the given ones."""
    if len(args) < 2 or not (_has_subscript(function) or function in _TAKES):
        return args, kwargs
    if not isinstance(array := carried_out(args[0]), TracedArray):
        return args, kwargs
    if _has_subscript(function):
        return (array, _subscript(array, args[1]), *args[2:]), kwargs
    if array.ndim:
        axis = args[2] if len(args) > 2 else kwargs.get("axis")
        if axis is None or -array.ndim <= axis < array.ndim:
            extent = sizes.count(
                array.window.shape if axis is None else (array.window.shape[axis],)
            )
            index = carried_out(args[1])
            index = index if isinstance(index, Opaque) else _wrapped(as_array(index), extent)
            return (array, index, *args[2:]), kwargs
    return args, kwargs


def _subscript(array: TracedArray, index: Any) -> tuple[Any, ...]:
    items = [_as_indices(it) for it in (index if isinstance(index, tuple) else (index,))]
    if not any(it is Ellipsis for it in items):
        items.append(Ellipsis)
    widths = [_width(it) for it in items]
    # What has a shape that depends on data is left to CuPy itself.
    if sum(widths) > array.ndim or Opaque in map(type, items):
        return tuple(items)
    axis = 0
    for position, (item, width) in enumerate(zip(items, widths, strict=True)):
        if width and axis < array.ndim:
            items[position] = _wrapped(item, sizes.number(array.window.shape[axis]))
        axis += array.ndim - sum(widths) if item is Ellipsis else width
    return tuple(items)


def _as_indices(item: Any) -> Any:
    item = carried_out(item)
    is_sequence = isinstance(item, list | tuple | range) and len(item) > 0
    if not is_sequence:
        return item
    return as_array(item) if is_traced(item) else np.asarray(item)


def _width(item: Any) -> int:
    """How many axes an item of a subscript uses up."""
    if item is None or item is Ellipsis or isinstance(item, bool | np.bool):
        return 0
    is_mask = isinstance(item, TracedArray | np.ndarray) and item.dtype.kind == "b"
    return int(item.ndim) if is_mask else 1


def _wrapped(item: Any, extent: Any) -> Any:
    is_array = isinstance(item, np.ndarray) or (
        isinstance(item, TracedArray) and item.kind is Kind.ARRAY
    )
    if not is_array or item.dtype.kind not in "iu" or (type(extent) is int and extent == 0):
        return item
    if isinstance(item, np.ndarray) and type(extent) is int:
        return item.astype(np.int64) % extent
    return as_array(apply(np.remainder, as_array(item, np.dtype(np.int64)), extent))
