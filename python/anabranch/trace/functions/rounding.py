"""Rounding, and division with a remainder."""

from typing import Any

import numpy as np

from anabranch.trace import fallback, scalars, values
from anabranch.trace.arrays import creation, numbers
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.functions.common import array_of, cast, composite, finish, known_int, laid_out
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Kind, TracedArray

_MOST_DECIMALS = 22
"""Higher powers of ten are not exact, so they depend on how they are computed."""


@composite(np.round, np.around, "round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    decimals = known_int(decimals)
    if out is None and scalars.are_early([a]):
        return scalars.compute(np.round, [a, decimals])
    array = array_of(a)
    kind = array.dtype.kind
    if abs(decimals) > _MOST_DECIMALS or kind == "b" or not array.dtype.isnative:
        raise NoKernelError
    if kind in "iu" and decimals >= 0:
        return finish(np.copy(array), out)
    if kind == "c":
        result = creation.empty_like(array)
        result.real, result.imag = around(array.real, decimals), around(array.imag, decimals)
        return finish(result, out)
    if decimals == 0:
        return finish(np.rint(array), out)
    scale = float(10 ** abs(decimals))
    rounded = np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale
    return finish(laid_out(cast(rounded, array.dtype), array.window.memory_order("A")), out)


@composite(round)
def builtin_round(number: Any, ndigits: Any = None) -> Any:
    """Python's floats round by another rule when they are given digits."""
    if ndigits is None and isinstance(number, TracedArray) and number.dtype.kind == "f":
        return numbers.whole(np.rint, number)
    if type_of(number) is float and type_of(ndigits) is int:
        return fallback.number(round, (number, ndigits), numbers.FLOAT)
    if ndigits is None and isinstance(number, TracedArray) and number.python_type() is int:
        return number
    if not isinstance(number, TracedArray) or number.kind is not Kind.NUMPY_SCALAR:
        raise NoKernelError
    if number.dtype.kind not in "iuf":
        raise NoKernelError
    return values.apply(int, number) if ndigits is None else around(number, ndigits)


@composite(np.divmod)
def quotient_and_remainder(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@composite(divmod)
def builtin_divmod(x: Any, y: Any, /) -> Any:
    if {type_of(x), type_of(y)} <= {int, float}:
        return x // y, x % y
    if not any(issubclass(type_of(it), np.ndarray | np.generic) for it in (x, y)):
        raise NoKernelError
    return quotient_and_remainder(x, y)
