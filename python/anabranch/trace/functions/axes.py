"""Views with axes added, removed, reordered or reversed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anabranch.trace.arrays import reductions
from anabranch.trace.functions.common import array_of, composite, with_axes
from anabranch.trace.values import Attribute, Traced


def _is_numpy_scalar(value: Any) -> bool:
    return isinstance(value, Traced) and issubclass(value.python_type(), np.generic)


@composite(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    array = array_of(a)
    first, second = (normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2))
    order = list(range(array.ndim))
    order[first], order[second] = second, first
    return array.transpose(order)


@composite(np.matrix_transpose, np.linalg.matrix_transpose, Attribute("mT"))
def matrix_transpose(x: Any, /) -> Any:
    if (array := array_of(x)).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(array, -1, -2)


@composite(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    array = array_of(a)
    sources = normalize_axis_tuple(source, array.ndim, "source")
    destinations = normalize_axis_tuple(destination, array.ndim, "destination")
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` must have the same number of elements")
    if _is_numpy_scalar(a):
        return a
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return array.transpose([moved[at] if at in moved else next(others) for at in range(array.ndim)])


@composite(np.squeeze, "squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = array_of(a)
    axes = reductions.normalise_axes(axis, array.ndim)
    removed = [at for at in axes if array.shape[at] == 1]
    if axis is not None and len(removed) != len(axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    if _is_numpy_scalar(a):
        return a
    return array.viewed(array.window.without_axes(removed)) if removed else array


@composite(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    array, axes = array_of(a), axis if isinstance(axis, tuple | list) else (axis,)
    return with_axes(array, normalize_axis_tuple(axes, array.ndim + len(axes)))


def at_least(ndim: int, value: Any) -> Any:
    """The array with new axes where NumPy's `atleast_` functions put them."""
    if (array := array_of(value)).ndim >= ndim:
        return array
    if ndim == 3 and array.ndim:
        return with_axes(array, (0, 2) if array.ndim == 1 else (2,))
    return with_axes(array, range(ndim - array.ndim))


def _each_at_least(ndim: int) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        arrays = tuple(at_least(ndim, value) for value in values)
        return arrays[0] if len(arrays) == 1 else arrays

    return function


for _ndim in (1, 2, 3):
    composite(getattr(np, f"atleast_{_ndim}d"))(_each_at_least(_ndim))


@composite(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [array_of(value) for value in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(
        array if array.shape == shape else array.viewed(array.window.broadcast(shape))
        for array in arrays
    )


@composite(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = array_of(m)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if at in axes else 1) for at in range(array.ndim))]


def _flip_along(axis: int) -> Callable[..., Any]:
    def function(m: Any) -> Any:
        if (array := array_of(m)).ndim <= axis:
            raise ValueError(f"Input must be >= {axis + 1}-d.")
        return flip(array, axis)

    return function


composite(np.flipud)(_flip_along(0))
composite(np.fliplr)(_flip_along(1))
