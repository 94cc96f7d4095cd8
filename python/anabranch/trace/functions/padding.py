"""`np.pad`."""

from typing import Any

import numpy as np

from anabranch.trace.arrays import creation
from anabranch.trace.functions.common import array_of, between, composite, known
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import is_traced


@composite(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    source, widths = array_of(array), np.asarray(known(pad_width))
    allowed = {"constant_values"} if mode == "constant" else set()
    if widths.dtype.kind != "i" or not source.ndim or options.keys() - allowed:
        raise NoKernelError
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    pairs = np.broadcast_to(widths, (source.ndim, 2)).tolist()
    if mode != "constant":
        _require_single_copies(mode, source.shape, pairs)
    fills = options.get("constant_values", 0)
    fills = np.broadcast_to(array_of(fills) if is_traced(fills) else fills, (source.ndim, 2))

    shape = [extent + sum(pair) for extent, pair in zip(source.shape, pairs, strict=True)]
    result = creation.empty(shape, source.dtype, "F" if source.window.is_column_major() else "C")
    centre = [slice(low, end - high) for end, (low, high) in zip(shape, pairs, strict=True)]
    result[tuple(centre)] = source
    for axis, (low, high) in enumerate(pairs):
        # The earlier axes are padded by now, which is where the corners come from.
        slab = result[(..., *centre[axis + 1 :])]
        inside = between(slab, axis, low, shape[axis] - high)
        borders = between(slab, axis, 0, low), between(slab, axis, shape[axis] - high, None)
        for side, border in enumerate(borders):
            if mode == "constant":
                border[...] = fills[axis, side]
            elif border.size:
                border[...] = _continuation(inside, axis, border.shape[axis], mode, side == 0)
    return result


def _require_single_copies(mode: Any, shape: tuple[int, ...], pairs: list[list[int]]) -> None:
    if mode not in ("edge", "reflect", "symmetric", "wrap") or 0 in shape:
        raise NoKernelError
    for extent, pair in zip(shape, pairs, strict=True):
        if mode != "edge" and extent > 1 and max(pair) > extent - (mode == "reflect"):
            raise NoKernelError


def _continuation(inside: Any, axis: int, width: int, mode: str, is_before: bool) -> Any:
    """What goes before or after the elements along one axis."""
    extent = inside.shape[axis]
    if mode == "edge" or extent == 1:
        width, mode = 1, "symmetric"
    skipped = int(mode == "reflect")
    start = skipped if is_before != (mode == "wrap") else extent - width - skipped
    part = between(inside, axis, start, start + width)
    return part if mode == "wrap" else np.flip(part, axis)
