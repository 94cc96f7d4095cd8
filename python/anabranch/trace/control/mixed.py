"""Operations on a scalar whose type depends on a path: a branch, with one arm for each type."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch.trace.arrays import nodes, operators
from anabranch.trace.arrays.operands import operand, result_type, type_of
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Mixed, Opaque, TracedArray, leaves, map_leaves
from anabranch.trace.views import Operand, View

Apply = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
Choose = Callable[[View, Callable[[], Any], Callable[[], Any]], Any]

_PROMOTING = {*operators.UFUNCS.values(), np.maximum, np.minimum, np.sqrt} - {np.matmul}


class Router:
    """Takes the place of `Record.apply` once there is such a scalar."""

    def __init__(self, apply: Apply, choose: Choose) -> None:
        self._apply, self._choose = apply, choose

    def __call__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        mixed = next((it for it in leaves((args, kwargs)) if type(it) is Mixed), None)
        if mixed is None:
            return self._apply(function, args, kwargs)
        if not kwargs and (stand_in := _equivalent(function, args, mixed)) is not None:
            return self._given(function, (args, kwargs), mixed, stand_in)
        *arms, rest = (
            partial(self._given, function, (args, kwargs), mixed, it) for it in mixed.options
        )
        for position, arm in enumerate(arms):
            rest = partial(self._choose, _holds(mixed, position), arm, rest)
        return rest()

    def _given(self, function: Any, arguments: Any, mixed: Mixed, option: TracedArray) -> Any:
        return self(function, *map_leaves(lambda it: option if it is mixed else it, arguments))


def _holds(mixed: Mixed, position: int) -> View:
    current().type_tests += 1
    with current().operation("a scalar's type"):
        return nodes.elementwise("equal", [mixed.tag, np.int8(mixed.codes[position])], nodes.BOOL)


def _equivalent(function: Any, args: tuple[Any, ...], mixed: Mixed) -> TracedArray | None:
    """One scalar that does for all the options in this call, if NumPy would make them one type."""
    if any(option.kind is Kind.ARRAY for option in mixed.options):
        return None
    if function in (operator.getitem, operator.setitem) and mixed.shared is not None:
        return None if args[0] is mixed or mixed.shared.dtype.kind == "b" else mixed.options[0]
    others = [it for it in args if it is not mixed]
    if operators.UFUNCS.get(function, function) not in _PROMOTING or any(
        type(it) in (Mixed, Opaque)
        or not issubclass(type_of(it), np.ndarray | np.generic | int | float)
        for it in others
    ):
        return None
    by_numpy = type(function) is np.ufunc or any(
        issubclass(type_of(it), np.ndarray | np.generic) for it in others
    )
    dtype, *rest = {result_type(option, *others) for option in mixed.options}
    is_safe = dtype.kind == "f" or all(option.dtype == dtype for option in mixed.options)
    if rest or not by_numpy or not is_safe:
        return None
    with current().operation("a scalar's type"):
        value: Operand = operand(mixed.options[-1], dtype)
        if mixed.shared is None:
            for position, option in enumerate(mixed.options[:-1]):
                choices = [_holds(mixed, position), operand(option, dtype), value]
                value = nodes.elementwise("where", choices, dtype)
        return TracedArray(nodes.in_memory(value), Kind.NUMPY_SCALAR)
