"""Views, joins and indexing."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from anabranch.torch._aten.translation import maps
from anabranch.torch._aten.values import Result, Value, apply, require, where


@maps("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims alias detach", view=True)
def _reshape(result: Result, x: Value, *how: Any) -> Value:
    return x.reshape(result.shape)


@maps("expand", view=True)
def _expand(result: Result, x: Value, size: Any, *, implicit: bool = False) -> Value:
    return x.expand(result.shape)


@maps("permute", view=True)
def _permute(result: Result, x: Value, dims: Sequence[int]) -> Value:
    return x.permute(dims)


@maps("transpose.int t", view=True)
def _transpose(result: Result, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    return x.swap(dim0, dim1)


@maps("slice.Tensor", view=True)
def _slice(
    result: Result,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return x.slice(dim, start, end, step)


@maps("select.int", view=True)
def _select(result: Result, x: Value, dim: int, index: int) -> Value:
    return x.slice(dim, index, index + 1 or None).reshape(result.shape)


@maps("split_with_sizes", view=True)
def _split_sizes(result: Result, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [x.slice(dim, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


@maps("split.Tensor", view=True)
def _split(result: Result, x: Value, size: int, dim: int = 0) -> list[Value]:
    return [x.slice(dim, start, start + size) for start in range(0, x.shape[dim], size)]


@maps("unbind.int", view=True)
def _unbind(result: Result, x: Value, dim: int = 0) -> list[Value]:
    return [_select(result, x, dim, index) for index in range(x.shape[dim])]


@maps("cat")
def _cat(result: Result, tensors: Sequence[Value], dim: int = 0) -> Value:
    return apply("concatenate", *map(result.take, tensors), axis=dim)


@maps("stack")
def _stack(result: Result, tensors: Sequence[Value], dim: int = 0) -> Value:
    return apply("stack", *map(result.take, tensors), axis=dim)


@maps("flip")
def _flip(result: Result, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.ndim else ():
        x = x.slice(dim, None, None, -1)
    return x


def diagonal_numbers(result: Result, rows: int, columns: int) -> Value:
    """For each element of a matrix, how far it is above the main diagonal."""
    return result.positions(columns) - result.positions(rows).reshape((rows, 1))


@maps("tril")
def _tril(result: Result, x: Value, diagonal: int = 0) -> Value:
    return where(diagonal_numbers(result, *x.shape[-2:]) > diagonal, 0, x)


@maps("triu")
def _triu(result: Result, x: Value, diagonal: int = 0) -> Value:
    return where(diagonal_numbers(result, *x.shape[-2:]) < diagonal, 0, x)


def _unsigned(indices: Value, extent: int) -> Value:
    """These ops refuse a negative index, where ours would count from the end."""
    require(indices.dtype in (np.int32, np.int64), f"the indices are {indices.dtype}")
    indices = indices.cast(np.dtype(np.int64))
    return where(indices < 0, indices.apply("minimum", -extent - 1), indices)


@maps("embedding")
def _embedding(result: Result, weight: Value, indices: Value, *for_gradients: Any) -> Value:
    return weight.apply("take", _unsigned(indices, weight.shape[0]), axis=0)


@maps("index_select")
def _index_select(result: Result, x: Value, dim: int, index: Value) -> Value:
    require(x.ndim, "the tensor has no axes")
    flat = index.reshape((math.prod(index.shape),))
    return x.apply("take", _unsigned(flat, x.shape[dim]), axis=dim)


@maps("gather")
def _gather(
    result: Result, x: Value, dim: int, index: Value, *, sparse_grad: bool = False
) -> Value:
    require(x.ndim and index.ndim, "a tensor has no axes")
    # The indices may cover only the start of the other axes, and are never broadcast.
    for axis, extent in enumerate(index.shape):
        if axis != dim % x.ndim and extent != x.shape[axis]:
            x = x.slice(axis, 0, extent)
    return x.apply("gather", _unsigned(index, x.shape[dim]), axis=dim)


@maps("index.Tensor")
def _index(result: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: it for axis, it in enumerate(indices) if it is not None}
    first, last = min(given), max(given)
    require(all(it.dtype.kind == "i" for it in given.values()), "an index is a mask")
    require(last - first + 1 == len(given), "the indexed axes are not neighbours")
    if first == last:
        return x.apply("take", given[first], axis=first)
    flat = None
    for axis, index in given.items():
        # Looking an index up checks it, and counts a negative one from the end.
        position = result.positions(x.shape[axis]).apply("take", index)
        flat = position if flat is None else flat * x.shape[axis] + position
    assert flat is not None
    return x.reshape((*x.shape[:first], -1, *x.shape[last + 1 :])).apply("take", flat, axis=first)
