"""Convolutions."""

import math
from typing import Any

import numpy as np

from anabranch.ops.convolution import Geometry, convolve, geometry
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.matmul import product
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.arrays.reductions import reduce_view
from anabranch.trace.record import current
from anabranch.trace.registry import implements
from anabranch.trace.values import TracedArray
from anabranch.trace.views import Shape, View

_FEW_FILTERS = 3
"""With no more in a group, gathering the windows would cost more than the arithmetic."""
_FEW_POSITIONS = 15
"""They would not fill a tile, so they are better copied out and left to a matrix product."""


@implements(convolve)
def _convolve(image: Any, weights: Any, **options: Any) -> TracedArray:
    source, filters = as_array(image).window, as_array(weights).window
    at = geometry(source.shape, filters.shape, **options)
    dtype = nodes.native(np.result_type(source.dtype, filters.dtype))
    source, filters = (nodes.cast_view(it, nodes.accumulator(dtype)) for it in (source, filters))
    padded = _padded(source, at)
    count, *terms = filters.shape
    matrices = _reshaped(filters, (at.groups, count // at.groups, math.prod(terms)))
    result = _contract(padded.restrided(*at.windows(padded.strides)), matrices, at)
    result = _reshaped(result, (source.shape[0], count, *at.positions))
    return TracedArray(nodes.cast_view(result, dtype))


def _padded(image: View, at: Geometry) -> View:
    if at.padded == image.shape:
        return image
    padded = current().allocate(at.padded, image.dtype)
    nodes.assign(padded, image.dtype.type(0))
    shift = sum(pad * step for (pad, _), step in zip(at.pads, padded.strides[2:], strict=True))
    nodes.assign(padded.restrided(image.shape, padded.strides)._replace(offset=shift), image)
    return padded


def _reshaped(view: View, shape: Shape) -> View:
    return view.reshaped(shape) or _reshaped(nodes.copy(view), shape)


def _contract(windows: View, matrices: View, at: Geometry) -> View:
    """Has the elements of `(batch, group, filter, *positions)`."""
    batch, (groups, filters, depth), rank = windows.shape[0], matrices.shape, len(at.kernel)
    weights = _reshaped(matrices, (groups, filters, *windows.shape[2 : 3 + rank]))
    columns = (batch, groups, depth, math.prod(at.positions))
    if filters <= _FEW_FILTERS or windows.dtype.kind != "f":
        factors = weights.with_axes(range(3 + rank, 3 + 2 * rank)), windows.with_axes([2])
        terms = nodes.elementwise("multiply", factors, windows.dtype, range(4 + 2 * rank))
        return reduce_view(np.add, terms, tuple(range(3, 4 + rank)))
    if columns[-1] <= _FEW_POSITIONS or windows.reshaped(columns):
        return product(matrices.broadcast((batch, *matrices.shape)), _reshaped(windows, columns))
    result = current().allocate((batch, groups, filters, *at.positions), windows.dtype)
    current().add("convolution", [windows, weights], [result])
    return result
