"""Which Python numbers are sure not to be negative. Only for those is `t**0.5` sure to be real."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.trace.arrays.operands import type_of
from anabranch.trace.values import Kind, TracedArray

_KEEPING = (np.add, np.multiply, np.divide, np.floor_divide, np.positive)


def is_never_negative(number: Any) -> bool:
    """It may be a NaN."""
    if type(number) is not TracedArray:
        return type(number) in (bool, int, float) and not number < 0
    storage = number.window.storage
    is_natural = storage.integer is not None and storage.integer.low >= 0
    return number.kind is Kind.PYTHON_SCALAR and (is_natural or storage.is_never_negative)


def follows(ufunc: np.ufunc, args: Sequence[Any]) -> bool:
    """Whether the real result of an operator on these numbers is never negative."""
    first, last = args[0], args[-1]
    if ufunc is np.absolute or (ufunc is np.multiply and first is last):
        return True
    if ufunc is np.power:
        return is_never_negative(first) or (type(last) in (int, float) and last % 2 == 0)
    return ufunc in _KEEPING and all(map(is_never_negative, args))


def inherit(stand_ins: Sequence[Any], sources: Sequence[Any]) -> None:
    """For the types of a variable that is only ever given these values, or left as it is."""
    reals = [it for it in stand_ins if type(it) is TracedArray and it.python_type() in (int, float)]
    given = (it for it in sources if not any(it is own for own in stand_ins))
    if reals and all(is_never_negative(it) or issubclass(type_of(it), np.generic) for it in given):
        for it in reals:
            it.window.storage.is_never_negative = True
