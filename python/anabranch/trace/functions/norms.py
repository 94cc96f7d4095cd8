"""The norms that need no decomposition."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.trace.arrays import nodes
from anabranch.trace.functions.common import (
    cast,
    common_dtype,
    composite,
    finish,
    inexact_array_of,
    known,
    with_axes,
)
from anabranch.trace.functions.statistics import squared_magnitude
from anabranch.trace.registry import NoKernelError
from anabranch.trace.views import Shape


def _vector_norm(array: Any, order: Any, axes: Shape, keepdims: bool) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return np.sqrt(squared_magnitude(array).sum(axes, keepdims=keepdims))
    magnitudes = abs(array)
    if order == np.inf:
        return _largest(magnitudes, axes, keepdims)
    if order == -np.inf:
        return magnitudes.min(axes, keepdims=keepdims)
    if order == 0:
        return (array != 0).astype(magnitudes.dtype).sum(axes, keepdims=keepdims)
    if order == 1:
        return magnitudes.sum(axes, keepdims=keepdims)
    total = cast(magnitudes**order, magnitudes.dtype).sum(axes, keepdims=keepdims)
    return total ** np.reciprocal(order, dtype=total.dtype)


def _largest(magnitudes: Any, axes: Shape, keepdims: bool) -> Any:
    if magnitudes.window.varies or 0 in magnitudes.shape:
        return magnitudes.max(axes, keepdims=keepdims, initial=0)
    return magnitudes.max(axes, keepdims=keepdims)


def _matrix_norm(array: Any, order: Any, axes: Shape, keepdims: bool) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(array, 2, axes, keepdims)
    if order not in (1, -1, np.inf, -np.inf):
        raise NoKernelError
    sums = abs(array).sum(axes[0] if abs(order) == 1 else axes[1], keepdims=True)
    return _largest(sums, axes, keepdims) if order > 0 else sums.min(axes, keepdims=keepdims)


@composite(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array, order = inexact_array_of(x), known(ord)
    if axis is None and (order is None or (order, array.ndim) in (("fro", 2), ("f", 2), (2, 1))):
        # NumPy takes a dot product here, which does not round the squares to half precision.
        squares = squared_magnitude(cast(array, nodes.accumulator(dtype := common_dtype(array))))
        result = np.sqrt(cast(squares.sum(), np.finfo(dtype).dtype))
        return finish(with_axes(result, range(array.ndim))) if keepdims else result
    if isinstance(axis, list):
        raise NoKernelError
    axes = tuple(range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim))
    if len(axes) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    return (_vector_norm if len(axes) == 1 else _matrix_norm)(array, order, axes, keepdims)


@composite(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    array = inexact_array_of(x)
    axes = tuple(range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim))
    return _vector_norm(array, known(ord), axes, keepdims)


@composite(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
