"""Convolutions.

The layout of a result is free. With constant filters on the CPU its channels come last, so that
the filters can be packed once, and elementwise work hands that layout on to the next layer.
"""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from anabranch.ops.convolution import Geometry, convolve, geometry
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.matmul import product
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.arrays.padding import padded
from anabranch.trace.arrays.reductions import reduce_view
from anabranch.trace.record import current
from anabranch.trace.registry import implements
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Shape, View, dense_strides

_FEW_FILTERS = 3
"""With no more in a group, gathering the windows would cost more than the arithmetic."""
_FEW_POSITIONS = 15
"""They would not fill a tile, so they are better copied out and left to a matrix product."""
_MANY_FILTERS = 8
"""So many in a group fill a register."""
_MOST_UNROLLED_TERMS = 25


@implements(convolve)
def _convolve(image: Any, weights: Any, **options: Any) -> TracedArray:
    source, filters = as_array(image).window, as_array(weights).window
    at = geometry(source.shape, filters.shape, **options)
    dtype = nodes.native(np.result_type(source.dtype, filters.dtype))
    source, filters = (nodes.cast_view(it, nodes.accumulator(dtype)) for it in (source, filters))
    count, *terms = filters.shape
    filters = _reshaped(filters, (at.groups, count // at.groups, *terms))
    if count // at.groups <= _FEW_FILTERS or source.dtype.kind != "f":
        result = _by_loops(source, filters, at)
    elif _suits_channels_last(source, filters):
        result = _channels_last(source, filters, at)
    else:
        result = _channels_first(source, filters, at)
    result = _reshaped(result, (source.shape[0], count, *at.positions))
    return TracedArray(nodes.cast_view(result, dtype))


def _suits_channels_last(image: View, filters: View) -> bool:
    is_constant = filters.storage.slot is not None and filters.storage.slot < 0
    is_empty = 0 in image.shape or 0 in filters.shape
    is_on_cpu = current().device is None
    return is_on_cpu and is_constant and filters.shape[1] >= _MANY_FILTERS and not is_empty


def _reshaped(view: View, shape: Shape) -> View:
    return view.reshaped(shape) or _reshaped(nodes.copy(view), shape)


def _windows(image: View, at: Geometry, order: list[int] | None = None) -> View:
    """Given an order of axes in memory, the image is copied even if it needs no padding."""
    if order or at.padded != image.shape:
        image = padded(image, at.pads, image.dtype.type(0), order or image.memory_order())
    return image.restrided(*at.windows(image.strides))


def _by_loops(image: View, filters: View, at: Geometry) -> View:
    """Like the two below, it has the elements of `(batch, group, filter, *positions)`."""
    windows, rank, depth = _windows(image, at).with_axes([2]), len(at.kernel), filters.shape[2:]
    weights, summed = filters.with_axes([0, *range(4 + rank, 4 + 2 * rank)]), range(3, 4 + rank)
    positions = range(summed.stop, weights.ndim)
    if at.groups >= _MANY_FILTERS and image.strides[1] == image.dtype.itemsize:
        weights = nodes.copy(weights, order=(order := [0, *positions, *summed, 1, 2]))
    else:
        order = list(range(weights.ndim))
    if not 0 < math.prod(depth) <= _MOST_UNROLLED_TERMS or image.dtype.kind != "f":
        terms = nodes.elementwise("multiply", [weights, windows], image.dtype, order)
        return reduce_view(np.add, terms, tuple(summed))

    def tap(view: View, index: Shape) -> View:
        shift = sum(step * view.strides[axis] for step, axis in zip(index, summed, strict=True))
        shape = (*view.shape[:3], *[1] * len(index), *view.shape[summed.stop :])
        return view.restrided(shape, view.strides)._replace(offset=view.offset + shift)

    def apply(op: str, *operands: View) -> View:
        return nodes.elementwise(op, operands, image.dtype, order)

    products = (apply("multiply", tap(weights, it), tap(windows, it)) for it in np.ndindex(depth))
    return reduce(partial(apply, "add"), products)


def _channels_first(image: View, filters: View, at: Geometry) -> View:
    batch, (groups, count, *terms) = image.shape[0], filters.shape
    is_padded = at.padded != image.shape
    windows = _windows(image, at, list(range(image.ndim)) if is_padded else None)
    matrices = _reshaped(filters, (groups, count, math.prod(terms)))
    columns = (batch, groups, math.prod(terms), math.prod(at.positions))
    if columns[-1] <= _FEW_POSITIONS or windows.reshaped(columns):
        return product(matrices.broadcast((batch, *matrices.shape)), _reshaped(windows, columns))
    result = current().allocate((batch, groups, count, *at.positions), image.dtype)
    current().add("convolution", [windows, _reshaped(matrices, filters.shape)], [result])
    return result


def _channels_last(image: View, filters: View, at: Geometry) -> View:
    (batch, channels, *_), space = image.shape, range(2, image.ndim)
    lies_well = channels == 1 or image.strides[1] == image.dtype.itemsize
    windows = _windows(image, at, None if lies_well else [0, *space, 1])
    shape = (batch, *filters.shape[:2], *at.positions)
    order = [0, *(axis + 1 for axis in space), 1, 2]
    if at.groups == 1 and math.prod(at.kernel) == 1 and channels > 1:
        matrix = _reshaped(filters, filters.shape[1:3]).transposed([1, 0])
        pixels = windows.transposed([0, *range(3, windows.ndim), 1, 2])
        if rows := pixels.reshaped((batch * math.prod(at.positions), channels)):
            strides = dense_strides(shape, image.dtype.itemsize, order)
            return product(rows, matrix).restrided(shape, strides)
    result = current().allocate(shape, image.dtype, order)
    current().add("convolution", [windows, filters], [result])
    return result
