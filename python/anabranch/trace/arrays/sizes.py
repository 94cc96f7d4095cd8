"""Converts between extents and the Python ints that a traced function sees and gives."""

import math
from typing import Any

import numpy as np

from anabranch.trace.arrays import lengths, nodes, numbers, slicing
from anabranch.trace.arrays.lengths import Failure, compute
from anabranch.trace.extents import Extent, Length, varies, widest
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Attribute, Kind, TracedArray
from anabranch.trace.views import Integer, Shape, View

_LONGEST = 2**32
"""A looser bound than this is no use for sizing an array."""
_NEGATIVE: Failure = ValueError, "negative dimensions are not allowed"


def number(extent: Length) -> Any:
    if type(extent) is not Extent:
        return extent
    view = nodes.in_memory(lengths.value(extent.form))
    view.storage.integer = Integer(max(lengths.least(extent), 0), extent.most, extent.form)
    return TracedArray(view, Kind.PYTHON_SCALAR)


def count(shape: Shape) -> Any:
    """The number of elements."""
    if sum(type(it) is Extent for it in shape) < 2:
        return number(math.prod(shape))
    view = nodes.in_memory(lengths.size(shape))
    view.storage.integer = Integer(0, math.prod(widest(shape)))
    return TracedArray(view, Kind.PYTHON_SCALAR)


def extent(size: Any, if_negative: Failure | None = _NEGATIVE) -> Length:
    """The extent that a size asks for. Without a failure, a negative one gives 0."""
    size = slicing.integer(size)
    if type(size) is not TracedArray:
        return size
    record, form = current(), slicing.known_form(size)
    low, high = numbers.known(size)[:2] if form is None else record.bounds(form)
    if high > _LONGEST:
        if record.has_free_bounds and not record.fixes_bounds:
            record.refuse("a size depends on a loop whose bounds are not known")
        raise NoKernelError
    if low < 0 and if_negative is not None:
        lengths.require(compute("greater_equal", slicing.int64(size), np.int64(0)), if_negative)
    if form is not None:
        return lengths.length(lengths.positive(form))

    def clamp() -> View:
        return compute("maximum", slicing.int64(size), np.int64(0))

    return lengths.length(lengths.bind(("size", slicing.identity(size)), high, clamp))


def as_extents(shape: Any) -> Shape:
    """A `shape` argument. Plain ints pass as they are, even negative ones."""
    is_sequence = isinstance(shape, tuple | list | range) or getattr(shape, "ndim", 0) > 0
    return tuple(map(extent, shape if is_sequence else [shape]))


def is_negative(shape: Shape) -> bool:
    return min(widest(shape) if varies(shape) else shape, default=0) < 0


@implements(Attribute("shape"))
def shape_of(array: TracedArray) -> tuple[Any, ...]:
    return tuple(map(number, array.shape))


@implements(Attribute("size"))
def size_of(array: TracedArray) -> Any:
    return count(array.shape)


@implements(len)
def length_of(array: TracedArray) -> Any:
    return number(array.shape[0])
