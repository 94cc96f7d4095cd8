"""Ordering and compaction from elementwise ops, scans and gathers, in rolled loops.

No step depends on the order in which elements are visited, so all of it suits a GPU.
"""

import math
from typing import Any

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor
from anabranch.onnx._ops.tensors import cast, copy, full, lift, positions, repeat


def sort_keys(x: Tensor) -> Tensor:
    """Unsigned integers in the order of the values. Zeros are equal, and so are NaNs, which win."""
    bits = 8 * x.dtype.itemsize
    unsigned = np.dtype(f"u{x.dtype.itemsize}").type
    sign = unsigned(1 << bits - 1)
    if x.dtype.kind != "f":
        return cast(x, unsigned) ^ sign if x.dtype.kind == "i" else cast(x, unsigned)
    raw = x.view(unsigned)
    return np.where(np.isnan(x), unsigned(2**bits - 1), np.where(x < 0, ~raw, raw | sign))


def sorted_order(context: Context, keys: Tensor, labels: Tensor) -> Tensor:
    """The labels of each row, ordered by key and then by label.

    This is the bitonic network in which every exchange puts the smaller first. Missing elements
    would be largest and never move, so the length need not be a power of two.
    """
    count = keys.shape[-1]
    partners = [
        (2 << level) - 1 if step == level else 1 << step
        for level in range(max(count - 1, 0).bit_length())
        for step in range(level, -1, -1)
    ]
    masks, places = lift(context, np.array(partners, np.int64)), positions(context, count)

    def exchange(stage: Any, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        partner = places ^ masks[stage]
        partner = np.where(partner < count, partner, places)
        (key, label), (other_key, other_label) = state, (np.take(it, partner, -1) for it in state)
        is_ahead = (other_key < key) | ((other_key == key) & (other_label < label))
        moves = is_ahead == (partner > places)
        return np.where(moves, other_key, key), np.where(moves, other_label, label)

    state = copy(context, keys), copy(context, np.broadcast_to(labels, keys.shape))
    return repeat(context, len(partners), exchange, state)[1]


def places_of(context: Context, mask: Tensor, most: int) -> Tensor:
    """For each row of a matrix, where it is true, followed by zeros. None has more than `most`."""
    rows, count = mask.shape
    # The others go to a spare column.
    slots = np.where(mask, mask.cumsum(1) - 1, most)
    result = full(context, (rows, most + 1), 0, np.int64)
    result[positions(context, rows, 1), slots] = positions(context, count)
    return result[:, :most]


def smallest(context: Context, keys: Tensor, k: int) -> Tensor:
    """Where the k smallest keys of each row are, in order. Of equal ones the first win.

    The k-th key is found bit by bit, so only k elements have to be sorted.
    """
    rows, count = math.prod(keys.shape[:-1]), keys.shape[-1]
    shape, keys = (*keys.shape[:-1], k), lift(context, keys).reshape(rows, count)
    if k == 1:
        return keys.argmin(1).reshape(shape)
    if k == count:
        return sorted_order(context, keys, positions(context, count)).reshape(shape)
    width, tally = 8 * keys.dtype.itemsize, np.int32 if count < 2**31 else np.int64
    bits = lift(context, np.array([1 << it for it in range(width)][::-1], keys.dtype))

    def below(bound: Tensor) -> Tensor:
        return (keys < bound).sum(1, tally, keepdims=True)

    def refine(turn: Any, bound: Tensor) -> Tensor:
        higher = bound | bits[turn]
        return np.where(below(higher) < k, higher, bound)

    last = repeat(context, width, refine, full(context, (rows, 1), 0, keys.dtype))
    ties = keys == last
    chosen = places_of(context, (keys < last) | (ties & (ties.cumsum(1) <= k - below(last))), k)
    return sorted_order(context, np.take_along_axis(keys, chosen, 1), chosen).reshape(shape)
