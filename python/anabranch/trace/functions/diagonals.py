"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.trace.arrays import creation, lengths, nodes, sizes
from anabranch.trace.extents import form_of, minus
from anabranch.trace.functions.common import array_of, cast, composite, known_int, laid_out
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import TracedArray


def _count(size: Any) -> Any:
    return creation.arange(sizes.extent(size, if_negative=None))


def _diagonal_numbers(rows: Any, columns: Any) -> Any:
    """For each element of a matrix, how far it is above the main diagonal."""
    down, across = (_count(it) for it in (rows, rows if columns is None else columns))
    return across - down[:, None]


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Any:
    result = creation.empty((N, N if M is None else M), dtype, order)
    result[...] = _diagonal_numbers(N, M) == known_int(k)
    return result


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(_diagonal_numbers(N, M) <= known_int(k), nodes.supported(dtype))


def _lower(array: Any, k: int) -> Any:
    if not array.ndim:
        raise NoKernelError
    return tri(array.shape[-min(array.ndim, 2)], array.shape[-1], k, bool)


@composite(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    array = array_of(m)
    return np.where(_lower(array, known_int(k)), array, array.dtype.type(0))


@composite(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    array = array_of(m)
    return np.where(_lower(array, known_int(k) - 1), array.dtype.type(0), array)


@composite(np.diagonal, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    array, offset = array_of(a), known_int(offset)
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axes = [normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2)]
    if axes[0] == axes[1]:
        raise ValueError("axis1 and axis2 cannot be the same")
    window = np.moveaxis(array, axes, (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :].window
    rows, columns = map(form_of, window.shape[-2:])
    excess = lengths.positive(minus(rows, columns), rows)
    shape = (*window.shape[:-2], lengths.length(minus(rows, excess)))
    strides = (*window.strides[:-2], sum(window.strides[-2:]))
    return TracedArray(window.restrided(shape, strides), writeable=False)


@composite(np.trace, "trace")
def trace(
    a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@composite(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    array, k = array_of(v), known_int(k)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = array.shape[0] + abs(k)
    if k and array.window.varies:
        raise NoKernelError
    if k == 0:
        # As a selection, it fuses with what reads it.
        selected = np.where(eye(size, dtype=bool), array, array.dtype.type(0))
        return laid_out(cast(selected, array.dtype))
    result = creation.full((size, size), False, array.dtype)
    nodes.assign(diagonal(result, k).window, array.window)
    return result


@composite(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    window = nodes.writable(a)
    if window.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if window.ndim > 2 and len(set(window.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    values, length = array_of(val, window.dtype).reshape(-1), min(window.shape)
    if wrap or (len(values) != 1 and len(values) < length):
        raise NoKernelError
    target = window.restrided([length], [sum(window.strides)])
    nodes.assign(target, values[:length].window)
