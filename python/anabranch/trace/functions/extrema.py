"""The largest and smallest elements, and where they are."""

import math
from typing import Any

import numpy as np

from anabranch.trace.arrays import creation, lengths, reductions
from anabranch.trace.extents import varies, widest
from anabranch.trace.functions.common import (
    array_of,
    common_dtype,
    composite,
    finish,
    known_int,
    laid_out,
)
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import TracedArray


def _position_of(name: str) -> None:
    @composite(getattr(np, f"arg{name}"), f"arg{name}")
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        array = array_of(a)
        axes = reductions.normalise_axes(None if axis is None else known_int(axis), array.ndim)
        shape = [extent if at in axes else 1 for at, extent in enumerate(array.shape)]
        if array.dtype.kind == "c":
            raise NoKernelError
        failure = ValueError, f"attempt to get arg{name} of an empty sequence"
        for extent in shape:
            lengths.require_elements(extent, failure)
        count = math.prod(widest(shape))
        start = reductions.identity(
            np.maximum if name == "max" else np.minimum, common_dtype(array)
        )
        options: dict[str, Any] = {"initial": start} if varies(shape) else {}
        wins = array == getattr(array, name)(axes, keepdims=True, **options)
        if array.dtype.kind not in "biu":
            # With a NaN about, the extreme is NaN and equals nothing, so the first NaN wins.
            wins = wins | np.isnan(array)
        # Narrow positions fill twice the lanes, and more CPUs have a vector minimum for them.
        dtype = np.int32 if count < 2**30 else np.intp
        if varies(shape):
            numbers = array_of(TracedArray(lengths.row_major_positions(tuple(shape))), dtype)
            options = {"initial": count}
        else:
            numbers = creation.arange(count, dtype=dtype).reshape(shape)
        positions = np.where(wins, numbers, count).min(axes, keepdims=keepdims, **options)
        return finish(laid_out(positions.astype(np.intp)), out)


_position_of("max")
_position_of("min")


@composite(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    array = array_of(a)
    highest, lowest = array.max(axis, keepdims=keepdims), array.min(axis, keepdims=keepdims)
    return finish(np.subtract(highest, lowest), out)


@composite(np.nanmax)
def nanmax(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reductions.reduce(np.fmax, a, axis, None, *args, **kwargs)


@composite(np.nanmin)
def nanmin(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reductions.reduce(np.fmin, a, axis, None, *args, **kwargs)
