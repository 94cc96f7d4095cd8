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
from anabranch.trace.extents import Length, form_of, most, varies, widest
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import TracedArray, apply, is_traced
from anabranch.trace.views import View, dense_strides

_WORD = 8
_LONG = 2048
"""From so many elements on, a mask is first thinned out by words."""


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
    found = count(mask, meaning)
    table = current().allocate((most(found), mask.ndim), INT64)
    current().pad(table.storage, (found, mask.ndim))
    first = table.restrided([found], table.strides[:1])
    columns = [first.as_dtype(INT64, 8 * axis) for axis in range(mask.ndim)]
    if found == 0:
        return columns
    bounds = widest(mask.shape)
    flags = _in_a_row(mask)
    numbers = None
    if math.prod(bounds) >= _LONG:
        flags, numbers = _without_empty_words(flags)
    rest = _compact(flags, numbers).resized(0, found)
    for column, bound in zip(columns[:0:-1], bounds[:0:-1], strict=True):
        quotient = compute("floor_divide", rest, np.int64(bound))
        whole = compute("multiply", quotient, np.int64(bound))
        nodes.assign(column, compute("subtract", rest, whole))
        rest = quotient
    nodes.assign(columns[0], rest)
    return columns


def _in_a_row(mask: View) -> View:
    """A copy in which each row has the length of its bound, followed by a word of False."""
    bounds = widest(mask.shape)
    padded = current().allocate((math.prod(bounds) + _WORD,), BOOL)
    row = padded.resized(0, mask.shape[0] * math.prod(bounds[1:]))
    if varies(mask.shape[1:]):
        nodes.assign(row, np.False_)
    nodes.assign(padded.restrided(mask.shape, dense_strides(bounds, 1)), mask)
    offset, terms = form_of(row.shape[0])
    nodes.assign(padded._replace(offset=offset, terms=terms, shape=(_WORD,)), np.False_)
    return row


def _without_empty_words(flags: View) -> tuple[View, View]:
    """Compacting is serial, so it pays to do it by words first. Also gives each flag's number."""
    length = lengths.length(lengths.divided_up(form_of(flags.shape[0]), _WORD))
    words = flags.as_dtype(np.dtype(np.uint64)).restrided([length], [_WORD])
    is_used = nodes.cast_view(words, BOOL)
    used = _compact(is_used, None).resized(0, count(is_used, is_used))
    kept = current().allocate(used.shape, words.dtype)
    source = words.restrided((*used.shape, length), (0, _WORD))
    current().add("gather", [source, used], [kept])
    starts = compute("multiply", used, np.int64(_WORD)).with_axes([1])
    numbers = nodes.elementwise("add", [starts, current().count(_WORD)], INT64, [0, 1])
    shape = [used.shape[0] * _WORD]
    return kept.as_dtype(BOOL).restrided(shape, [1]), numbers.restrided(shape, [8])


def _compact(flags: View, numbers: View | None) -> View:
    """An array that starts with the numbers of the flags that hold, by default their positions."""
    record, ones = current(), nodes.cast_view(flags, INT64)
    running = record.allocate(flags.shape, INT64)
    record.add("scan", [ones, np.int64(0)], [running], "add", 0)
    # A flag that does not hold shares a slot with the next one that does, which overwrites it.
    slots = compute("subtract", running, ones)
    result = record.allocate(widest(flags.shape), INT64)
    target = result.restrided((*flags.shape, *result.shape), (0, 8))
    record.add("scatter", [numbers or record.count(*flags.shape), slots], [target])
    return result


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
