"""Ops that make tensors from shapes, or only rearrange elements. Most give views."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    choice,
    dtype_of,
    ints,
    lift,
    only,
    padded,
    positions,
    require_alike,
    require_rank,
    scalar,
    tabulated,
    widened,
)
from anabranch.trace.functions.common import between


@lowers("Shape", unread=[0])
def _shape(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@lowers("Size", unread=[0])
def _size(context: Context, x: Tensor) -> Tensor:
    return np.array(math.prod(x.shape), np.int64)


@lowers("ConstantOfShape", static=[0])
def _constant_of_shape(context: Context, shape: Tensor, *, value: Tensor = None) -> Tensor:
    return np.broadcast_to(np.float32(0) if value is None else scalar(value), ints(shape))


@lowers("EyeLike", unread=[0])
def _eye_like(context: Context, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank("the input", x, 2)
    tabulated(math.prod(x.shape))
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_of(dtype))


@lowers("Range", static=[0, 1, 2])
def _range(
    context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    require_alike(start, limit, delta)
    if only(delta) == 0:
        raise ValueError("its delta is zero")
    if start.dtype.kind != "f":
        span = range(only(start), only(limit), only(delta))
        return cast(np.arange(tabulated(len(span))) * span.step + span.start, start.dtype)
    first, last, step = (widened(scalar(it)) for it in (start, limit, delta))
    if not np.isfinite(count := np.ceil(float(last - first) / float(step))):
        raise ValueError(f"there is no range from {first} to {last} by {step}")
    return cast(np.arange(tabulated(max(int(count), 0))) * float(step) + float(first), start.dtype)


@lowers("Reshape", static=[1])
def _reshape(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = ints(shape)
    if min(wanted, default=0) < -1 or (not allowzero and 0 in wanted[x.ndim :]):
        raise ValueError(f"cannot reshape {x.shape} into {tuple(wanted)}")
    return x.reshape([it if it or allowzero else x.shape[at] for at, it in enumerate(wanted)])


@lowers("Flatten")
def _flatten(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_in(x, axis)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@lowers("Squeeze", static=[1])
def _squeeze(context: Context, x: Tensor, axes: Tensor = None) -> Tensor:
    return x.squeeze(None if axes is None else tuple({axis_in(x, it) for it in ints(axes)}))


@lowers("Unsqueeze", static=[1])
def _unsqueeze(context: Context, x: Tensor, axes: Tensor) -> Tensor:
    return np.expand_dims(x, tuple(ints(axes)))


@lowers("Transpose")
def _transpose(context: Context, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(perm)


@lowers("Expand", static=[1])
def _expand(context: Context, x: Tensor, shape: Tensor) -> Tensor:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape))))


@lowers("Tile", static=[1])
def _tile(context: Context, x: Tensor, repeats: Tensor) -> Tensor:
    if len(counts := ints(repeats)) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"the repeats {counts} do not suit the shape {x.shape}")
    return np.tile(x, counts) if x.ndim else x


@lowers("Concat")
def _concatenate(context: Context, *inputs: Tensor, axis: int) -> Tensor:
    require_alike(*inputs)
    axis = axis_in(inputs[0], axis)
    # Exporters start a cache with an empty tensor, whose other extents ONNX Runtime ignores too.
    parts = [it for it in inputs if it.size] or inputs
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


@lowers("Split", static=[1])
def _split(
    context: Context, x: Tensor, split: Tensor = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Tensor]:
    axis, count = axis_in(x, axis), len(context.wanted)
    extent = x.shape[axis]
    if not (sizes := [] if split is None else ints(split)):
        size = -(-extent // (num_outputs or count))
        sizes = [min(size, max(extent - size * at, 0)) for at in range(count)]
        if context.opset < 18 and extent % count:
            raise ValueError(f"{extent} elements do not split evenly into {count} outputs")
    if sum(sizes) != extent or min(sizes) < 0 or len(sizes) != count:
        raise ValueError(f"the sizes {sizes} do not split {extent} elements into {count} outputs")
    return [between(x, axis, *ends) for ends in pairwise(accumulate(sizes, initial=0))]


@lowers("Slice", static=[1, 2, 3, 4])
def _slice(
    context: Context,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor = None,
    steps: Tensor = None,
) -> Tensor:
    starts, ends = ints(starts), ints(ends)
    axes = normalize_axis_tuple(range(len(starts)) if axes is None else ints(axes), x.ndim)
    steps = [1] * len(starts) if steps is None else ints(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("its starts, ends, axes and steps differ in length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes it.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*index, ...)]


@lowers("Pad", static=[1, 3])
def _pad(
    context: Context,
    x: Tensor,
    pads: Tensor,
    value: Tensor = None,
    axes: Tensor = None,
    *,
    mode: str = "constant",
) -> Tensor:
    choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    widths = ints(pads)
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else ints(axes), x.ndim)
    if len(widths) != 2 * len(axes):
        raise ValueError(f"it needs {2 * len(axes)} pads, not {len(widths)}")
    given = dict(zip(axes, zip(widths[: len(axes)], widths[len(axes) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        if not isinstance(value, float):
            value = scalar(value) if value is not None and value.size else 0
        return padded(context, x, pairs, value)
    x = padded(context, x, [(min(before, 0), min(after, 0)) for before, after in pairs])
    for axis, (before, after) in enumerate(pairs):
        x = _continued(context, x, axis, (max(before, 0), max(after, 0)), mode)
    return x


def _continued(context: Context, x: Tensor, axis: int, pair: tuple[int, int], mode: str) -> Tensor:
    if not any(pair):
        return x
    if not (extent := x.shape[axis]):
        raise ValueError(f"the empty axis {axis} cannot be padded in the mode '{mode}'")
    pad: Tensor = np.pad
    if max(pair) < extent and x.size:
        return pad(x, [pair if at == axis else (0, 0) for at in range(x.ndim)], mode)
    tabulated(extent + sum(pair))
    return np.take(lift(context, x), pad(np.arange(extent), pair, mode), axis)


@lowers("Trilu")
def _triangle(context: Context, x: Tensor, k: Tensor = None, *, upper: int = 1) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"it needs matrices, not the shape {x.shape}")
    diagonal = positions(context, x.shape[-1]) - positions(context, x.shape[-2], 1)
    k = 0 if k is None else scalar(k)
    return np.where(diagonal >= k if upper else diagonal <= k, x, x.dtype.type(0))


@lowers("DepthToSpace")
def _depth_to_space(context: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    choice("mode", mode, ("DCR", "CRD"))
    require_rank("the input", x, 4)
    batch, depth, height, width = x.shape
    if blocksize < 1 or depth % blocksize**2:
        raise ValueError(f"{depth} channels do not make blocks of size {blocksize}")
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = x.reshape(batch, *block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@lowers("SpaceToDepth")
def _space_to_depth(context: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    choice("mode", mode, ("DCR", "CRD"))
    require_rank("the input", x, 4)
    batch, channels, height, width = x.shape
    if blocksize < 1 or height % blocksize or width % blocksize:
        raise ValueError(f"{height} by {width} elements do not make blocks of size {blocksize}")
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, height, width)
