"""Functions of each element that are not ufuncs."""

from typing import Any

import numpy as np

from anabranch.trace.arrays import creation, nodes
from anabranch.trace.functions.common import array_of, composite, finish
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Kind, TracedArray


@composite("conj", "conjugate")
def conjugate(a: Any, /) -> Any:
    if not isinstance(a, TracedArray) or a.kind is Kind.PYTHON_SCALAR:
        raise NoKernelError
    return np.conjugate(a) if a.dtype.kind == "c" else a


@composite(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if any(map(np.ndim, (nan, posinf, neginf))):
        raise NoKernelError
    array: Any = creation.array(x, copy=copy)
    if array.dtype.kind in "fc":
        limits = np.finfo(array.real.dtype)
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            replacements = [
                (np.isnan(part), nan),
                (part == np.inf, limits.max if posinf is None else posinf),
                (part == -np.inf, limits.min if neginf is None else neginf),
            ]
            for mask, value in replacements:
                creation.copyto(part, value, where=mask)
    return array if array.ndim else nodes.scalar(array.window)


@composite(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * array_of(x)
    # So small an angle is its own sine, which makes the ratio exactly one.
    tiny = np.finfo(angle.dtype).eps if angle.dtype.kind == "f" else 1e-20
    angle = np.where(angle, angle, tiny)
    return np.sin(angle) / angle


@composite(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    array = array_of(z)
    radians = np.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / np.pi) if deg else radians


@composite(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = array_of(p), array_of(x)
    if not coefficients.ndim:
        raise NoKernelError
    total = creation.full_like(points, False)
    for coefficient in coefficients:
        total = total * points + coefficient
    return total


def _is_infinity(x: Any, infinity: float, out: Any) -> Any:
    if (array := array_of(x)).dtype.kind == "c":
        raise NoKernelError
    return finish(array == infinity, out)


@composite(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, np.inf, out)


@composite(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, -np.inf, out)
