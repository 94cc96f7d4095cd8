"""Copies of an array with its elements moved round or repeated."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.trace.arrays import creation, lengths, slicing
from anabranch.trace.extents import form_of, minus, most
from anabranch.trace.functions.common import along, array_of, between, composite, known, with_axes
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import leaves
from anabranch.trace.views import View


@composite(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = array_of(a)
    if array.window.varies or any(map(slicing.is_late, leaves(shift))):
        return _roll_late(array, shift, axis)
    if axis is None:
        return roll(array.ravel(), shift, 0).reshape(array.shape)
    pairs = np.broadcast(known(shift), normalize_axis_tuple(axis, array.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * array.ndim
    for amount, at in pairs:
        shifts[at] += int(amount)
    result = creation.empty_like(array)
    for block in itertools.product(*map(_moves, shifts, array.shape)):
        targets, sources = zip(*block, (..., ...), strict=True)
        result[targets] = array[sources]
    return result


def _roll_late(array: Any, shift: Any, axis: Any) -> Any:
    if isinstance(shift, tuple | list) or isinstance(axis, tuple | list) or not array.ndim:
        raise NoKernelError
    if axis is None and array.ndim > 1:
        return _roll_late(array.ravel(), shift, 0).reshape(array.shape)
    axis = normalize_axis_index(axis or 0, array.ndim)
    amount, extent = slicing.integer(shift), array.shape[axis]
    if (abs(amount) >= 2**63) if type(amount) is int else amount.dtype.char in "LQ":
        raise NoKernelError
    size = form_of(extent)

    def remainder() -> View:
        divisor = lengths.compute("maximum", lengths.value(size), np.int64(1))
        return lengths.compute("remainder", slicing.int64(amount), divisor)

    key = "remainder", slicing.identity(amount), size
    moved = lengths.bind(key, most(extent) - 1, remainder, (size, -1))
    head, tail = lengths.length(moved), lengths.length(minus(size, moved))
    result = creation.empty_like(array)
    result[along(axis, slice(head, None))] = between(array, axis, None, tail)
    result[along(axis, slice(head))] = between(array, axis, tail, None)
    return result


def _moves(shift: int, extent: int) -> list[tuple[slice, slice]]:
    """Where the parts of one axis go, and where they come from."""
    if not (shift := shift % max(extent, 1)):
        return [(slice(None), slice(None))]
    return [(slice(shift, None), slice(-shift)), (slice(shift), slice(-shift, None))]


@composite(np.tile)
def tile(A: Any, reps: Any) -> Any:
    array, counts = array_of(A), creation.as_shape(known(reps))
    array = with_axes(array, range(len(counts) - array.ndim))
    if set(counts) <= {1}:
        return np.copy(array)
    pairs = list(zip((1,) * (array.ndim - len(counts)) + counts, array.shape, strict=True))
    result = creation.empty([extent for pair in pairs for extent in pair], array.dtype)
    result[...] = with_axes(array, range(0, result.ndim, 2))
    return result.reshape([math.prod(pair) for pair in pairs])


@composite(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, counts = array_of(a), np.asarray(known(repeats))
    if counts.dtype.kind != "i" or counts.ndim > 1:
        raise NoKernelError
    if axis is None or not array.ndim:
        array = array.reshape(-1)
    axis = normalize_axis_index(axis or 0, array.ndim)
    before, extent, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    if counts.size != 1:
        return np.take(array, np.arange(extent).repeat(counts), axis)
    result = creation.empty((*before, extent, counts.item(), *after), array.dtype)
    result[...] = with_axes(array, [axis + 1])
    return result.reshape(*before, extent * counts.item(), *after)


@composite(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij") or not copy:
        raise NoKernelError
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        with_axes(array_of(x).reshape(-1), [other for other in axes if other != axis])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [np.broadcast_to(grid, shape) for grid in grids]
    return tuple(grid.copy() for grid in grids)
