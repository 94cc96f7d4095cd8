"""Arrays joined into one, and one split into several."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.trace.arrays import lengths, nodes
from anabranch.trace.arrays.operands import require_castable, weak_type
from anabranch.trace.extents import form_of, plus, varies
from anabranch.trace.functions.axes import at_least
from anabranch.trace.functions.common import (
    array_of,
    between,
    common_dtype,
    composite,
    known,
    laid_out,
    with_axes,
)
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import TracedArray

_MOST_CONCATENATED = 2**19
"""Beyond this NumPy's `block` fills one new array, with other rules for its dtype and order."""


def _items(arrays: Any) -> list[Any]:
    if not isinstance(arrays, tuple | list | TracedArray):
        raise NoKernelError
    if not len(arrays):
        raise ValueError("need at least one array to concatenate")
    return list(arrays)


def _joint_order(arrays: Sequence[Any]) -> list[int]:
    """The axes, outermost first. One moves outside another only if all that have both agree."""
    order: list[int] = []
    for axis in range(arrays[0].ndim):
        position = len(order)
        for earlier in reversed(range(position)):
            other = order[earlier]
            votes = [
                abs(array.window.strides[axis]) > abs(array.window.strides[other])
                for array in arrays
                if array.shape[axis] != 1 and array.shape[other] != 1
            ]
            if not all(votes):
                break
            if votes:
                position = earlier
        order.insert(position, axis)
    return order


def _alike(part: Any, first: Any, free_axis: int | None = None) -> Any:
    """The part with the extents of the first, where only the run can tell if it has them."""
    window, failure = part.window, (ValueError, "all the input array dimensions must match exactly")
    if part.ndim != first.ndim or not varies(part.shape + first.shape):
        return part
    for axis, extent in enumerate(first.shape):
        if axis != free_axis:
            window = lengths.matched(window, axis, extent, failure)
    return TracedArray(window)


@composite(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = _items(arrays)
    if (axis is None and any(map(weak_type, items))) or (out is not None and dtype is not None):
        raise NoKernelError
    parts = [array_of(item).reshape(-1) if axis is None else array_of(item) for item in items]
    if not (first := parts[0]).ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis or 0, first.ndim)
    parts = [_alike(part, first, axis) for part in parts]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.ndim != first.ndim or part.shape != (*before, part.shape[axis], *after):
            raise ValueError(
                "all the input array dimensions except for the concatenation axis must match "
                f"exactly, but the shapes are {first.shape} and {part.shape}"
            )
    bounds = list(accumulate((part.shape[axis] for part in parts), initial=0))
    shape = (*before, bounds[-1], *after)
    if out is None:
        dtype = common_dtype(*parts) if dtype is None else nodes.supported(dtype)
        out = TracedArray(current().allocate(shape, dtype, _joint_order(parts)))
    elif nodes.writable(out).shape != shape:
        if varies(shape + out.shape):
            raise NoKernelError
        raise ValueError("Output array is the wrong shape")
    for part in parts:
        require_castable(part.dtype, out.dtype, casting)
    whole = out.window
    for part, start in zip(parts, bounds, strict=False):
        offset, terms = plus((whole.offset, whole.terms), form_of(start), whole.strides[axis])
        place = whole._replace(offset=offset, terms=terms, shape=part.shape)
        nodes.assign(place, part.window)
    return out


@composite(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **options: Any) -> Any:
    parts = [array_of(item) for item in _items(arrays)]
    parts = [_alike(part, parts[0]) for part in parts]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concatenate([with_axes(part, [axis]) for part in parts], axis, out, **options)


@composite(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    parts = [at_least(1, item) for item in _items(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, None, **options)


@composite(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return concatenate([at_least(2, item) for item in _items(tup)], 0, None, **options)


@composite(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([at_least(3, item) for item in _items(tup)], 2)


@composite(np.column_stack)
def column_stack(tup: Any) -> Any:
    parts = map(array_of, _items(tup))
    return concatenate([at_least(2, part).T if part.ndim < 2 else part for part in parts], 1)


@composite(np.block)
def block(arrays: Any) -> Any:
    depth, parts = 0, [arrays]
    while all(type(it) is list and it for it in parts):
        depth, parts = depth + 1, [it for row in parts for it in row]
    if not depth or any(isinstance(it, list | tuple) for it in parts):
        raise NoKernelError
    parts = [array_of(it) for it in parts]
    ndim = max(depth, *(it.ndim for it in parts))
    is_copied_once = depth * sum(it.size for it in parts) > _MOST_CONCATENATED
    dtype = common_dtype(*parts) if is_copied_once else None

    def joined(item: Any, level: int) -> Any:
        if level:
            return concatenate([joined(it, level - 1) for it in item], -level, dtype=dtype)
        array = array_of(item)
        return with_axes(array, range(ndim - array.ndim))

    result = joined(arrays, depth)
    if not is_copied_once:
        return result
    in_c, in_fortran = (all(it.window.is_contiguous(order) for it in parts) for order in "CF")
    return laid_out(result, range(ndim)[::-1] if in_fortran and not in_c else None)


@composite(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([array_of(arr), array_of(values)], axis)


def _split(value: Any, cuts: Any, axis: int, evenly: bool) -> list[Any]:
    array, cuts = array_of(value), known(cuts)
    extent, axis = array.shape[axis], axis % array.ndim
    if not np.iterable(cuts):
        if evenly and extent % cuts:
            raise ValueError("array split does not result in an equal division")
        if (count := int(cuts)) <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, longer = divmod(extent, count)
        cuts = [at * each + min(at, longer) for at in range(1, count)]
    return [between(array, axis, start, stop) for start, stop in pairwise([0, *cuts, extent])]


@composite(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _split(ary, indices_or_sections, axis, evenly=True)


@composite(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _split(ary, indices_or_sections, axis, evenly=False)


def _split_along(axis: int, least: int) -> Callable[..., Any]:
    def function(ary: Any, indices_or_sections: Any) -> Any:
        if (array := array_of(ary)).ndim < least:
            raise ValueError(f"this split only works on arrays of {least} or more dimensions")
        return split(array, indices_or_sections, min(axis, array.ndim - 1))

    return function


composite(np.vsplit)(_split_along(0, least=2))
composite(np.hsplit)(_split_along(1, least=1))
composite(np.dsplit)(_split_along(2, least=3))
