"""Records a loop as a region, or else runs it in Python, which unrolls it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anabranch._native.limits import MOST_OPEN_ENDED_OPERATIONS
from anabranch.trace import scalars
from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.control import loops, paths
from anabranch.trace.control.branches import Leaves
from anabranch.trace.control.calls import begin
from anabranch.trace.control.joins import ABSENT, signature
from anabranch.trace.conversion import sequences
from anabranch.trace.conversion.choices import Body, Fields, choose, decide, nothing, site_of
from anabranch.trace.conversion.sequences import Counted, UncountableError
from anabranch.trace.conversion.state import (
    Packing,
    State,
    carrying,
    label,
    structure_of,
    unchecked,
)
from anabranch.trace.frames import call_site
from anabranch.trace.record import current
from anabranch.trace.refusals import OverBudget, Rebound
from anabranch.trace.sites import Site
from anabranch.trace.values import Kind, Mixed, TracedArray
from anabranch.trace.views import Region, View

_SAMPLED_OPERATIONS = 2000
"""After so many, or as many nodes, an unrolled loop is judged by its rate."""


def run_for(fields: Fields, items: Any, body: Callable[[Any], None]) -> None:
    site = site_of(fields)
    go_through(site, items, State.of(site, body), body)


def go_through(site: Site, items: Any, state: State, body: Callable[[Any], None]) -> None:
    sites = current().sites
    if (mark := sites.mark(site)) is not None:
        sites.note(site, mark)
        with sites.insisting(site):
            length = sequences.known_length(items)
        return _unroll(site, items, length, state, body)
    begin()
    try:
        counted = sequences.counted(items)
    except UncountableError as obstacle:
        sites.note(site, str(obstacle))
        return _unroll(site, items, sequences.known_length(items), state, body)
    if type(counted.start) is type(counted.stop) is int and sites.is_tiny(site, counted.length):
        sites.note(site, f"it has at most {sites.most_tiny_trips} iterations")
        _require_room(counted.length)
        with sites.copying(site, counted.length):
            plain = [*range(counted.start, counted.stop)]
            return _unroll(site, plain, None, state, lambda at: body(counted.item(at)))
    if not sites.is_peeled(site):
        return _roll_for(site, counted, state, body)

    def enter() -> None:
        body(counted.item(counted.start))
        _roll_for(site, counted._replace(start=counted.start + 1), state, body)

    return choose(site, decide(counted.start < counted.stop), state, enter, nothing)


def run_while(fields: Fields, test: Body, body: Body) -> None:
    site, sites = site_of(fields), current().sites
    state = State.of(site, body, test)
    if (mark := sites.mark(site)) is not None:
        sites.note(site, mark)
        for _ in budgeted(site, iter(int, 1), None, may_stop=True):
            with sites.insisting(site):
                if _has_stopped(site, state) or not test():
                    return
            body()
    begin()
    if not sites.is_peeled(site):
        return _roll_while(site, test, state, body)

    def enter() -> None:
        body()
        _roll_while(site, test, state, body)

    return choose(site, decide(test()), state, enter, nothing)


def comprehended(fields: Fields, items: Any) -> Iterator[Any]:
    site = site_of(fields)
    current().sites.note(site, "it is a comprehension")
    return budgeted(site, iter(items), sequences.known_length(items))


def _require_room(trips: int | None) -> None:
    if not current().sites.may_go_on(trips):
        current().refuse("a tiny loop has to stay rolled after all")


def _has_stopped(site: Site, state: State) -> Any:
    return site.stop is not None and state.get()[state.names.index(site.stop)]


def _unroll(
    site: Site,
    items: Any,
    length: int | None,
    state: State,
    body: Callable[[Any], None],
) -> None:
    has_stopped: bool | View = False
    for item in budgeted(site, iter(sequences.plain(items)), length, may_stop=bool(site.stop)):
        if has_stopped is False:
            body(item)
        else:
            choose(site._replace(kind="if"), has_stopped, state, nothing, partial(body, item))
        if (has_stopped := decide(_has_stopped(site, state))) is True:
            return
        if has_stopped is not False and not sequences.is_inert(items):
            has_stopped = bool(TracedArray(has_stopped))
            if has_stopped:
                return


def budgeted(
    site: Site, items: Iterator[Any], length: int | None, may_stop: bool = False
) -> Iterator[Any]:
    """Gives up as soon as it is plain that the loop will pass the budget. With `may_stop` that is
    never plain, so unless all its items fit, it gets only a part of the budget.
    """
    record = current()
    first, first_node = record.operations, record.node_count
    record.sites.unrolling.append(site)
    for done, item in enumerate(items):
        spent, made = record.operations - first, record.node_count - first_node
        if done > 1 and max(spent, made) > _SAMPLED_OPERATIONS:
            scale = math.inf if length is None else length / done
            operations, nodes = first + spent * scale, first_node + made * scale
            if not may_stop and length is not None:
                record.require_budget(int(operations), int(nodes))
            elif may_stop and operations > record.most_operations:
                _require_an_end(spent)
        record.count_operation()
        yield item
    record.sites.unrolling.remove(site)


def _require_an_end(spent: int) -> None:
    if spent > MOST_OPEN_ENDED_OPERATIONS:
        reason = (
            f"an unrolled loop has no end in sight after {MOST_OPEN_ENDED_OPERATIONS:,} operations"
        )
        current().refuse(reason, OverBudget)


def _roll_for(site: Site, items: Counted, state: State, body: Callable[[Any], None]) -> None:
    loop = loops.Loop(lambda _, it: it, [], start=items.start, stop=items.stop)
    if loop.trips != 0:
        carrying(site, state, partial(_roll, site, loop, lambda at: body(items.item(at)), None))


def _roll_while(site: Site, test: Body, state: State, body: Body) -> None:
    record = current()

    def ask() -> bool | View:
        with record.without_effects(test):
            return decide(test())

    def goes_on() -> bool | View:
        """The test must not run after a `break`."""
        if isinstance(has_stopped := decide(_has_stopped(site, state)), bool):
            return not has_stopped and ask()
        with record.operation("while"):
            result = nodes.elementwise("logical_not", [has_stopped], nodes.BOOL)
            predicate = nodes.copy(result)
        region, answer = paths.trace(ask, Region(record.region))
        with record.inside(region), record.operation("while"):
            record.move(answer if isinstance(answer, View) else np.bool(bool(answer)), result)
        with record.inside(skipped := Region(record.region)):
            pass
        record.add_if(predicate, region, skipped)
        return result

    with record.sites.recording(site, record.region):
        # A trial, whose nodes are dropped.
        is_entered = paths.trace(goes_on, Region(record.region)).result
    if is_entered is False:
        goes_on()
        record.sites.note(site, "its condition is false from the start")
    else:
        loop = loops.Loop(lambda _, it: it, [], is_entered=is_entered is True)
        carrying(site, state, partial(_roll, site, loop, lambda _: body(), goes_on))


def _roll(
    site: Site,
    loop: loops.Loop,
    run: Callable[[Any], None],
    goes_on: Callable[[], bool | View] | None,
    state: State,
) -> None:
    record, before = current(), state.get()
    if (loop.trips or loop.is_entered) and decide(_has_stopped(site, state)) is False:
        # Not to read these keeps the iterations of an outer loop independent.
        for position in map(state.names.index, site.overwritten):
            if type(old := unchecked(before[position])) is Mixed or _is_number(old):
                before[position] = ABSENT
    _require_room(None)
    record.sites.note(site, None)
    noted = len(record.sites.outcomes)
    learnt = record.sites.structures.setdefault((site, call_site()), {})
    variables = list(zip(state.names, before, strict=True))
    packing = Packing(state.names, [structure_of([it], learnt.get(name)) for name, it in variables])
    initial = packing.pack(before)

    def step(index: Any, leaves: Leaves) -> Leaves:
        # An earlier trace of the body may have seen other bounds, and has been dropped.
        while len(record.sites.outcomes) > noted:
            record.sites.outcomes.popitem()
        values = packing.unpack(leaves)
        if site.stop is not None:
            values[state.names.index(site.stop)] = np.False_
        after = state.after(values, partial(run, index))
        if any(map(_differ_in_kind, before, after)):
            record.sites.unsettled.add(site)
        for (name, old), new in zip(variables, after, strict=True):
            if unchecked(old) is ABSENT and name not in learnt and structure_of([new]) is not None:
                learnt[name] = structure_of([new])
                raise Rebound([])
            if _outgrows_a_word(old, new, loop.trips):
                record.refuse(f"the Python int {label(name)} may need more than 64 bits")
        return packing.pack(after)

    def test(leaves: Leaves) -> bool | View:
        assert goes_on is not None
        state.set(packing.unpack(leaves))
        return goes_on()

    varying = [
        at
        for name, at in packing.starts.items()
        if _is_sure_to_vary(before[state.names.index(name)], name in (*site.stepped, site.stop))
    ]
    loop = replace(
        loop,
        step=step,
        names=packing.names,
        test=goes_on and test,
        subject=None,
        varying=varying,
        exit=None if goes_on or site.stop is None else packing.starts[site.stop],
    )
    with record.sites.recording(site, record.region):
        leaves = loops.repeat(loop, initial)
    state.finish(packing.unpack(leaves))


def _is_number(value: Any) -> bool:
    return type(value) is TracedArray and value.kind is not Kind.ARRAY


def _differ_in_kind(old: Any, new: Any) -> bool:
    old, new = unchecked(old), unchecked(new)
    return old is not ABSENT and signature(old) != signature(new)


def _outgrows_a_word(old: Any, new: Any, trips: int | None) -> bool:
    """As the factorial in a series does. Python can keep it exact if the loop is unrolled."""
    if type(old) is not int or type(new) is not TracedArray or new.python_type() is not int:
        return False
    if trips is None or trips > numbers.MOST_LONG_TRIPS:
        return False
    is_constant = None not in current().foresight.causes(new.window)
    return is_constant and max(abs(old), 1) * new.window.storage.growth**trips >= 2**63


def _is_sure_to_vary(value: Any, is_stepped: bool) -> bool:
    """Guessing right saves a trace of the body. An int that stays the same may be a size."""
    if type(value) is TracedArray:
        return value.kind is not Kind.ARRAY and (is_stepped or value.dtype.kind in "fc")
    return type(value) is Mixed or (is_stepped and scalars.is_number(value))
