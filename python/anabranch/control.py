"""Branches, loops, scopes and stream labels. Outside `jit` they are plain Python."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, SupportsIndex, TypeVar

from anabranch.errors import error
from anabranch.scoping import open_scopes
from anabranch.trace import control
from anabranch.trace.record import active
from anabranch.trace.registry import SELF_TRACING

T = TypeVar("T")


def cond(pred: Any, if_true: Callable[..., T], if_false: Callable[..., T], *operands: Any) -> T:
    """`if_true(*operands) if pred else if_false(*operands)`.

    Under `jit` the plan decides, and both branches must return the same structure, with arrays of
    the same dtypes and shapes.
    """
    _require_functions("cond", if_true=if_true, if_false=if_false)
    if active.get(None) is not None:
        return control.cond(pred, if_true, if_false, operands)  # type: ignore[no-any-return]
    return (if_true if control.plain_truth(pred) else if_false)(*operands)


def while_loop(keep_going: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`while keep_going(state): state = body(state)`, and then the state.

    Under `jit` the loop stays in the plan, and the body must keep the state's structure and the
    dtypes and shapes of its arrays.
    """
    _require_functions("while_loop", keep_going=keep_going, body=body)
    if active.get(None) is not None:
        return control.while_loop(keep_going, body, state)  # type: ignore[no-any-return]
    while control.plain_truth(keep_going(state)):
        state = body(state)
    return state


def fori_loop(
    start: SupportsIndex, stop: SupportsIndex, body: Callable[[int, T], T], state: T
) -> T:
    """`for i in range(start, stop): state = body(i, state)`, and then the state.

    Under `jit` it is like `while_loop`, and the bounds may come from arrays.
    """
    _require_functions("fori_loop", body=body)
    if active.get(None) is not None:
        return control.fori_loop(start, stop, body, state)  # type: ignore[no-any-return]
    for index in range(control.plain_bound(start), control.plain_bound(stop)):
        state = body(index, state)
    return state


def stream(label: str) -> AbstractContextManager[None]:
    """Under `jit`, ask for the operations inside the `with` to share a stream of their own."""
    if type(label) is not str:
        raise error(TypeError, f"a stream's label must be a str, not {type(label).__name__}")
    return _Labelling(label)


def scope(name: str) -> AbstractContextManager[None]:
    """Group the operations, or the nodes of a graph, that are made inside the `with`. Scopes nest.

    Reports and profiles show the groups, and scope passes look for patterns in a graph's.
    """
    if type(name) is not str:
        raise error(TypeError, f"a scope's name must be a str, not {type(name).__name__}")
    return _Scoping(name)


class _Scoping:
    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        if (record := active.get(None)) is not None:
            record.outer_scopes.append(record.scope)
            record.scope = f"{record.scope}/{self._name}".strip("/")
        else:
            open_scopes.set((*open_scopes.get(), self._name))

    def __exit__(self, *_: object) -> None:
        if (record := active.get(None)) is not None:
            record.scope = record.outer_scopes.pop()
        else:
            open_scopes.set(open_scopes.get()[:-1])


class _Labelling:
    """It has no state of its own, so it can be entered again and again."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __enter__(self) -> None:
        if (record := active.get(None)) is not None:
            record.outer_streams.append(record.stream)
            record.stream = self._label

    def __exit__(self, *_: object) -> None:
        if (record := active.get(None)) is not None:
            record.stream = record.outer_streams.pop()


def _require_functions(name: str, **functions: object) -> None:
    for parameter, function in functions.items():
        if not callable(function):
            kind = control.type_of(function).__name__
            raise error(TypeError, f"the {parameter} of {name} must be a function, not {kind}")


for _function in (cond, while_loop, fori_loop, scope, stream):
    SELF_TRACING.add(_function)
    _function.__module__ = "anabranch"
