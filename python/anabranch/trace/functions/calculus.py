"""Differences, running totals and integrals of samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.trace.arrays import creation
from anabranch.trace.arrays.reductions import UNSET
from anabranch.trace.functions.axes import at_least
from anabranch.trace.functions.common import (
    along,
    array_of,
    between,
    composite,
    known_int,
    with_axes,
)
from anabranch.trace.registry import NoKernelError


def _slice_shape(array: Any, axis: int) -> list[int]:
    return [1 if at == axis else extent for at, extent in enumerate(array.shape)]


@composite(np.diff)
def diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = UNSET, append: Any = UNSET) -> Any:
    if (n := known_int(n)) == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if not (array := array_of(a)).ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, array.ndim)
    parts = [array_of(part) for part in (prepend, array, append) if part is not UNSET]
    if len(parts) > 1:
        shape = _slice_shape(array, axis)
        array = np.concatenate(
            [it if it.ndim else np.broadcast_to(it, shape) for it in parts], axis
        )
    for _ in range(n):
        later, earlier = between(array, axis, 1, None), between(array, axis, None, -1)
        array = later != earlier if array.dtype == bool else later - earlier
    return array


@composite(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = array_of(f)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    if len(spacings) <= 1:
        spacings = (spacings or (1.0,)) * len(axes)
    is_uniform = len(spacings) == len(axes) and not any(map(np.ndim, spacings))
    if not is_uniform or edge_order not in (1, 2) or array.dtype == bool:
        raise NoKernelError
    if array.dtype.kind in "iu":
        array = array.astype(float)
    slopes = tuple(_slope(array, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(array: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    if array.shape[axis] <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, "
            "at least (edge_order + 1) elements are required."
        )

    def at(index: int) -> Any:
        return array[along(axis, index)]

    result = creation.empty_like(array)
    rise = between(array, axis, 2, None) - between(array, axis, None, -2)
    result[along(axis, slice(1, -1))] = rise / (2.0 * spacing)
    if edge_order == 1:
        first, last = (at(1) - at(0)) / spacing, (at(-1) - at(-2)) / spacing
    else:
        first = -1.5 / spacing * at(0) + 2.0 / spacing * at(1) + -0.5 / spacing * at(2)
        last = 0.5 / spacing * at(-3) + -2.0 / spacing * at(-2) + 1.5 / spacing * at(-1)
    result[along(axis, 0)], result[along(axis, -1)] = first, last
    return result


@composite(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights, widths = array_of(y), dx
    if not -heights.ndim <= axis < heights.ndim:
        raise NoKernelError
    at = axis % heights.ndim
    if x is not None and (points := array_of(x)).ndim == 1:
        widths = with_axes(diff(points), [other for other in range(heights.ndim) if other != at])
    elif x is not None:
        widths = diff(points, axis=axis)
    sides = between(heights, at, 1, None) + between(heights, at, None, -1)
    return (widths * sides / 2.0).sum(axis)


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        array = at_least(1, x)
        if axis is None and array.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        axis = normalize_axis_index(axis or 0, array.ndim)
        totals = ufunc.accumulate(array, axis, dtype)
        if not include_initial:
            return totals
        start = creation.full_like(totals, ufunc.identity, shape=_slice_shape(totals, axis))
        return np.concatenate([start, totals], axis)

    return function


composite(np.cumulative_sum)(_cumulative(np.add))
composite(np.cumulative_prod)(_cumulative(np.multiply))
