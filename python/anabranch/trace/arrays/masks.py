"""The positions at which a mask holds, in arrays that have room for all of its elements."""

import math
from typing import Any

import numpy as np

from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.lengths import compute
from anabranch.trace.arrays.nodes import BOOL, INT64
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.arrays.reductions import reduce_view
from anabranch.trace.arrays.shapes import flattened
from anabranch.trace.extents import Extent, Length, form_of, varies, widest
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import TracedArray, apply, is_traced
from anabranch.trace.views import View, dense_strides


def count(mask: View, meaning: object) -> Length:
    """How many elements hold. Masks with the same meaning get the same extent."""

    def total() -> View:
        axes = tuple(range(mask.ndim))
        return reduce_view(np.add, nodes.cast_view(mask, INT64), axes).without_axes(axes)

    bound = math.prod(widest(mask.shape))
    facts = [(form_of(mask.shape[0]), -1)] if mask.ndim == 1 and mask.varies else []
    return lengths.length(lengths.bind(("count", meaning), bound, total, *facts)) if bound else 0


def positions(mask: View, meaning: object) -> list[View]:
    """For each axis, the indices of the elements that hold: the columns of one new array."""
    record, found = current(), count(mask, meaning)
    room = math.prod(bounds := widest(mask.shape))
    table = record.allocate((Extent(found.form, room) if found != 0 else 0, mask.ndim), INT64)
    columns = [
        table.without_axes([1]).resized(0, found).as_dtype(INT64, 8 * axis)
        for axis in range(mask.ndim)
    ]
    if found == 0:
        return columns
    padded = record.allocate(bounds, BOOL)
    if varies(mask.shape[1:]):
        nodes.assign(padded, np.False_)
    nodes.assign(padded.restrided(mask.shape, padded.strides), mask)
    flags = nodes.cast_view(padded.restrided([mask.shape[0] * math.prod(bounds[1:])], [1]), INT64)
    running = record.allocate(flags.shape, INT64)
    record.add("scan", [flags, np.int64(0)], [running], "add", 0)
    # An element that does not hold shares a slot with the next one that does, which overwrites it.
    slots = compute("subtract", running, flags).restrided(mask.shape, dense_strides(bounds, 8))
    for axis, column in enumerate(columns):
        others = [it for it in range(mask.ndim) if it != axis]
        indices = record.count(mask.shape[axis]).with_axes(others).broadcast(mask.shape)
        target = column.restrided((*mask.shape, room), (*[0] * mask.ndim, *column.strides))
        record.add("scatter", [indices, slots], [target])
    return columns


def _mask_of(value: Any) -> View:
    """A constant is left to NumPy, which gives arrays of fixed shape."""
    if not is_traced(value) or (window := as_array(value).window).is_foreseen or not window.ndim:
        raise NoKernelError
    return nodes.cast_view(window, BOOL)


@implements(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    mask = _mask_of(a)
    return tuple(map(TracedArray, positions(mask, nodes.meaning(mask))))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> TracedArray:
    mask = flattened(_mask_of(a))
    return TracedArray(positions(mask, nodes.meaning(mask))[0])


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return apply(np.array, nonzero(a)).T
