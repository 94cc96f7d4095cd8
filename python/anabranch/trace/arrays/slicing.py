"""Where an integer or a slice lands on an axis, when either is known only at run time.

Each function first tries to prove its answer from the forms of loop indices, and otherwise has it
computed. With `proves=False` it always has it computed.
"""

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from anabranch.trace import scalars
from anabranch.trace.arrays import lengths, nodes, numbers
from anabranch.trace.arrays.lengths import compute, is_at_most, positive, value
from anabranch.trace.arrays.operands import view_of
from anabranch.trace.extents import (
    ZERO,
    Extent,
    Length,
    Offset,
    form_of,
    minus,
    most,
    plus,
    shifted,
)
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Traced, TracedArray
from anabranch.trace.views import Integer, Operand, View

_FARTHEST = 2**48
"""A form that reaches further is not used, so that no sum of forms and strides overflows."""


class Span(NamedTuple):
    first: Offset
    length: Length
    step: int


def is_late(number: Any) -> bool:
    """Whether a number is known only once the Plan is running."""
    if type(number) is TracedArray:
        return not number.window.is_foreseen
    return type(number) is Extent


def known_form(number: Any) -> Offset | None:
    """An integer as a function of the symbols, if it is one."""
    if type(number) is Extent:
        return number.form
    form = numbers.known(number).form
    if form is None or any(abs(it) > _FARTHEST for it in (form[0], *dict(form[1]).values())):
        return None
    return None if max(map(abs, current().bounds(form))) > _FARTHEST else plus(ZERO, form)


def integer(number: Any) -> Any:
    """A size or a bound of a slice: a plain int unless it is late."""
    if not is_late(number):
        return operator.index(number)
    if type(number) is TracedArray:
        is_bool = number.kind is Kind.PYTHON_SCALAR and number.dtype.kind == "b"
        if number.ndim or not (number.dtype.kind in "iu" or is_bool):
            raise TypeError(
                f"a {number.python_type().__name__} cannot be interpreted as an integer"
            )
    return number


def int64(number: Any) -> Operand:
    """Larger unsigned values saturate, so that they are clamped like any that are too large."""
    if not isinstance(number, Traced):
        return value(form_of(number))
    if type(number) is TracedArray and nodes.native(number.dtype) == np.uint64:
        unsigned = view_of(number)
        limit = np.uint64(2**63 - 1)
        return nodes.elementwise("minimum", [unsigned, limit], unsigned.dtype).as_dtype(nodes.INT64)
    return view_of(number, nodes.INT64)


def identity(number: Any) -> object:
    """Equal for integers that are known to be equal."""
    if type(number) is not TracedArray:
        return ("slot", number.slot) if isinstance(number, Traced) else number
    window, storage = number.window, number.window.storage
    if number.kind is Kind.ARRAY:
        return "array", nodes.meaning(window)
    # A scalar stays the same even inside loops that start after it.
    if storage.meaning is None:
        return storage.buffer, storage.writes, window[1:]
    return storage.region.loop, storage.meaning, window[1:]


def _wrapped(number: Operand, extent: Length) -> View:
    from_end = compute("add", number, value(form_of(extent)))
    return compute("where", compute("less", number, np.int64(0)), from_end, number)


def span(item: slice, extent: Length, proves: bool = True) -> Span:
    if not (type(extent) is Extent or is_late(item.start) or is_late(item.stop)):
        fixed = range(*item.indices(extent))
        return Span((fixed.start, ()), len(fixed), fixed.step)
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if extent == 0:
        return Span(ZERO, 0, 1)
    ends = [None if it is None else integer(it) for it in (item.start, item.stop)]
    ends = [max(min(it, _FARTHEST), -_FARTHEST) if type(it) is int else it for it in ends]
    lower, upper = ends[::-1] if step < 0 else ends
    size = form_of(extent)
    low = ZERO if lower is None else _edge(lower, extent, step < 0, proves)
    high = size if upper is None else _edge(upper, extent, step < 0, proves)
    width = positive(minus(high, low), minus(size, low), _widest(lower, upper))
    pace = min(abs(step), most(extent))
    count = lengths.length(lengths.divided_up(width, pace))
    if step > 0:
        return Span(low, count, pace)
    return Span(shifted(plus(low, width), -1), count, -pace)


def stepped(item: slice, extent: Length) -> View:
    """The indices that a slice selects, when its step is late and so can be no stride."""
    step, zero = int64(integer(item.step)), np.int64(0)
    lengths.require(compute("not_equal", step, zero), (ValueError, "slice step cannot be zero"))
    ways = [span(slice(item.start, item.stop, way), extent) for way in (1, -1)]
    rises = compute("greater", step, zero)
    first = compute("where", rises, *(value(it.first) for it in ways))
    width = compute("where", rises, *(value(form_of(it.length)) for it in ways))
    pace = compute("absolute", compute("maximum", step, np.int64(-_FARTHEST)))
    count = compute("negative", compute("floor_divide", compute("negative", width), pace))
    counted = current().count(lengths.loaded(count, most(extent)))
    return compute("add", compute("multiply", counted, step), first)


def _widest(lower: Any, upper: Any) -> int | None:
    """A bound on the width of a window such as `i : i + 8`, however it is clamped."""
    forms = [None if it is None else known_form(it) for it in (lower, upper)]
    if forms[0] is None or forms[1] is None:
        return None
    low, high = current().bounds(minus(forms[1], forms[0]))
    return high if low >= 0 else None


def _edge(bound: Any, extent: Length, is_after: bool, proves: bool) -> Offset:
    """The edge before the element that a bound names, or after it, clamped to the axis."""
    size, form = form_of(extent), known_form(bound) if proves else None
    if form is not None:
        low, high = current().bounds(form)
        if low >= 0:
            return minus(size, positive(minus(size, shifted(form, is_after)), size))
        if high < 0:
            return positive(plus(size, shifted(form, is_after)), size)

    def clamp() -> View:
        inside = compute("minimum", _wrapped(int64(bound), extent), value(shifted(size, -is_after)))
        edge = compute("add", inside, np.int64(1)) if is_after else inside
        return compute("maximum", edge, np.int64(0))

    key = "edge", form or identity(bound), size, is_after
    return lengths.bind(key, most(extent), clamp, *[(size, -1)] * bool(size[1]))


def checked(index: int, axis: int, extent: int) -> int:
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent


def position(index: Any, axis: int, extent: Length, proves: bool = True) -> Offset:
    """Unless the integer is sure to fit, it is checked when the Plan gets to it."""
    if type(index) is int and (type(extent) is not Extent or abs(index) > extent.most):
        return checked(index, axis, most(extent)), ()
    size = form_of(extent)
    if proves and type(index) in (int, TracedArray) and (form := known_form(index)) is not None:
        for candidate in (form, plus(form, size)):
            if is_at_most(ZERO, candidate) and is_at_most(shifted(candidate, 1), size):
                return candidate
    if scalars.are_early([index]) and not -most(extent) <= index < most(extent):
        checked(operator.index(index), axis, most(extent))
    if extent == 0:
        raise IndexError(f"an index is out of bounds for axis {axis} with size 0")
    if type(index) is TracedArray and nodes.native(index.dtype) == np.uint64:
        # As an int64 it would count from the end.
        fits = compute("greater_equal", view_of(index, nodes.INT64), np.int64(0))
        lengths.require(fits, (OverflowError, "an index does not fit in an int64"))
    key = "position", identity(index), size
    if type(extent) is Extent:
        below = shifted(size, -1), -1
        return lengths.bind(
            key, extent.most - 1, lambda: within(view_of(index, nodes.INT64), axis, extent), below
        )
    record = current()
    symbol = record.symbols.get(key)
    if symbol is None or not record.symbol_regions[symbol].is_open:
        symbol = record.symbols[key] = record.add_symbol(extent, record.region)
        origin = nodes.origin()._replace(axes=(axis,))
        record.add("index", [view_of(index, nodes.INT64)], [], attribute=symbol, origin=origin)
        _equate(symbol, numbers.known(index), extent)
    return 0, ((symbol, 1),)


def _equate(symbol: int, index: Integer, extent: int) -> None:
    """A checked index that cannot wrap equals its form, so iterations can be told apart by it."""
    if index.form is None or index.low < 0:
        return
    # Larger steps could overflow when they are multiplied by a stride.
    if all(abs(it) <= extent for it in (index.form[0], *dict(index.form[1]).values())):
        for sides in itertools.permutations([index.form, (0, ((symbol, 1),))]):
            current().graph.add_fact(*minus(*sides))


def within(indices: View, axis: int, extent: Length) -> View:
    """The indices counted from the start of the axis. The program fails unless all are on it."""
    wrapped = _wrapped(indices, extent)
    sides = (
        compute("greater_equal", wrapped, np.int64(0)),
        compute("less", wrapped, value(form_of(extent))),
    )
    size = "" if type(extent) is Extent else f" with size {extent}"
    failure = IndexError, f"an index is out of bounds for axis {axis}{size}"
    lengths.require(compute("logical_and", *sides), failure)
    return wrapped
