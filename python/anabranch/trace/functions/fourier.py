"""Fourier transforms, as NumPy's own along one axis at a time, each writing into the arena.

Left to itself NumPy allocates an array per axis, and touching its fresh pages can take longer than
the transform. The axes go in NumPy's order, so the results are the same to the last bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anabranch.trace.arrays import creation
from anabranch.trace.functions.common import array_of, composite, known, known_int
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import apply

Transform = Callable[..., Any]


def _signal(a: Any, transform: Transform, out: Any) -> Any:
    array = array_of(a)
    kinds = "fd" if transform is np.fft.rfft else "fdFD"
    is_usual = array.dtype.char in kinds and array.dtype.isnative and array.size
    if not is_usual or out is not None or array.window.is_foreseen or current().device is not None:
        raise NoKernelError
    return array


def _along(transform: Transform, array: Any, n: Any, axis: Any, norm: Any) -> Any:
    axis, shape = normalize_axis_index(known_int(axis), array.ndim), list(array.shape)
    is_to_real = transform is np.fft.irfft
    usual = 2 * (shape[axis] - 1) if is_to_real else shape[axis]
    if (points := usual if n is None else known_int(n)) < 1:
        raise NoKernelError
    shape[axis] = points // 2 + 1 if transform is np.fft.rfft else points
    dtype = np.finfo(array.dtype).dtype if is_to_real else np.result_type(array.dtype, 1j)
    result = creation.empty_like(array, dtype, shape=shape)
    return apply(transform, array, points, axis, norm, out=result)


def _register(transform: Transform, of_other_axes: Transform) -> None:
    @composite(transform)
    def line(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return _along(transform, _signal(a, transform, out), n, axis, norm)

    @composite(getattr(np.fft, f"{transform.__name__}n"))
    def volume(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
        array = _signal(a, transform, out)
        axes = list(range(array.ndim) if axes is None and s is None else known(axes))
        lengths = [None] * len(axes) if s is None else [known_int(it) for it in s]
        if len(lengths) != len(axes) or not 0 < len(axes) == len({it % array.ndim for it in axes}):
            raise NoKernelError
        *others, last = zip(lengths, axes, strict=True)
        if transform is np.fft.irfft:
            steps = [*((of_other_axes, *it) for it in others), (transform, *last)]
        else:
            steps = [(transform, *last), *((of_other_axes, *it) for it in others[::-1])]
        for function, length, axis in steps:
            array = _along(function, array, length, axis, norm)
        return array

    @composite(getattr(np.fft, f"{transform.__name__}2"))
    def plane(a: Any, s: Any = None, axes: Any = (-2, -1), *args: Any, **kwargs: Any) -> Any:
        return volume(a, s, axes, *args, **kwargs)


_register(np.fft.fft, np.fft.fft)
_register(np.fft.rfft, np.fft.fft)
_register(np.fft.ifft, np.fft.ifft)
_register(np.fft.irfft, np.fft.ifft)
