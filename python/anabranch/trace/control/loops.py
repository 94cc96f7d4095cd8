"""Loops over flat lists of leaves.

The body is first traced on the initial values, in the hope that it hands them back. Each leaf that
it changes gets a cell, and the body is traced again on those, until the cells hold all that it
leaves in them. So arrays that are updated in place are never copied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.arrays.nodes import BOOL, INT64
from anabranch.trace.control import inputs, paths
from anabranch.trace.control.branches import Leaves, branch, switch
from anabranch.trace.control.joins import ABSENT, Form, Join, is_same, signature, variable
from anabranch.trace.extents import minus
from anabranch.trace.frames import call_site
from anabranch.trace.record import MOST_BYTES, current
from anabranch.trace.values import Kind, Mixed, Scalar, TracedArray
from anabranch.trace.views import ANY_INTEGER, Integer, Offset, Operand, Region, View

MOST_TRIPS = MOST_BYTES // 8
"""Months, at the least. A loop with a larger count never gets to its end."""
_LONGEST_ROTATION = 4
SUBJECT = "the state before and after the body"


@dataclass(frozen=True)
class Loop:
    """It runs while `test` holds, or else counts from `start` to `stop`."""

    step: Callable[[Any, Leaves], Leaves]
    """Is given the index, if there is one."""
    names: Sequence[str]
    test: Callable[[Leaves], bool | View] | None = None
    start: Any = 0
    stop: Any = 0
    may_peel: bool = True
    may_rotate: bool = True
    subject: str | None = SUBJECT
    """Names the paths in an error. Without it, paths that disagree are refused."""
    varying: Sequence[int] = ()
    """Leaves that are likely to change."""
    exit: int | None = None
    """The leaf that ends a counted loop early, once it is true."""
    is_entered: bool = False
    """Whether the first test is known to hold."""

    @property
    def trips(self) -> int | None:
        is_known = self.test is None and type(self.start) is type(self.stop) is int
        return max(self.stop - self.start, 0) if is_known else None


class _Lesson(NamedTuple):
    """What tracing a loop has shown."""

    cells: dict[int, list[Form]]
    """The leaves that it changes, each with the types of scalar that it takes."""
    peels: bool = False


class _NoRotation(BaseException):
    pass


def repeat(loop: Loop, initial: Leaves) -> Leaves:
    """The leaves after the last iteration."""
    if loop.trips == 0:
        return initial
    record, join, initial = current(), Join(loop.subject, loop.names), list(initial)
    foresight, (key, lesson) = record.foresight, _recall(loop, initial)
    if lesson.peels:
        return _peel(loop, initial)
    for position, leaf in enumerate(initial):
        # Each comparison of a Scalar would be a test on the whole program.
        if type(leaf) is Scalar or position in lesson.cells or position in loop.varying:
            join.vary(position)
            join.cells[position].forms.update(dict.fromkeys(lesson.cells.get(position, ())))
    join.admit(initial)
    counter = None if loop.exit is None else variable(INT64)
    settles = False
    try:
        while True:
            join.allocate()
            state = join.merged(initial)
            lookups, forgotten = foresight.lookups, len(foresight.forgotten)
            region = Region(record.region, repeats=True)
            type_tests, peels = record.type_tests, record.peels
            symbol = record.add_symbol(_most_trips(loop), region, _room(loop))
            foresight.blame(symbol)
            result = paths.trace(partial(_step, loop, symbol, counter, state), region).result
            has_widened = result is not None and _widen(join, initial, state, result)
            # A sum that starts at `0.0` mostly goes on as a float64 without being asked its type.
            # And to peel around a peeled loop would double the code at each level.
            is_asked = settles and record.type_tests > type_tests and record.peels == peels
            settles = settles or (has_widened and _settles(join, result or []))
            if loop.may_peel and (is_asked or (settles and loop.subject is not None)):
                join.release()
                record.varying[key] = _Lesson({}, peels=loop.subject is None)
                return _peel(loop, initial)
            if has_widened:
                if loop.may_rotate and (turns := _rotation(initial, result or [])):
                    join.release()
                    return _rotate(loop, initial, turns)
                continue
            test = None if loop.test is None else _trace_test(partial(loop.test, state))
            # What was known of an array at the top does not hold if it is written further down.
            written = (it.region.is_open for it in foresight.forgotten[forgotten:])
            if foresight.lookups == lookups or not any(written):
                break
    except BaseException:
        join.release()
        raise
    record.varying[key] = _lesson(loop, join)
    join.note_signs([initial, result or initial])
    with record.operation("fori_loop" if test is None else "while_loop"):
        if result is not None:
            with record.inside(region):
                join.store(result)
        join.store(initial)
        if counter is not None and loop.exit is not None:
            record.move(np.int64(0), counter)
            test = _trace_test(partial(_goes_on, counter, _trips(loop), state[loop.exit]))
        if test is None:
            record.add_for(symbol, _count(loop), region)
        else:
            record.add_while(*test, region)
    has_stopped = loop.exit is not None and initial[loop.exit] is not np.False_
    if result is None or has_stopped or not (loop.trips or loop.is_entered):
        return state
    join.narrow(result)
    return join.narrowed(state, result)


def _recall(loop: Loop, initial: Leaves) -> tuple[object, _Lesson]:
    """An inner loop is traced many times. Learning afresh each time would be exponential."""
    record = current()
    # A graph's loop has no line of source, but its node is named in the origin.
    place = call_site() or (record.origin and (record.origin, record.region.loop.depth))
    types = len(initial) if loop.subject else (loop.may_peel, *map(signature, initial))
    lesson = record.varying.get((place, types)) if place and record.region.loop.depth else None
    return (place, types), lesson or _Lesson({})


def _lesson(loop: Loop, join: Join) -> _Lesson:
    def types(forms: dict[Form, None]) -> list[Form]:
        # Where types that disagree are an error, a guess must not bring one about.
        return [it for it in forms if it.kind is not Kind.ARRAY and loop.subject is None]

    return _Lesson({position: types(cell.forms) for position, cell in join.cells.items()})


def _step(loop: Loop, symbol: int, counter: View | None, state: Leaves) -> Leaves:
    if loop.test is not None:
        return loop.step(None, state)
    record, start, stop = current(), numbers.known(loop.start), numbers.known(loop.stop)
    with record.operation("fori_loop"):
        if counter is not None:
            record.load(symbol, counter)
        index = record.value_of(symbol)
        if counter is not None:
            record.move(nodes.elementwise("add", [index, np.int64(1)], INT64), counter)
        if start[:2] != (0, 0):
            index = nodes.elementwise("add", [index, numbers.int64(loop.start)], INT64)
    fact = Integer(start.low, min(start.high + _most_trips(loop), stop.high) - 1)
    if start.form is not None and max(-start.low, start.high) <= MOST_TRIPS:
        form = start.form[0], (*start.form[1], (symbol, 1))
        # The bounds of a form have to hold for every value of its symbols.
        if (bounds := record.bounds(form))[1] < stop.high:
            fact = Integer(*bounds, form)
    index.storage.integer = fact
    return loop.step(TracedArray(index, Kind.PYTHON_SCALAR), state)


def _goes_on(counter: View, trips: Operand, has_stopped: Any) -> bool | View:
    is_early = nodes.elementwise("less", [counter, trips], BOOL)
    if isinstance(has_stopped := inputs.truth(has_stopped), bool):
        return not has_stopped and is_early
    return nodes.elementwise("greater", [is_early, has_stopped], BOOL)


def _most_trips(loop: Loop) -> int:
    start, stop = numbers.known(loop.start), numbers.known(loop.stop)
    if start.low < ANY_INTEGER.low or stop.high > ANY_INTEGER.high:
        current().refuse("a bound of a loop needs more than 64 bits")
    room = _room(loop)
    most = stop.high - start.low if room is None else current().bounds(room)[1]
    return min(max(most, 1), MOST_TRIPS)


def _room(loop: Loop) -> Offset | None:
    """The trips or more, as a linear function of symbols. It is exact if both bounds have forms."""
    start, stop = numbers.known(loop.start), numbers.known(loop.stop)
    ends = [*start[: 2 if start.form else 1], *stop[0 if stop.form else 1 : 2]]
    if loop.test is not None or max(map(abs, ends)) > MOST_TRIPS // 2:  # type: ignore[arg-type]
        return None
    return minus(stop.form or (stop.high, ()), start.form or (start.low, ()))


def _trips(loop: Loop) -> Operand:
    if loop.trips is not None:
        return np.int64(_most_trips(loop))
    start, stop = (nodes.in_memory(numbers.int64(it)) for it in (loop.start, loop.stop))
    end = nodes.elementwise("maximum", [start, stop], INT64)
    # The difference of any two int64 fits when it is read as unsigned.
    count = nodes.elementwise("subtract", [end, start], INT64).as_dtype(np.dtype(np.uint64))
    count = nodes.elementwise("minimum", [count, np.uint64(_most_trips(loop))], count.dtype)
    return count.as_dtype(INT64)


def _count(loop: Loop) -> Offset:
    is_linear = all(numbers.known(it).form is not None for it in (loop.start, loop.stop))
    if is_linear and (room := _room(loop)) is not None:
        return room
    if not isinstance(trips := _trips(loop), View):
        return int(trips), ()
    record = current()
    symbol = record.add_symbol(_most_trips(loop) + 1, record.region)
    record.load(symbol, trips)
    return 0, ((symbol, 1),)


def _trace_test(test: Callable[[], bool | View]) -> tuple[View, Region]:
    record = current()
    predicate = record.allocate((), BOOL)
    predicate.storage.pins = None
    region, result = paths.trace(test, Region(record.region, repeats=True))
    with record.inside(region), record.operation("while_loop"):
        record.move(result if isinstance(result, View) else np.bool(bool(result)), predicate)
    return predicate, region


def _widen(join: Join, initial: Leaves, state: Leaves, result: Leaves) -> bool:
    is_filled = False
    for position, (before, after) in enumerate(zip(state, result, strict=True)):
        if before is ABSENT and (after is None or type(after) is str):
            # No buffer can hold it, and none has to while it is the only value.
            initial[position], is_filled = after, True
        elif not is_same(before, after):
            join.vary(position)
    return is_filled | join.admit(initial) | join.admit(result)


def _settles(join: Join, result: Leaves) -> bool:
    """Whether a scalar changes its type in the first iteration, as `0.0` does to a float32."""
    return any(
        len(cell.forms) > 1 and type(result[position]) is not Mixed
        for position, cell in join.cells.items()
    )


def _peel(loop: Loop, initial: Leaves) -> Leaves:
    def enter() -> Leaves:
        state = loop.step(loop.start, initial)
        start = loop.start if loop.test is not None else loop.start + 1
        return repeat(replace(loop, start=start, may_peel=False, is_entered=False), state)

    if loop.exit is not None and initial[loop.exit] is not np.False_:
        return repeat(replace(loop, may_peel=False), initial)
    current().peels += 1
    enters = inputs.truth(loop.start < loop.stop) if loop.test is None else loop.test(initial)
    return branch(enters, enter, lambda: initial, Join(loop.subject, loop.names))


def _rotation(initial: Leaves, result: Leaves) -> list[dict[int, TracedArray]]:
    """If the body only passes some arrays round, what their positions hold at each turn."""
    positions = {
        leaf.window: position
        for position, leaf in enumerate(initial)
        if type(leaf) is TracedArray and leaf.kind is Kind.ARRAY
    }
    sources = {
        position: positions[leaf.window]
        for position, leaf in enumerate(result)
        if type(leaf) is TracedArray
        and leaf.window in positions
        and not is_same(leaf, initial[position])
        and is_same(leaf, initial[positions[leaf.window]])
    }
    if not sources or sorted(sources.values()) != list(sources):
        return []
    turns = [{position: initial[position] for position in sources}]
    while len(turns) <= _LONGEST_ROTATION:
        turn = {position: turns[-1][source] for position, source in sources.items()}
        if all(turn[position] is initial[position] for position in turn):
            return turns
        turns.append(turn)
    return []


def _rotate(loop: Loop, initial: Leaves, turns: list[dict[int, TracedArray]]) -> Leaves:
    """Double buffering. The loop carries a flag for each turn but the last, instead of the arrays,
    and the body is traced for each turn.
    """
    count, failure = len(turns) - 1, _NoRotation()
    names = [*loop.names, *["the turn"] * count]

    def at_turn(code: Callable[[int, Leaves], Leaves], leaves: Leaves) -> Leaves:
        flags = [inputs.truth(flag) for flag in leaves[-count:]]
        states = ([it.get(at, leaf) for at, leaf in enumerate(leaves[:-count])] for it in turns)
        arms = [partial(code, turn, state) for turn, state in enumerate(states)]
        return switch(flags, arms, partial(Join, loop.subject, names))

    def packed(turn: int, leaves: Leaves) -> Leaves:
        if not all(is_same(leaves[position], leaf) for position, leaf in turns[turn].items()):
            raise failure
        others = (None if at in turns[0] else leaf for at, leaf in enumerate(leaves))
        return [*others, *(turn == it for it in range(count))]

    def step(index: Any, leaves: Leaves) -> Leaves:
        def advance(turn: int, state: Leaves) -> Leaves:
            return packed((turn + 1) % len(turns), loop.step(index, state))

        return at_turn(advance, leaves)

    def test(leaves: Leaves) -> bool | View:
        def ask(turn: int, state: Leaves) -> Leaves:
            answer = loop.test(state)  # type: ignore[misc]
            return [answer if isinstance(answer, bool) else TracedArray(answer, Kind.PYTHON_SCALAR)]

        return inputs.truth(at_turn(ask, leaves)[0])

    loop = replace(loop, may_rotate=False)
    turning = replace(loop, step=step, names=names, test=loop.test and test, may_peel=False)
    try:
        final = repeat(turning, packed(0, initial))
    except _NoRotation as caught:
        if caught is not failure:
            raise
        return repeat(loop, initial)
    if loop.trips is not None and loop.exit is None:
        final[-count:] = (loop.trips % len(turns) == it for it in range(count))
    return at_turn(lambda _, state: state, final)
