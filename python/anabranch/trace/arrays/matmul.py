"""Matrix products."""

from typing import Any

import numpy as np

from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.operands import as_array, deliver
from anabranch.trace.arrays.reductions import reduce_view
from anabranch.trace.extents import most
from anabranch.trace.record import current
from anabranch.trace.registry import implements
from anabranch.trace.views import DType, View, iteration_order

_LIBRARY_DTYPES = "fdFD"
_LONG_DOT = 1024
"""From this length on, a product too small to fill a tile is quicker as separate dot products."""


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = as_array(x1).window, as_array(x2).window
    if not a.shape or not b.shape:
        raise ValueError("matmul: an operand does not have enough dimensions")
    shapes, dtype = f"{a.shape} and {b.shape}", nodes.native(np.result_type(a.dtype, b.dtype))
    vectors = [axis for axis, view in ((-2, a), (-1, b)) if view.ndim == 1]
    a, b = a.with_axes([0] * (a.ndim == 1)), b.with_axes([1] * (b.ndim == 1))
    if a.shape[-1] != b.shape[-2]:
        failure = ValueError, f"matmul: mismatch in the core dimension of shapes {shapes}"
        depth = lengths.tightest([a.shape[-1], b.shape[-2]])
        a = lengths.matched(a, a.ndim - 1, depth, failure)
        b = lengths.matched(b, b.ndim - 2, depth, failure)
    batch = lengths.common_shape([a.shape[:-2], b.shape[:-2]])
    working = dtype if _is_one_node(dtype, a, b) else nodes.accumulator(dtype)
    a, b = (lengths.stretched(nodes.cast_view(it, working), batch + it.shape[-2:]) for it in (a, b))
    result = nodes.cast_view(product(a, b), dtype)
    return deliver(result.without_axes([axis % result.ndim for axis in vectors]), out, "same_kind")


def _is_one_node(dtype: DType, a: View, b: View) -> bool:
    """A GPU multiplies half-precision matrices as they are, and sums in float32 by itself."""
    has_kernel = dtype.char in _LIBRARY_DTYPES or (
        current().device is not None and nodes.is_float(dtype)
    )
    m, n, k = a.shape[-2], b.shape[-1], most(a.shape[-1])
    is_few_dots = m == n == 1 or (m == n == 2 and k >= _LONG_DOT)
    return has_kernel and k > 1 and not is_few_dots


def product(a: View, b: View) -> View:
    (*batch, m, _), n, rank = a.shape, b.shape[-1], a.ndim
    batches = [view.without_axes([rank - 2, rank - 1]) for view in (a, b)]
    order = [*iteration_order(batches, rank - 2), rank - 2, rank - 1]
    result = current().allocate((*batch, m, n), a.dtype, order)
    if _is_one_node(a.dtype, a, b) and 0 not in result.shape:
        current().add("matmul", [a, b], [result])
        return result
    # Inner products, outer products and integers do better as loops, which also fuse.
    terms = nodes.elementwise("multiply", [a.with_axes([rank]), b.with_axes([rank - 2])], a.dtype)
    nodes.assign(result, reduce_view(np.add, terms, (rank - 1,)).without_axes([rank - 1]))
    return result
