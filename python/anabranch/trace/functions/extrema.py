"""The largest and smallest elements, and where they are."""

import math
from typing import Any

import numpy as np

from anabranch.trace.arrays import creation, reductions
from anabranch.trace.functions.common import array_of, composite, finish, known_int, laid_out
from anabranch.trace.registry import NoKernelError


def _position_of(name: str) -> None:
    @composite(getattr(np, f"arg{name}"), f"arg{name}")
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        array = array_of(a)
        axes = reductions.normalise_axes(None if axis is None else known_int(axis), array.ndim)
        shape = [extent if at in axes else 1 for at, extent in enumerate(array.shape)]
        if array.dtype.kind == "c":
            raise NoKernelError
        if (count := math.prod(shape)) == 0:
            raise ValueError(f"attempt to get arg{name} of an empty sequence")
        wins = array == getattr(array, name)(axes, keepdims=True)
        if array.dtype.kind == "f":
            # With a NaN about, the extreme is NaN and equals nothing, so the first NaN wins.
            wins = wins | np.isnan(array)
        # Narrow positions fill twice the lanes, and more CPUs have a vector minimum for them.
        numbers = creation.arange(count, dtype=np.int32 if count < 2**30 else np.intp)
        positions = np.where(wins, numbers.reshape(shape), count).min(axes, keepdims=keepdims)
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
