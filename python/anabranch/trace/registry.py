"""Which NumPy functions, methods and operators become nodes, and by what code."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anabranch.trace.values import Method

Function = TypeVar("Function", bound=Callable[..., Any])


class NoKernelError(Exception):
    """This call is beyond its implementation, and goes to the reference engine instead.

    It must be raised before anything that the user can see has been written.
    """


class Implementation(NamedTuple):
    function: Callable[..., Any]
    run_time_ints: bool


IMPLEMENTATIONS: dict[object, Implementation] = {}
CALLEES: dict[type, Callable[..., Any]] = {}
"""By the type of a callable object, `record(sandbox, callee, *args, **kwargs)`."""
SELF_TRACING: set[Callable[..., Any]] = set()
"""Functions that know about traces, and so are called as they are."""


def records_calls_of(kind: type) -> Callable[[Function], Function]:
    """Register the function that records a call of any object of this type, which never changes."""

    def register(function: Function) -> Function:
        CALLEES[kind] = function
        return function

    return register


def implements(*targets: object, run_time_ints: bool = False) -> Callable[[Function], Function]:
    """Register a function for NumPy callables, and for array methods given by name.

    Ints arrive as plain ints, fixed for the record, unless `run_time_ints` says that the function
    takes a `Scalar` wherever it takes an int. Arguments that it lacks mean no kernel.
    """

    def register(function: Function) -> Function:
        for target in targets:
            key = Method(target) if isinstance(target, str) else target
            assert key not in IMPLEMENTATIONS, key
            IMPLEMENTATIONS[key] = Implementation(function, run_time_ints)
        return function

    return register
