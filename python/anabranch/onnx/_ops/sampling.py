"""Reading images at places that are known only at run time."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from anabranch.onnx._ops.convolution import kernel_of, with_bias
from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.resize import cubic_weight
from anabranch.onnx._ops.tensors import (
    cast,
    choice,
    copy,
    full,
    inexact,
    ints,
    lift,
    positions,
    repeat,
    require,
    require_alike,
    require_rank,
    require_shape,
    tabulated,
    widened,
)
from anabranch.onnx._ops.windows import Ints, geometry

_MOST_SAMPLES = 2**20
"""Per bin of a region. More means that its corners are garbage, and would take for ever."""


class _Tap(NamedTuple):
    """One of the elements that are read along an axis."""

    index: Tensor
    weight: Tensor = None
    is_inside: Tensor = None
    """Elsewhere the element counts as zero."""


def _index(place: Tensor, extent: int) -> Tensor:
    """Clamped while it is a float, which also takes care of NaN and of huge places."""
    return np.minimum(np.fmin(np.fmax(place, 0), 2.0**62).astype(np.int64), extent - 1)


def _tap(place: Tensor, extent: int, weight: Tensor = None) -> _Tap:
    return _Tap(_index(place, extent), weight, (place >= 0) & (place <= extent - 1))


def _neighbours(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """Whole places, with their weights."""
    if mode == "nearest":
        return [(place, None)]
    low = np.floor(place)
    part = place - low
    if mode == "linear":
        return [(low, 1 - part), (low + 1, part)]
    return [(low + at, cubic_weight(abs(part - at), -0.75)) for at in range(-1, 3)]


def _channels_last(context: Context, x: Tensor) -> Tensor:
    """In memory too, so that one index fetches a whole vector."""
    return copy(context, np.moveaxis(x, 1, -1))


def _terms(images: Tensor, which: Tensor, taps: Sequence[Sequence[_Tap]]) -> Iterator[Tensor]:
    """For each corner, the weighted elements of images whose channels are last."""
    for corner in product(*taps):
        indices, weights, insides = zip(*corner, strict=True)
        term = images[(which, *indices)]
        if weights[0] is not None:
            term = term * reduce(np.multiply, weights)[..., None]
        if insides[0] is not None:
            term = np.where(reduce(np.logical_and, insides)[..., None], term, term.dtype.type(0))
        yield term


def _reflected(place: Tensor, low: float, high: float) -> Tensor:
    if low == high:
        return place * 0
    period = 2 * (high - low)
    phase = np.fmod(abs(place - low), period)
    folded = np.minimum(phase, period - phase) + low
    return np.where((place < low) | (place > high), folded, place)


@lowers("AffineGrid", static=[1])
def _affine_grid(
    context: Context, theta: Tensor, size: Tensor, *, align_corners: int = 0
) -> Tensor:
    """ONNX's own definition squeezes a batch of one away, and then fails."""
    if len(shape := ints(size)) not in (4, 5) or min(shape) < 0:
        raise ValueError(f"its size must be 4 or 5 extents, not {shape}")
    batch, _, *extents = shape
    require_shape("theta", theta, (batch, rank := len(extents), rank + 1))
    columns = widened(theta).reshape(batch, *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    # The first coordinate is that of the last axis.
    for axis, extent in enumerate(reversed(extents)):
        span = max(extent - 1, 1) if align_corners else extent
        places = (2 * np.arange(tabulated(extent)) + 1 - extent) / span
        grid = grid + columns[..., axis] * cast(places, grid.dtype).reshape(
            extent, *[1] * (axis + 1)
        )
    return cast(grid, theta.dtype)


@lowers("GridSample")
def _grid_sample(
    context: Context,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    choice("mode", mode := mode.removeprefix("bi"), ("nearest", "linear", "cubic"))
    choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if (rank := x.ndim - 2) < 1 or grid.ndim != x.ndim:
        raise ValueError(f"a grid of shape {grid.shape} does not suit an input of {x.shape}")
    require_shape("the grid", grid, (len(x), *grid.shape[1:-1], rank))
    images = _channels_last(context, x if mode == "nearest" else inexact(x))
    taps = []
    for axis, extent in enumerate(x.shape[2:]):
        place = widened(grid[..., rank - 1 - axis]) + 1
        place = place / 2 * (extent - 1) if align_corners else (place * extent - 1) / 2
        borders = (0, extent - 1) if align_corners else (-0.5, extent - 0.5)
        neighbours = _neighbours(np.rint(place) if mode == "nearest" else place, mode)
        if padding_mode == "reflection":
            neighbours = [(_reflected(at, *borders), weight) for at, weight in neighbours]
        if padding_mode == "zeros":
            taps.append([_tap(at, extent, weight) for at, weight in neighbours])
        else:
            taps.append([_Tap(_index(at, extent), weight) for at, weight in neighbours])
    result = reduce(np.add, _terms(images, positions(context, len(x), rank), taps))
    return cast(np.moveaxis(result, -1, 1), x.dtype)


@lowers("DeformConv")
def _deformable_convolution(
    context: Context,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor = None,
    mask: Tensor = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    require_alike(x, weights, offsets, bias, mask)
    kernel, (batch, channels, *extents) = kernel_of(x, weights, kernel_shape), x.shape
    groups = min(group, offset_group)
    if groups < 1 or channels != weights.shape[1] * group or channels % offset_group:
        raise ValueError(f"{weights.shape} weights in {group} groups do not suit {x.shape}")
    axes, rank = geometry(extents, kernel, strides, dilations, pads), len(kernel)
    counts = [axis.windows_in(extent) for axis, extent in zip(axes, extents, strict=True)]
    sets, size, places = batch * offset_group, math.prod(kernel), math.prod(counts)
    require_shape("the offsets", offsets, (batch, offset_group * size * rank, *counts))
    require_shape("the mask", mask, (batch, offset_group * size, *counts))
    images = _channels_last(context, widened(x).reshape(sets, channels // offset_group, *extents))
    shifts = widened(offsets).reshape(sets, size, rank, places)
    within, windows = (np.indices(it).reshape(rank, -1) for it in (kernel, counts))
    taps = []
    for at, (axis, extent) in enumerate(zip(axes, extents, strict=True)):
        regular = within[at, :, None] * axis.dilation + windows[at] * axis.stride - axis.before
        neighbours = _neighbours(shifts[:, :, at] + regular.astype(shifts.dtype), "linear")
        taps.append([_tap(place, extent, weight) for place, weight in neighbours])
    columns = reduce(np.add, _terms(images, positions(context, sets, 2), taps))
    if mask is not None:
        columns = columns * mask.reshape(sets, size, places, 1)
    inner = weights.shape[1] * size
    columns = np.moveaxis(columns, -1, 1).reshape(batch, group, inner, places)
    result = widened(weights).reshape(group, len(weights) // group, inner) @ columns
    return cast(with_bias(result.reshape(batch, len(weights), *counts), bias), x.dtype)


def _images_of_regions(x: Tensor, numbers: Tensor) -> Tensor:
    is_valid = (numbers >= 0) & (numbers < len(x))
    require(is_valid, IndexError, f"a region's batch index is not from 0 to {len(x) - 1}")
    return cast(numbers, np.int64)[:, None, None]


def _bins(*counts: int) -> tuple[int, ...]:
    if len(counts) != 2 or min(counts) < 1:
        raise ValueError(f"a region needs a positive height and width in bins, not {counts}")
    return counts


def _most(samples: Tensor) -> Any:
    require(samples <= _MOST_SAMPLES, ValueError, "a region is far too large, or is NaN")
    return samples.max(initial=0).astype(np.int64)


@lowers("RoiAlign")
def _align_regions(
    context: Context,
    x: Tensor,
    regions: Tensor,
    numbers: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Each turn of the loop takes one more sample for every bin that still needs one."""
    origins = ("half_pixel", "output_half_pixel")
    origin = coordinate_transformation_mode or origins[context.opset < 16]
    choice("coordinate_transformation_mode", origin, origins)
    choice("mode", mode, ("avg", "max"))
    require_rank("X", x, 4)
    require_rank("the batch indices", numbers, 1)
    require_shape("the regions", regions, (len(numbers), 4))
    images, which = _channels_last(context, widened(x)), _images_of_regions(x, numbers)
    corners = lift(context, widened(regions))[..., None, None] * spatial_scale
    corners = corners - 0.5 if origin == "half_pixel" else corners
    bins, grids = [], []
    for column, count in zip((1, 0), _bins(output_height, output_width), strict=True):
        length = corners[:, column + 2] - corners[:, column]
        step = (length if origin == "half_pixel" else np.maximum(length, 1)) / count
        steps = cast(positions(context, count, column), step.dtype) * step
        bins.append((corners[:, column] + steps, step))
        grid = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
        grids.append(np.maximum(grid, 0))
    samples, columns = grids[0] * grids[1], np.maximum(grids[1], 1)

    def add_sample(turn: Any, pooled: Tensor) -> Tensor:
        taps = []
        within = turn // columns, turn % columns
        for (starts, step), grid, at, extent in zip(bins, grids, within, x.shape[2:], strict=True):
            place = starts + (at + 0.5) * step / grid
            is_inside = (place >= -1) & (place <= extent) & (turn < samples)
            neighbours = _neighbours(np.clip(place, 0, extent - 1), "linear")
            taps.append([_Tap(_index(it, extent), weight, is_inside) for it, weight in neighbours])
        if mode == "avg":
            return pooled + reduce(np.add, _terms(images, which, taps))
        # ONNX takes the largest of the weighted corners, not of their sums.
        largest = reduce(np.maximum, _terms(images, which, taps), pooled)
        return np.where((turn < samples)[..., None], largest, pooled)

    shape = len(numbers), output_height, output_width, x.shape[1]
    pooled = full(context, shape, 0 if mode == "avg" else -np.inf, images.dtype)
    turns = sampling_ratio**2 if sampling_ratio > 0 else _most(samples)
    pooled, samples = repeat(context, turns, add_sample, pooled), samples[..., None]
    pooled = np.where(samples > 0, pooled / samples if mode == "avg" else pooled, 0)
    return cast(np.moveaxis(pooled, -1, 1), x.dtype)


@lowers("MaxRoiPool")
def _pool_regions(
    context: Context,
    x: Tensor,
    regions: Tensor,
    *,
    pooled_shape: Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    require_rank("X", x, 4)
    require_rank("the regions", regions, 2)
    require_shape("the regions", regions, (len(regions), 5))
    images, which = _channels_last(context, x), _images_of_regions(x, regions[:, 0])
    corners = lift(context, widened(regions))[:, 1:, None, None] * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners))
    starts, sizes = [], []
    for column, count, extent in zip((1, 0), _bins(*pooled_shape), x.shape[2:], strict=True):
        first, bins = corners[:, column], cast(positions(context, count, column), corners.dtype)
        step = np.maximum(corners[:, column + 2] - first + 1, 1) / count
        starts.append(np.clip(np.floor(bins * step) + first, 0, extent))
        sizes.append(np.clip(np.ceil((bins + 1) * step) + first, 0, extent) - starts[-1])
    samples, columns = sizes[0] * sizes[1], np.maximum(sizes[1], 1)

    def add_sample(turn: Any, pooled: Tensor) -> Tensor:
        places = starts[0] + turn // columns, starts[1] + turn % columns
        found = images[(which, *map(_index, places, x.shape[2:]))]
        return np.where((turn < samples)[..., None], np.maximum(pooled, found), pooled)

    pooled = full(context, (*samples.shape, x.shape[1]), -np.inf, x.dtype)
    pooled = repeat(context, _most(samples), add_sample, pooled)
    return np.moveaxis(np.where(samples[..., None] > 0, pooled, 0), -1, 1)
