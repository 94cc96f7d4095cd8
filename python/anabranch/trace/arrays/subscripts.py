"""Parses a subscript into a view and the index arrays that remain to be applied to it."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch.trace import scalars
from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.arrays.operands import as_array, view_of
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Scalar, Traced, TracedArray, is_traced
from anabranch.trace.views import Offset, View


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

    result = Subscript(source, is_element=kinds == ["integer"] * source.ndim)
    offset, terms, axis = source.offset, source.terms, 0
    shape: list[int] = []
    strides: list[int] = []
    starts: list[int] = []
    if "rest" not in kinds:
        items.append(_classify(...))
    for kind, item in items:
        starts.append(len(shape))
        if kind == "new":
            shape.append(1)
            strides.append(0)
        elif kind == "slice":
            span, parts = _span(item, source.shape[axis])
            terms += tuple((symbol, by * source.strides[axis]) for symbol, by in parts)
            offset += span.start * source.strides[axis] if span else 0
            shape.append(len(span))
            strides.append(source.strides[axis] * (span.step if len(span) > 1 else 1))
            axis += 1
        elif kind == "integer":
            if isinstance(item, Traced):
                result.is_copy |= item.python_type() is np.ndarray
                first, parts = _position(item, axis, source.shape[axis])
                offset += first * source.strides[axis]
                terms += tuple((symbol, by * source.strides[axis]) for symbol, by in parts)
            else:
                offset += _checked(item, axis, source.shape[axis]) * source.strides[axis]
            axis += 1
        else:
            count = source.ndim - used if kind == "rest" else item.ndim if kind == "mask" else 1
            if kind != "rest":
                _add_array(result, item, len(shape), axis, source.shape[axis : axis + count])
            shape += source.shape[axis : axis + count]
            strides += source.strides[axis : axis + count]
            axis += count
    result.window = View(source.storage, source.dtype, offset, terms, tuple(shape), tuple(strides))

    advanced = [at for at, kind in enumerate(kinds) if kind in ("integer", "array", "mask")]
    if advanced and advanced[-1] - advanced[0] == len(advanced) - 1:
        result.position = starts[advanced[0]]
    return result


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


def _checked(index: int, axis: int, extent: int) -> int:
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent


def _span(item: slice, extent: int) -> tuple[range, tuple[tuple[int, int], ...]]:
    """What a slice selects, and the terms by which that moves, as `i : i + 2` does in a loop."""
    if type(item.start) is type(item.stop) is TracedArray:
        start, stop = numbers.known(item.start), numbers.known(item.stop)
        is_inside = min(start.low, stop.low) >= 0 and max(start.high, stop.high) <= extent
        if start.form and stop.form and dict(start.form[1]) == dict(stop.form[1]) and is_inside:
            step = 1 if item.step is None else operator.index(item.step)
            if step > 0:
                span = range(start.form[0], stop.form[0], step)
                return span, start.form[1] if span else ()
    return range(*item.indices(extent)), ()


def _position(index: Any, axis: int, extent: int) -> Offset:
    """An integer that is known only at run time. Unless it is sure to fit, as a loop's index may
    be, it is checked when the Plan gets to it.
    """
    known = numbers.known(index) if isinstance(index, TracedArray) else None
    if known is not None and known.form is not None:
        for start in (0, -extent):
            if start <= known.low and known.high < start + extent:
                return known.form[0] - start, known.form[1]
    if scalars.are_early([index]) and not -extent <= index < extent:
        _checked(index.concrete(), axis, extent)
    if extent == 0:
        raise IndexError(f"an index is out of bounds for axis {axis} with size 0")
    record = current()
    symbol = record.add_symbol(extent, record.region)
    origin = nodes.origin()._replace(axes=(axis,))
    record.add("index", [view_of(index, nodes.INT64)], [], attribute=symbol, origin=origin)
    return 0, ((symbol, 1),)


def _add_array(result: Subscript, item: Any, at: int, axis: int, extents: tuple[int, ...]) -> None:
    indices = [item]
    if item.dtype.kind == "b":
        if item.shape != extents:
            raise IndexError(
                f"boolean index of shape {item.shape} did not match axes of shape {extents}"
            )
        if isinstance(item, TracedArray):
            result.masks[at] = item
            return
        indices = list(np.nonzero(item))
    for step, index in enumerate(indices):
        if isinstance(index, np.ndarray) and index.size:
            for extreme in (index.min(), index.max()):
                _checked(int(extreme), axis + step, extents[step])
        result.arrays[at + step] = view_of(index, nodes.INT64)
        result.source_axes.append(axis + step)
