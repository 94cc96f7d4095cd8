"""NumPy's functions that call back into the user's code, written on stand-ins."""

from functools import partial
from typing import Any

import numpy as np

from anabranch.trace.arrays.operands import type_of
from anabranch.trace.control.calls import cond
from anabranch.trace.record import current
from anabranch.trace.values import Opaque, Traced, apply


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    if current().speaks_cupy:
        current().refuse("it calls piecewise on a GPU")
    x, functions = apply(np.asanyarray, x), list(funclist)
    if isinstance(x, Opaque):
        current().refuse("it calls piecewise on an array whose shape depends on data")
    is_scalar = not issubclass(type_of(condlist), np.ndarray | list | tuple)
    if is_scalar or (x.ndim and not issubclass(type_of(condlist[0]), np.ndarray | list)):
        condlist = [condlist]
    masks = [*apply(np.asarray, condlist, bool)]
    if not x.ndim or any(it.ndim != x.ndim for it in masks):
        current().refuse("it calls piecewise on a scalar, or with conditions of fewer axes")
    if len(functions) == len(masks) + 1:
        masks.append(~apply(np.any, masks, axis=0))
    elif len(functions) != len(masks):
        count = len(masks)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    result = apply(np.zeros_like, x)

    def fill(mask: Any, function: Any) -> None:
        result[mask] = function(x[mask], *args, **kw)

    for mask, function in zip(masks, functions, strict=True):
        if isinstance(function, Traced) or not callable(function):
            result[mask] = function
        else:
            # NumPy does not call a function that has no elements, on which it might fail.
            cond(x[mask].size > 0, partial(fill, mask, function), lambda: None, ())
    return result
