"""Routes each operation on a stand-in to the code that records it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from anabranch.errors import Error
from anabranch.trace import bfloat16, fallback, functions, scalars, selections  # noqa: F401
from anabranch.trace.arrays import operators, ufuncs
from anabranch.trace.catalogue import takes_extents
from anabranch.trace.operation import is_ufunc_error, operation
from anabranch.trace.record import current
from anabranch.trace.registry import IMPLEMENTATIONS, NoKernelError
from anabranch.trace.values import (
    Attribute,
    Method,
    Opaque,
    Scalar,
    TracedArray,
    leaves,
    map_leaves,
)

_SCALAR_METHODS = {"item", "conjugate", "is_integer", "bit_length", "as_integer_ratio", "astype"}
_USUAL_LEAVES = {TracedArray, int, float, bool, np.float32, np.float64}


def apply(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dialect: Callable[..., Any] | None = None,
) -> Any:
    """A `dialect` routes the user's own operations, but not those that they expand into."""
    record = current()
    if record.origin is not None:
        return route(function, args, kwargs)
    record.count_operation()
    if np.ndarray in map(type, leaves((*args, *kwargs.values()))):
        # It could only be copied in, and writes through a view of the copy would be lost.
        record.refuse(f"{_name(function)} is given an array whose creation was not recorded")
    with operation(_name(function)):
        return (dialect or route)(function, args, kwargs)


def route(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    types = {*map(type, args), *map(type, kwargs.values())}
    if TracedArray not in types and args and not kwargs:  # noqa: SIM102
        if _works_on_scalars(function) and scalars.are_early(args):
            return scalars.compute(function, args)
    if not types <= _USUAL_LEAVES:
        types = {type(leaf) for leaf in leaves((*args, *kwargs.values()))}
    if Opaque in types:
        with suppress(NoKernelError):
            return selections.apply(function, args, kwargs)
        args, kwargs = map_leaves(selections.carried_out, (args, kwargs))
        types = {type(leaf) for leaf in leaves((args, kwargs))}
    try:
        if Opaque in types or (_has_extents(args, kwargs) and not takes_extents(function)):
            raise NoKernelError
        if current().device is not None and bfloat16.declines(function, leaves((args, kwargs))):
            raise NoKernelError
        if function in operators.UFUNCS:
            return operators.apply(function, args)
        if isinstance(function, np.ufunc) and function not in IMPLEMENTATIONS:
            return ufuncs.call(function, *args, **kwargs)
        function_key, receiver = function, []
        if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
            function_key, receiver = getattr(np.ufunc, function.__name__), [ufunc]
        if (found := IMPLEMENTATIONS.get(function_key)) is not None:
            if Scalar in types and not found.run_time_ints:
                args, kwargs = map_leaves(fallback.fix_int, (args, kwargs))
            return found.function(*receiver, *args, **kwargs)
    except NoKernelError:
        pass
    except TypeError as cause:
        # An argument that the implementation lacks. If NumPy lacks it too, NumPy will say so.
        if isinstance(cause, Error) or is_ufunc_error(cause):
            raise
    record = current()
    calls, result = len(record.calls), fallback.call(function, args, kwargs)
    record.guesses.repeatable_calls += len(record.calls) - calls
    return result


def _has_extents(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return current().has_extents and any(
        type(leaf) is TracedArray and leaf.window.varies for leaf in leaves((args, kwargs))
    )


def _works_on_scalars(function: object) -> bool:
    if isinstance(function, Method):
        return function.name in _SCALAR_METHODS
    return (
        function in operators.UFUNCS
        or isinstance(function, np.ufunc | type | Attribute)
        or getattr(function, "__module__", None) in ("math", "cmath", "builtins")
    )


def _name(function: Any) -> str:
    if isinstance(function, Method | Attribute):
        return function.name
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
