"""Arrays with a constant margin."""

import math
from collections.abc import Sequence

from anabranch.trace.arrays import nodes
from anabranch.trace.record import current
from anabranch.trace.views import Operand, View

_FEW_ELEMENTS = 16384
"""One kernel that fills them all is quicker than one for each margin."""


def padded(
    source: View, pads: Sequence[tuple[int, int]], value: Operand, order: Sequence[int]
) -> View:
    """A new array of fixed shape, with `pads` elements before and after its last axes."""
    pads = [*[(0, 0)] * (source.ndim - len(pads)), *pads]
    shape = tuple(extent + sum(pair) for extent, pair in zip(source.shape, pads, strict=True))
    result = inside = current().allocate(shape, source.dtype, order)
    fills_margins = math.prod(source.shape) > _FEW_ELEMENTS
    if not fills_margins and shape != source.shape:
        nodes.assign(result, value)
    for axis in order:
        (before, after), extent = pads[axis], source.shape[axis]
        for margin in _margins(inside, axis, before, after) if fills_margins else ():
            nodes.assign(margin, value)
        inside = _part(inside, axis, before, extent)
    nodes.assign(inside, source)
    return result


def _margins(view: View, axis: int, before: int, after: int) -> list[View]:
    end = view.shape[axis] - after
    if before == after > 0:
        first = _part(view, axis, 0, before)
        return [first.restrided((2, *first.shape), (end * view.strides[axis], *first.strides))]
    return [
        _part(view, axis, start, count) for start, count in ((0, before), (end, after)) if count
    ]


def _part(view: View, axis: int, start: int, count: int) -> View:
    part = view.restrided((*view.shape[:axis], count, *view.shape[axis + 1 :]), view.strides)
    return part._replace(offset=view.offset + start * view.strides[axis])
