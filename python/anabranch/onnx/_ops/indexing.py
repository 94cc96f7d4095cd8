"""The gather and scatter family. As in NumPy, an index may be negative and must be in range."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    choice,
    copy,
    full,
    is_real,
    lift,
    only,
    positions,
    require,
    require_alike,
    require_shape,
    widened,
)
from anabranch.trace.functions.common import along

_Subscript = tuple[Any, ...]
_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _require_indices(indices: Tensor) -> None:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")


def _grid(context: Context, shape: tuple[int, ...], rank: int) -> list[Tensor]:
    """For each of the leading axes of an array of this rank, the positions along it."""
    return [positions(context, extent, rank - 1 - axis) for axis, extent in enumerate(shape)]


@lowers("Gather")
def _gather(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    _require_indices(indices)
    axis = axis_in(x, axis)
    if is_real(indices) and indices.size == 1:
        return x[(*along(axis, only(indices)), *[None] * indices.ndim, ...)]
    return np.take(lift(context, x), indices, axis)


def _elements(context: Context, x: Tensor, indices: Tensor, axis: int) -> _Subscript:
    _require_indices(indices)
    axis = axis_in(x, axis)
    if indices.ndim != x.ndim or any(
        indices.shape[at] > x.shape[at] for at in range(x.ndim) if at != axis
    ):
        raise ValueError(f"indices of shape {indices.shape} do not suit data of shape {x.shape}")
    grid = _grid(context, indices.shape, x.ndim)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@lowers("GatherElements")
def _gather_elements(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return lift(context, x)[_elements(context, x, indices, axis)]


def _tuples(context: Context, x: Tensor, indices: Tensor, batch: int) -> _Subscript:
    """The result has a leading axis of extent 1, so that no index is a mere integer."""
    _require_indices(indices)
    if (
        not 0 <= batch < indices.ndim
        or not 0 < indices.shape[-1] <= x.ndim - batch
        or indices.shape[:batch] != x.shape[:batch]
    ):
        raise ValueError(f"indices of shape {indices.shape} do not suit data of shape {x.shape}")
    columns = [indices[None, ..., at] for at in range(indices.shape[-1])]
    return (*_grid(context, x.shape[:batch], indices.ndim - 1), *columns)


@lowers("GatherND")
def _gather_tuples(context: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return lift(context, x)[_tuples(context, x, indices, batch_dims)][0, ...]


def _scattered(
    context: Context, x: Tensor, subscript: _Subscript, updates: Tensor, reduction: str
) -> Tensor:
    choice("reduction", reduction, ("none", *_REDUCTIONS, "mean"))
    require_alike(x, updates)
    if reduction == "mean":
        wide = np.float64 if x.dtype.kind == "f" else np.dtype(f"{x.dtype.kind}8")
        totals, counts = copy(context, cast(x, wide)), full(context, x.shape, 1, wide)
        np.add.at(totals, subscript, cast(updates, wide))
        np.add.at(counts, subscript, counts.dtype.type(1))
        mean = totals / counts if x.dtype.kind == "f" else totals // counts
        return cast(mean, x.dtype)
    if reduction == "none":
        result = copy(context, x)
        result[subscript] = updates
        return result
    result = copy(context, widened(x))
    _REDUCTIONS[reduction].at(result, subscript, widened(updates))
    return cast(result, x.dtype)


@lowers("ScatterElements Scatter")
def _scatter_elements(
    context: Context,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    require_shape("the updates", updates, indices.shape)
    return _scattered(context, x, _elements(context, x, indices, axis), updates, reduction)


@lowers("ScatterND")
def _scatter_tuples(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    subscript = _tuples(context, x, indices, 0)
    require_shape("the updates", updates, indices.shape[:-1] + x.shape[len(subscript) :])
    return _scattered(context, x, subscript, updates, reduction)


@lowers("TensorScatter")
def _scatter_into_cache(
    context: Context,
    cache: Tensor,
    update: Tensor,
    starts: Tensor = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    choice("mode", mode, ("linear", "circular"))
    if (axis := axis_in(cache, axis)) == 0 or update.ndim != cache.ndim:
        raise ValueError(f"cannot write {update.shape} into {cache.shape} along axis {axis}")
    count = min(update.shape[axis], cache.shape[axis])
    require_shape("the update", update, (*cache.shape[:axis], count, *cache.shape[axis + 1 :]))
    require_shape("the write indices", starts, cache.shape[:1])
    *leading, places = _grid(context, update.shape[: axis + 1], axis + 1)
    if starts is not None:
        places = places + starts.reshape(len(starts), *[1] * axis)
    if mode == "circular":
        places = places % max(cache.shape[axis], 1)
    require(places >= 0, IndexError, "a write index is negative")
    return _scattered(context, cache, (*leading, places), update, "none")


@lowers("OneHot", static=[1])
def _one_hot(
    context: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    axis, count = normalize_axis_index(axis, indices.ndim + 1), int(only(depth))
    if count < 1 or values.size != 2:
        raise ValueError(f"it needs a positive depth and 2 values, not {count} and {values.size}")
    hot = np.expand_dims(cast(indices, np.int64), axis)
    if context.opset >= 11:
        hot = np.where(hot < 0, hot + count, hot)
    off, on = values.reshape(2)
    return np.where(hot == positions(context, count, indices.ndim - axis), on, off)


@lowers("ReverseSequence")
def _reverse_sequences(
    context: Context, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    choice("pair of time and batch axes", (time_axis, batch_axis), ((0, 1), (1, 0)))
    steps, batch = x.shape[axis_in(x, time_axis)], x.shape[axis_in(x, batch_axis)]
    require_shape("the lengths", lengths, (batch,))
    require((lengths >= 0) & (lengths <= steps), ValueError, f"a length is not from 0 to {steps}")
    grid = _grid(context, x.shape[:2], 2)
    ends, times = lengths.reshape(grid[batch_axis].shape), grid[time_axis]
    grid[time_axis] = np.where(times < ends, ends - 1 - times, times)
    return lift(context, x)[tuple(grid)]


def scattered_flat(
    context: Context, shape: tuple[int, ...], places: Tensor, values: Tensor
) -> Tensor:
    """Zeros, with the values at these places in the flattened result."""
    _require_indices(places)
    require(places >= 0, IndexError, "an index is negative")
    result = full(context, [math.prod(shape)], 0, values.dtype)
    result[places] = values
    return result.reshape(shape)
