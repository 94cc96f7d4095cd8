"""Products of vectors, matrices and tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.trace.arrays import creation
from anabranch.trace.functions.common import (
    array_of,
    cast,
    common_dtype,
    composite,
    finish,
    known,
    known_int,
    laid_out,
    with_axes,
)
from anabranch.trace.registry import NoKernelError


def _conjugated(array: Any) -> Any:
    return array_of(np.conjugate(array)) if array.dtype.kind == "c" else array


def _contract(a: Any, b: Any, of_a: Sequence[int], of_b: Sequence[int]) -> Any:
    """The sum of products over pairs of axes, as a new array in C order."""
    summed = [a.shape[axis] for axis in of_a]
    is_late = a.window.varies or b.window.varies
    if is_late and len(summed) == 1 and max(a.ndim, b.ndim) <= 2:
        return (a if of_a[0] == a.ndim - 1 else a.T) @ (b.T if of_b[0] else b)
    if is_late:
        raise NoKernelError
    if summed != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} not aligned")
    rows = [axis for axis in range(a.ndim) if axis not in of_a]
    columns = [axis for axis in range(b.ndim) if axis not in of_b]
    height, width = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    left = a.transpose([*rows, *of_a]).reshape(math.prod(height), math.prod(summed))
    right = b.transpose([*of_b, *columns]).reshape(math.prod(summed), math.prod(width))
    return (left @ right).reshape([*height, *width])


def _scaled(a: Any, b: Any) -> Any:
    product = a * b
    # The products that NumPy gives to BLAS are always in C order.
    return laid_out(product) if product.ndim == 2 and product.dtype.char in "fdFD" else product


@composite(np.dot, "dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array_of(a), array_of(b)
    if out is not None and not array_of(out).window.is_contiguous():
        raise NoKernelError
    if not a.ndim or not b.ndim:
        return finish(_scaled(a, b), out)
    if out is not None and not out.shape:
        raise NoKernelError
    return finish(_contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)]), out)


@composite(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = array_of(a), array_of(b)
    if not a.ndim or not b.ndim:
        return _scaled(a, b)
    return finish(_contract(a, b, [a.ndim - 1], [b.ndim - 1]))


@composite(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return dot(_conjugated(array_of(a)).reshape(-1), array_of(b).reshape(-1))


@composite(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(array_of(a).reshape(-1)[:, None], array_of(b).reshape(-1)[None, :], out=out)


@composite(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = array_of(a), array_of(b), known(axes)
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = axes
    return _contract(a, b, normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim))


def _vectors(value: Any, axis: int = -1) -> Any:
    array = array_of(value)
    if not array.ndim:
        raise ValueError("an operand does not have enough dimensions")
    return np.moveaxis(array, axis, -1)


def _matrices(value: Any) -> Any:
    if (array := array_of(value)).ndim < 2:
        raise ValueError("an operand does not have enough dimensions")
    return array


@composite(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    rows = _conjugated(_vectors(x1, axis))[..., None, :]
    return finish((rows @ _vectors(x2, axis)[..., None])[..., 0, 0])


@composite(np.matvec)
def matvec(x1: Any, x2: Any, /) -> Any:
    return (_matrices(x1) @ _vectors(x2)[..., None])[..., 0]


@composite(np.vecmat)
def vecmat(x1: Any, x2: Any, /) -> Any:
    return (_conjugated(_vectors(x1))[..., None, :] @ _matrices(x2))[..., 0, :]


@composite(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return array_of(x1) @ array_of(x2)


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = array_of(a), array_of(b)
    if not a.ndim or not b.ndim:
        return a * b
    ndim = max(a.ndim, b.ndim)
    a, b = (with_axes(it, range(ndim - it.ndim)) for it in (a, b))
    blocks = with_axes(a, range(1, 2 * ndim, 2)) * with_axes(b, range(0, 2 * ndim, 2))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@composite(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = _vectors(a, axis), _vectors(b, axis)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise NoKernelError
    dtype = common_dtype(a, b)
    a, b = cast(a, dtype), cast(b, dtype)
    result: Any = creation.empty(np.broadcast_shapes(a.shape, b.shape), dtype)
    for this, second, third in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        result[..., this] = a[..., second] * b[..., third] - a[..., third] * b[..., second]
    return np.moveaxis(result, -1, axis)


@composite(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    factors = [array_of(it) for it in arrays]
    if len(factors) == 2:
        return dot(*factors)
    ends, middle = factors[:1] + factors[-1:], factors[1:-1]
    if not middle or {it.ndim for it in middle} != {2} or {it.ndim for it in ends} - {1, 2}:
        raise NoKernelError
    extents = [1 if ends[0].ndim == 1 else len(ends[0]), *map(len, factors[1:])]
    extents.append(1 if ends[1].ndim == 1 else ends[1].shape[1])
    # For each run of factors, its lowest cost and the split that gives it.
    best = {(at, at + 1): (0, at) for at in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for start in range(len(factors) - length + 1):
            stop = start + length
            area = extents[start] * extents[stop]
            best[start, stop] = min(
                (best[start, split][0] + best[split, stop][0] + area * extents[split], split)
                for split in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> Any:
        if stop - start == 1:
            return factors[start]
        split = best[start, stop][1]
        return product(start, split) @ product(split, stop)

    return product(0, len(factors))


@composite(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    square, remaining = array_of(a), known_int(n)
    if remaining < 1 or square.ndim < 2 or square.shape[-1] != square.shape[-2]:
        raise NoKernelError
    result = None
    while True:
        if remaining % 2:
            result = square if result is None else result @ square
        if (remaining := remaining // 2) == 0:
            return result
        square = square @ square
