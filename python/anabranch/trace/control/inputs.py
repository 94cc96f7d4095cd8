"""What steers control flow: predicates, and the bounds of a counted loop."""

import operator
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.record import active, current
from anabranch.trace.values import Kind, Mixed, Opaque, Scalar, TracedArray, apply
from anabranch.trace.views import View


def plain_truth(predicate: Any) -> bool:
    if type(predicate) in (list, tuple, dict):
        raise _bad(TypeError, f"a predicate must be a scalar, not a {type(predicate).__name__}")
    if issubclass(type(predicate), np.ndarray):
        _require_one_element(predicate)
    return bool(predicate)


def plain_bound(bound: Any) -> int:
    try:
        return operator.index(bound)
    except TypeError:
        raise _not_an_integer(bound) from None


def truth(predicate: Any) -> bool | View:
    """A predicate's value if Python knows it, and otherwise a 0-d view that will hold it."""
    if type(predicate) is Scalar:
        return bool(operator.ne(predicate, 0))
    if type(predicate) is Opaque:
        predicate.concrete("a condition")
    if type(predicate) is Mixed:
        shared = predicate.shared
        predicate = apply(np.not_equal, predicate, 0) if shared is None else TracedArray(shared)
    if type(predicate) is not TracedArray:
        return plain_truth(predicate)
    _require_one_element(predicate)
    with current().operation("a condition"):
        view = nodes.cast_view(predicate.window.restrided((), ()), nodes.BOOL)
        # The code that it guards may write to an array.
        return nodes.copy(view) if predicate.kind is Kind.ARRAY else view


def bound(value: Any) -> int | TracedArray:
    """A bound as a Python int. One from outside that keeps changing is left to run time."""
    if type(value) not in (Scalar, Mixed, TracedArray):
        return plain_bound(value)
    for option in value.options if type(value) is Mixed else [value]:
        is_array = type(option) is TracedArray
        kind = option.dtype.kind if is_array else np.dtype(type_of(option)).kind
        if (kind not in "iu" and type_of(option) is not bool) or (is_array and option.shape):
            raise _not_an_integer(option)
    if type(value) is Scalar:
        record = current()
        if record.fixes_bounds or not -(2**63) <= value < 2**63:  # type: ignore[operator]
            return plain_bound(value)
        record.has_free_bounds = True
        return TracedArray(apply(np.asarray, value, np.int64).window, Kind.PYTHON_SCALAR)
    return value if type(value) is TracedArray and type_of(value) is int else apply(int, value)


def _require_one_element(array: Any) -> None:
    if type(array) is TracedArray and array.window.varies:
        current().refuse("a condition is an array whose shape varies")
    if array.size != 1:
        message = f"a predicate must be a scalar, not an array of shape {array.shape}"
        raise _bad(ValueError, f"{message}; use any() or all()")


def _not_an_integer(value: Any) -> Exception:
    is_array = type_of(value) is np.ndarray
    name = f"an array of {value.dtype}{list(value.shape)}" if is_array else type_of(value).__name__
    return _bad(TypeError, f"a bound of fori_loop must be an integer, not {name}")


def _bad(kind: type, message: str) -> Exception:
    record = active.get(None)
    return error(kind, message, None if record is None else record.location())
