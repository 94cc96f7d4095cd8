"""Ops that select elements by value. Where the data decide how many, the result is padded."""

import math
from typing import Any

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.sorting import places_of, smallest, sort_keys, sorted_order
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
    repeat,
    repeat_while,
    require,
    require_rank,
    require_shape,
    scalar,
    widened,
)
from anabranch.program.operators import Padded


@lowers("TopK", static=[1])
def _top(
    context: Context, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """It sorts whether or not it has to."""
    axis, count = axis_in(x, axis), only(k)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"it cannot take {count} of {x.shape[axis]} elements")
    if not count or not x.size:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [np.empty(shape, x.dtype), np.empty(shape, np.int64)]
    keys = sort_keys(np.moveaxis(x, axis, -1))
    places = np.moveaxis(smallest(context, ~keys if largest else keys, count), -1, axis)
    return [np.take_along_axis(x, places, axis), places]


def _true_places(context: Context, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Of the flattened mask, and their number."""
    row = lift(context, mask).reshape(1, mask.size)
    return places_of(context, row, mask.size)[0], row.sum(dtype=np.int64)


@lowers("NonZero", padded=True)
def _non_zero(context: Context, x: Tensor) -> Padded:
    places, count = _true_places(context, cast(x, bool))
    result = full(context, (x.ndim, x.size), 0, np.int64)
    for axis in range(x.ndim if x.size else 0):
        result[axis] = places // math.prod(x.shape[axis + 1 :]) % x.shape[axis]
    return Padded(result, count, 1)


@lowers("Compress", padded=True)
def _compress(context: Context, x: Tensor, mask: Tensor, *, axis: int | None = None) -> Padded:
    require_rank("the condition", mask, 1)
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis_in(x, axis))
    mask, extent = cast(mask, bool), x.shape[axis]
    if len(mask) > extent:
        require(~mask[extent:], IndexError, f"the condition selects beyond {extent} elements")
    places, count = _true_places(context, mask[:extent])
    return Padded(np.take(lift(context, x), places, axis), count, axis)


@lowers("Unique", padded=True)
def _unique(
    context: Context, x: Tensor, *, axis: int | None = None, sorted: int = 1
) -> list[Padded]:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis_in(x, axis))
    count = x.shape[axis]
    if not count:
        return [Padded(x, np.int64(0), axis), *[Padded(np.empty(0, np.int64), np.int64(0), 0)] * 3]
    width, places = x.size // count, positions(context, count)
    keys = sort_keys(np.moveaxis(x, axis, 0)).reshape(count, width)

    def sort_by_column(turn: Any, order: Tensor) -> Tensor:
        return order[sorted_order(context, keys[:, width - 1 - turn][order], places)]

    order = repeat(context, width, sort_by_column, places)
    rows, is_new = keys[order], full(context, [count], True, bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(1)
    starts, length = _true_places(context, is_new)
    firsts, inverse = order[starts], full(context, [count], 0, np.int64)
    inverse[order] = is_new.cumsum() - 1
    sizes = np.where(places + 1 < length, np.roll(starts, -1), count) - starts
    if not sorted:
        by_appearance = sorted_order(context, np.where(places < length, firsts, count), places)
        ranks = full(context, [count], 0, np.int64)
        ranks[by_appearance] = places
        firsts, sizes, inverse = firsts[by_appearance], sizes[by_appearance], ranks[inverse]
    return [
        Padded(np.take(x, firsts, axis), length, axis),
        Padded(firsts, length, 0),
        Padded(inverse, np.int64(count), 0),
        Padded(sizes, length, 0),
    ]


@lowers("NonMaxSuppression", padded=True)
def _suppress(
    context: Context,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor = None,
    most_overlap: Tensor = None,
    least_score: Tensor = None,
    *,
    center_point_box: int = 0,
) -> Padded:
    """It takes the best box that is left, again and again, so it needs no sort.

    The time goes with the number of boxes times the number that are kept.
    """
    choice("center_point_box", center_point_box, (0, 1))
    require_rank("the scores", scores, 3)
    batch, classes, count = scores.shape
    require_shape("the boxes", boxes, (batch, count, 4))
    most, most_overlap = (0 if it is None else scalar(it) for it in (most, most_overlap))
    require((most_overlap >= 0) & (most_overlap <= 1), ValueError, "iou_threshold is not in [0, 1]")
    room = min(max(int(most), 0), count) if is_real(most) else count
    if not scores.size or not room:
        return Padded(np.empty((0, 3), np.int64), np.int64(0), 0)
    corners = np.moveaxis(lift(context, widened(boxes)), 2, 1).copy()
    first, second = corners[:, :2], corners[:, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas = (highs[:, 0] - lows[:, 0]) * (highs[:, 1] - lows[:, 1])
    scores, places = lift(context, scores), positions(context, count)
    is_eligible = scores == scores if least_score is None else scores > scalar(least_score)
    # No score has the key 0, which marks a box that is out.
    all_keys = np.where(is_eligible, sort_keys(scores), 0).reshape(batch * classes, count)
    result = full(context, (batch * classes * room, 3), 0, np.int64)

    def select(row: Any, start: Any) -> Any:
        image, keys = row // classes, copy(context, all_keys[row])
        low, high, area = lows[image], highs[image], areas[image]

        def take_best(length: Any) -> Any:
            best = keys.argmax()
            result[length, 0], result[length, 1], result[length, 2] = image, row % classes, best
            ends = np.minimum(high, high[:, best, None]) - np.maximum(low, low[:, best, None])
            shared = np.maximum(ends[0], 0) * np.maximum(ends[1], 0)
            overlaps = shared / (area + area[best] - shared) > most_overlap
            keys[...] = np.where(overlaps | (places == best), 0, keys)
            return length + 1

        return repeat_while(
            context, lambda length: (length - start < most) & (keys.max() > 0), take_best, start
        )

    return Padded(result, repeat(context, batch * classes, select, np.int64(0)), 0)
