"""Runs the arm of a branch that Python knows to be taken, or else records both."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from anabranch.trace import fallback
from anabranch.trace.arrays import nodes
from anabranch.trace.control import branches, inputs, paths
from anabranch.trace.control.calls import begin
from anabranch.trace.control.joins import Join
from anabranch.trace.conversion.state import Packing, State, carrying, structure_of
from anabranch.trace.operation import operation
from anabranch.trace.record import current
from anabranch.trace.sites import Site
from anabranch.trace.values import Kind, Mixed, Opaque, Scalar, TracedArray
from anabranch.trace.views import Region, View

Fields = tuple[Any, ...]
Body = Callable[[], Any]


def site_of(fields: Fields) -> Site:
    """For the functions that rewritten code calls."""
    return Site(sys._getframe(2).f_code.co_filename, *fields)


def decide(value: Any) -> bool | View:
    """`bool(value)` if it is known by now, and otherwise a view that will hold it."""
    if type(value) is TracedArray and all(it == 1 for it in value.shape):
        is_constant = value.window.storage.pins == frozenset() and value.window.is_fixed
        return bool(value) if is_constant else inputs.truth(value)
    if type(value) is TracedArray and not value.window.varies:
        with operation("a condition"):
            return bool(np.empty(min(value.size, 2)))  # NumPy raises.
    if type(value) is Opaque:
        return inputs.truth(fallback.number(bool, (value,), nodes.BOOL))
    return inputs.truth(value) if type(value) in (Scalar, Mixed) else bool(value)


def truth(value: Any) -> Any:
    """The same as a NumPy bool, so that all paths give one type."""
    holds = decide(value)
    return np.bool(holds) if isinstance(holds, bool) else TracedArray(holds, Kind.NUMPY_SCALAR)


def boolean(value: Any = False, /) -> Any:
    """Python's `bool`."""
    if isinstance(holds := decide(value), bool):
        return holds
    current().has_bools = True
    return TracedArray(holds, Kind.PYTHON_SCALAR)


def negation(value: Any) -> Any:
    if isinstance(holds := decide(value), bool):
        return not holds
    with current().operation("not"):
        return boolean(TracedArray(nodes.elementwise("logical_not", [holds], nodes.BOOL)))


def is_among(value: Any, items: tuple[Any, ...] | list[Any]) -> Any:
    is_traced = type(value) is Mixed or (type(value) is TracedArray and not value.shape)
    if not is_traced or not all(type(it) in (int, float) for it in items):
        return value in items
    found = np.False_
    for item in items:
        found = operator.or_(truth(value == item), found)
    return boolean(found)


def is_exactly(value: Any, wanted: bool) -> Any:
    """`value is True`, or `value is False`."""
    if type(value) is Mixed:
        value.python_type()  # It refuses.
    if type(value) is TracedArray and value.python_type() is bool:
        return value if wanted else negation(value)
    return value is wanted


def choose(site: Site, holds: bool | View, state: State, if_true: Body, if_false: Body) -> None:
    """`state` holds what the arms assign."""
    if not isinstance(holds, bool) and current().sites.mark(site) is not None:
        with current().sites.insisting(site):
            holds = bool(TracedArray(holds))
    if isinstance(holds, bool):
        (if_true if holds else if_false)()
        return
    begin()
    carrying(site, state, partial(_record, site, holds, if_true, if_false))


def _record(site: Site, holds: View, if_true: Body, if_false: Body, state: State) -> None:
    record, before = current(), state.get()
    with record.sites.recording(site, record.region):
        arms = [
            paths.trace(partial(state.after, before, it), Region(record.region))
            for it in (if_true, if_false)
        ]
        results = [it.result for it in arms if it.result is not None]
        changed = [at for at, old in enumerate(before) if any(it[at] is not old for it in results)]
        names = [state.names[at] for at in changed]
        packing = Packing(names, [structure_of(it[at] for it in results) for at in changed])
        packed = [
            paths.Path(region, None if it is None else packing.pack([it[at] for at in changed]))
            for region, it in arms
        ]
        leaves = branches.merge(holds, packed, Join(None, packing.names), "if")
    values = dict(zip(changed, packing.unpack(leaves), strict=True))
    state.finish([values.get(at, old) for at, old in enumerate(before)])


def nothing() -> None:
    pass


def run_if(fields: Fields, test: Any, if_true: Body | None, if_false: Body) -> None:
    if isinstance(holds := decide(test), bool):
        ((if_true or nothing) if holds else if_false)()
    else:
        site = site_of(fields)
        choose(site, holds, State.of(site, if_false), if_true or nothing, if_false)


def select(site: Site, holds: bool | View, if_true: Body, if_false: Body) -> Any:
    """The value of the arm that is taken."""
    if isinstance(holds, bool):
        return (if_true if holds else if_false)()
    cell = CellType()

    def keep(arm: Body) -> None:
        cell.cell_contents = arm()

    state = State(["the value of a condition"], [cell])
    choose(site, holds, state, partial(keep, if_true), partial(keep, if_false))
    return cell.cell_contents


def pick(fields: Fields, test: Any, if_true: Body, if_false: Body) -> Any:
    return select(site_of(fields), decide(test), if_true, if_false)


def both(fields: Fields, first: Any, second: Body) -> Any:
    return select(site_of(fields), decide(first), second, lambda: first)


def either(fields: Fields, first: Any, second: Body) -> Any:
    return select(site_of(fields), decide(first), lambda: first, second)
