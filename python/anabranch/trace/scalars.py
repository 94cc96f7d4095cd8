"""Arithmetic on scalars that are known before the Plan runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.ops import DTYPE_NAMES
from anabranch.trace.record import current
from anabranch.trace.script import Slot
from anabranch.trace.values import Scalar


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype in DTYPE_NAMES
    return type(value) in (bool, int, float, complex)


def are_early(values: Sequence[object]) -> bool:
    """Whether all are numbers that exist before the Plan runs."""
    return all(type(value) is Scalar or is_number(value) for value in values)


def compute(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function(*args)`, now and again at every call."""
    record = current()
    traced = [argument for argument in args if type(argument) is Scalar]
    try:
        value = function(*(it.value if type(it) is Scalar else it for it in args))
    except Exception:
        # The caller may catch this, and other values might not have raised.
        for argument in traced:
            argument.concrete()
        raise
    if not traced:
        return value
    if (error_state := np.geterr()) != record.error_state:
        # The replay happens outside the function's own `with np.errstate(...)`.
        function = np.errstate(**error_state)(function)
    frame = record.frame
    slots = [it.slot if type(it) is Scalar else frame.constant(it) for it in args]
    name = frame.names[traced[0].slot]
    name = name if name.startswith("a value") else f"a value computed from {name}"
    return _stand_in(value, record.tests.pure_call(function, *slots, name=name), name)


def _stand_in(value: Any, slot: Slot, name: str) -> Any:
    tests = current().tests
    if isinstance(value, bool | np.bool | str | np.dtype):
        # Fixing the outcome of a comparison leaves its operands free.
        tests.expect("equals", slot, value)
        return value
    tests.expect("has_type", slot, type(value))
    if type(value) is tuple:
        return tuple(
            _stand_in(item, tests.item(slot, at, name), name) for at, item in enumerate(value)
        )
    if not is_number(value):
        current().refuse(f"{name} is a {type(value).__name__}")
    return Scalar(slot, value)
