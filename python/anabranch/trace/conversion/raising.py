"""Errors in a branch or loop whose messages hold values that only a run knows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from anabranch.errors import error
from anabranch.trace import fallback, scalars
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.nodes import INT64
from anabranch.trace.control import paths
from anabranch.trace.record import current
from anabranch.trace.registry import implements
from anabranch.trace.values import Mixed, Traced, TracedArray, apply, leaves


def failure(kind: Any, make: Callable[[str], Any], template: str, *values: Any) -> Any:
    """What to raise for `make(template.format(*values))`, where `make` calls `kind`."""
    late = [it for it in leaves(values) if _is_late_scalar(it)]
    rest = (it for it in leaves(values) if not _is_late_scalar(it))
    is_plain = all(it is None or type(it) is str or scalars.are_early([it]) for it in rest)
    if late and is_plain and current().region.depth and _only_keeps_its_message(kind):
        apply(_raise, kind, current().location(), template, *values)
    return make(template.format(*values))


def _only_keeps_its_message(kind: Any) -> bool:
    if type(kind) is not type or not issubclass(kind, Exception):
        return False
    own = (vars(it) for it in kind.__mro__ if it.__module__ != "builtins")
    return not any(callable(member) for members in own for member in members.values())


def _is_late_scalar(value: Any) -> bool:
    return type(value) is Mixed or (type(value) is TracedArray and not value.shape)


def _raise(kind: type, location: str, template: str, *values: Any) -> NoReturn:
    raise error(kind, template.format(*values), location)


@implements(_raise, run_time_ints=True)
def _record(kind: type[Exception], location: str, template: str, *values: Any) -> NoReturn:
    first: Any
    first, *others = (it for it in leaves(values) if isinstance(it, Traced))
    is_word = type(first) is TracedArray and first.dtype in (INT64, np.dtype(float))
    if is_word and not others and any(it is first for it in values):
        _fail_with(kind, template, values, first)
    else:
        fallback.emit(_raise, ((kind, location, template, *values), {}), [], [])
        nodes.require(nodes.copy(np.False_), kind, template)
    raise paths.DeadEnd


def _fail_with(kind: type[Exception], template: str, values: Any, value: TracedArray) -> None:
    """Without a call of Python, which would keep the loop from being one kernel: an index that is
    out of bounds is reported with its 64 bits.
    """
    record, bits = current(), value.window.as_dtype(INT64)
    others = [None if it is value else (it,) for it in values]
    describe = partial(_message, template, others, value.dtype, value.kind.present)
    origin = nodes.origin()._replace(failure=(kind, ""), describe=describe)
    record.add("index", [bits], [], attribute=record.add_symbol(1, record.region), origin=origin)
    # These two are in bounds.
    nodes.require(
        nodes.elementwise("not_equal", [bits, np.int64(0)], nodes.BOOL), kind, describe(0)
    )
    nodes.require(nodes.copy(np.False_), kind, describe(-1))


def _message(template: str, others: list[Any], dtype: Any, present: Any, bits: int) -> str:
    value = present(np.array(bits, INT64).view(dtype))
    return template.format(*(value if it is None else it[0] for it in others))
