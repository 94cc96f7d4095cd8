"""Parses a subscript into a view and the index arrays that remain to be applied to it."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch._native.limits import MOST_AXES
from anabranch.trace.arrays import lengths, nodes, slicing
from anabranch.trace.arrays.operands import as_array, view_of
from anabranch.trace.extents import ZERO, most, plus, shifted
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Scalar, Traced, TracedArray, is_traced
from anabranch.trace.views import View


@dataclass
class Subscript:
    window: View
    """What integers, slices and new axes select."""
    arrays: dict[int, View] = field(default_factory=dict)
    """Int64 index arrays, by axis of the window."""
    masks: dict[int, TracedArray] = field(default_factory=dict)
    """Boolean arrays known only at run time, by their first axis in the window."""
    source_axes: list[int] = field(default_factory=list)
    """For each of `arrays`, its axis in the user's terms."""
    position: int = 0
    """Where the index arrays' axes go in the result."""
    is_element: bool = False
    is_copy: bool = False
    """A 0-d array was used as an integer, which makes NumPy copy."""


def parse(source: View, index: Any) -> Subscript:
    items = [_classify(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(item.ndim if kind == "mask" else kind not in ("new", "rest") for kind, item in items)
    kinds = [kind for kind, _ in items]
    if kinds.count("rest") > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > source.ndim:
        raise IndexError(
            f"too many indices for array: it has {source.ndim} axes, but {used} were indexed"
        )

    if "rest" not in kinds:
        items.append(_classify(...))
    window, starts = _select(source, items, source.ndim - used, proves=True)
    if window.ndim > MOST_AXES:
        raise IndexError(f"number of dimensions must be within [0, {MOST_AXES}]")
    if not window.is_fixed and not current().fits(window):
        # A proof leant on a symbol that has cancelled out, as `j` has in `x[j:i][-1]`.
        window, starts = _select(source, items, source.ndim - used, proves=False)
        if not current().fits(window):
            current().refuse("a subscript cannot be proved to stay inside its array")
    result = Subscript(window, is_element=kinds == ["integer"] * source.ndim)
    for (kind, item), (at, axis) in zip(items, starts, strict=True):
        if kind in ("array", "mask"):
            _add_array(result, item, at, axis)
        elif kind == "integer" and isinstance(item, Traced):
            result.is_copy |= item.python_type() is np.ndarray

    advanced = [at for at, kind in enumerate(kinds) if kind in ("integer", "array", "mask")]
    if advanced and advanced[-1] - advanced[0] == len(advanced) - 1:
        result.position = starts[advanced[0]][0]
    return result


def _select(
    source: View, items: list[tuple[str, Any]], rest: int, proves: bool
) -> tuple[View, list[tuple[int, int]]]:
    """What integers, slices and new axes select, and each item's axis in it and in the source."""
    offset, axis = (source.offset, source.terms), 0
    shape: list[int] = []
    strides: list[int] = []
    starts = []
    for kind, item in items:
        starts.append((len(shape), axis))
        if kind == "new":
            shape.append(1)
            strides.append(0)
            continue
        count, first = 1, ZERO
        if kind == "slice":
            first, length, step = slicing.span(item, source.shape[axis], proves)
            first = ZERO if length == 0 else first
            shape.append(length)
            strides.append(source.strides[axis] * (1 if length in (0, 1) else step))
        elif kind == "integer":
            first = slicing.position(item, axis, source.shape[axis], proves)
        else:
            count = rest if kind == "rest" else item.ndim if kind == "mask" else 1
            shape += source.shape[axis : axis + count]
            strides += source.strides[axis : axis + count]
        if first[1]:
            offset = plus(offset, first, source.strides[axis])
        elif first[0]:
            offset = shifted(offset, first[0] * source.strides[axis])
        axis += count
    return View(source.storage, source.dtype, *offset, tuple(shape), tuple(strides)), starts


def _classify(item: Any) -> tuple[str, Any]:
    if item is None or item is Ellipsis:
        return "new" if item is None else "rest", None
    if isinstance(item, slice):
        return "slice", item
    if isinstance(item, bool | np.bool):
        raise NoKernelError
    if isinstance(item, int | np.integer):
        return "integer", operator.index(item)
    if isinstance(item, Scalar) and isinstance(item.value, int | np.integer):
        return "integer", item
    if isinstance(item, list | tuple | range) and not is_traced(item):
        item = np.asarray(item, None if np.size(item) else np.intp)
    elif isinstance(item, list | tuple):
        item = as_array(item)
    if not isinstance(item, TracedArray | np.ndarray) or item.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
        )
    if item.dtype.kind != "b":
        return (
            ("array", item)
            if item.shape
            else ("integer", item if isinstance(item, Traced) else as_array(item))
        )
    if not item.shape:
        raise NoKernelError
    return "mask", item


def _add_array(result: Subscript, item: Any, at: int, axis: int) -> None:
    indices = [item]
    if item.dtype.kind == "b":
        extents = result.window.shape[at : at + item.ndim]
        if item.shape != extents:
            message = f"boolean index of shape {item.shape} did not match axes of shape {extents}"
            for step, extent in enumerate(item.shape):
                failure = IndexError, message
                result.window = lengths.matched(result.window, at + step, extent, failure)
        if isinstance(item, TracedArray):
            result.masks[at] = item
            return
        indices = list(np.nonzero(item))
    for step, index in enumerate(indices):
        extent = result.window.shape[at + step]
        if isinstance(index, np.ndarray) and index.size:
            for extreme in (index.min(), index.max()):
                slicing.checked(int(extreme), axis + step, most(extent))
        result.arrays[at + step] = view_of(index, nodes.INT64)
        result.source_axes.append(axis + step)
