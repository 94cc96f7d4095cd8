"""Works out extents at run time, and reconciles those that are not known to be equal.

What is affine in the symbols stays a form. Anything else is computed by scalar nodes and bound to a
new symbol, with the facts that let the verifier prove views in bounds. The same computation gives
the same symbol, so `a[lo:hi]` and `b[lo:hi]` have one extent and their loops fuse.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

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
    varies,
)
from anabranch.trace.record import current
from anabranch.trace.views import Operand, Shape, View, broadcast_shapes

BOOL, INT64 = np.dtype(np.bool), np.dtype(np.int64)
_TESTS = ("equal", "not_equal", "less", "greater", "greater_equal", "logical_and", "logical_or")

Failure = tuple[type[Exception], str]
_NO_BROADCAST: Failure = ValueError, "operands could not be broadcast together"


def length(form: Offset) -> Length:
    """The extent with a form that is known not to be negative."""
    if not form[1]:
        return form[0]
    record = current()
    record.has_extents = True
    bound = record.bounds(form)[1]
    return Extent(form, bound) if bound > 0 else 0


def least(extent: Length) -> int:
    return current().bounds(form_of(extent))[0]


def is_at_most(first: Offset, second: Offset) -> bool:
    """Whether that is sure."""
    return current().bounds(minus(second, first))[0] >= 0


def value(form: Offset) -> Operand:
    """The form as an int64 scalar."""
    if not form[1]:
        return np.int64(form[0])
    record = current()
    # A counter has no negative positions.
    lowest = min(record.bounds(form)[0], 0)
    counted = record.count_from(shifted(form, -lowest), ())
    return compute("add", counted, np.int64(lowest)) if lowest else counted


def size(shape: Sequence[Length]) -> Operand:
    """The product of extents, as an int64 scalar."""
    factors = [value(form_of(extent)) for extent in shape]
    return reduce(lambda a, b: compute("multiply", a, b), factors[1:], factors[0])


def compute(op: str, *operands: Operand) -> View:
    """An op on int64 or bool operands, each a scalar or of one common shape."""
    record = current()
    shape = max((it.shape for it in operands), key=len)
    result = record.allocate(shape, BOOL if op in _TESTS else INT64)
    inputs = [it.broadcast(shape) if isinstance(it, View) else it for it in operands]
    record.add("elementwise", inputs, [result], op)
    return result


def require(condition: View, failure: Failure) -> None:
    record = current()
    with record.operation("a shape") as origin:
        record.add("check", [condition], [], origin=origin._replace(failure=failure))


def bind(key: object, bound: int, make: Callable[[], View], *facts: tuple[Offset, int]) -> Offset:
    """A symbol for a number that `make` computes, and that is sure to lie in `0..bound`.

    Each fact is a form and a coefficient: with that multiple of the symbol it is not negative.
    Nothing is computed if a symbol with the same key is still in scope.
    """
    record = current()
    symbol = record.symbols.get(key)
    if symbol is None or not record.symbol_regions[symbol].is_open:
        number = make()
        symbol = record.symbols[key] = record.add_symbol(max(bound, 0) + 1, record.region)
        for form, coefficient in facts:
            record.graph.add_fact(form[0], (*form[1], (symbol, coefficient)))
        record.load(symbol, number)
        record.foresight.follow(("index", None, symbol, [number], []), record.region)
    return 0, ((symbol, 1),)


def loaded(count: View, bound: int) -> Length:
    """The extent that an int64 scalar holds by now."""
    return length(bind((count, count.storage.writes, bound), bound, lambda: count))


def positive(form: Offset, ceiling: Offset | None = None, bound: int | None = None) -> Offset:
    """`max(form, 0)`. The caller may know that to be at most `ceiling`, and at most `bound`."""
    low, high = current().bounds(form)
    if low >= 0 or high <= 0:
        return form if low >= 0 else ZERO
    facts = [(minus(ZERO, form), 1), *([] if ceiling is None else [(ceiling, -1)])]
    high = high if bound is None else min(high, bound)
    key = "positive", form, ceiling, high
    return bind(key, high, lambda: compute("maximum", value(form), np.int64(0)), *facts)


def divided_up(span: Offset, step: int) -> Offset:
    """How many multiples of `step` lie below a span that is not negative."""
    if all(coefficient % step == 0 for _, coefficient in span[1]):
        return -(-span[0] // step), tuple((symbol, by // step) for symbol, by in span[1])
    reach = shifted(span, step - 1)
    return bind(
        ("quotient", span, step),
        current().bounds(reach)[1] // step,
        lambda: compute("floor_divide", value(reach), np.int64(step)),
        (reach, -step),
    )


def require_elements(extent: Length, failure: Failure) -> None:
    if extent == 0:
        raise failure[0](failure[1])
    if type(extent) is Extent and least(extent) < 1:
        require(compute("greater", value(extent.form), np.int64(0)), failure)


def matched(view: View, axis: int, wanted: Length, failure: Failure) -> View:
    """The view with an extent that it must have at run time, or else the program fails."""
    if view.shape[axis] == wanted:
        return view
    record, have, want = current(), form_of(view.shape[axis]), form_of(wanted)
    gap = minus(have, want)
    low, high = record.bounds(gap)
    if not low <= 0 <= high:
        raise failure[0](failure[1])

    def check() -> View:
        require(compute("equal", value(have), value(want)), failure)
        return compute("positive", np.int64(0))

    # A symbol that is always 0 carries the proof, and keeps the view from moving above the check.
    facts = (gap, -1), (minus(ZERO, gap), -1), (have, -1)
    witness = bind(("equal", have, want), 0, check, *facts)
    terms = plus((0, view.terms), witness, view.dtype.itemsize)[1]
    return view.resized(axis, wanted)._replace(terms=terms)


def tightest(extents: Sequence[Length]) -> Length:
    """Of extents that must be equal, the one that says most."""
    return min(extents, key=lambda it: (type(it) is Extent, most(it)))


def _may_be_one(extent: Length) -> bool:
    return least(extent) <= 1 <= most(extent)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What the shapes broadcast to. It is `stretched` that checks them against it."""
    if not current().has_extents or not any(map(varies, shapes)):
        return broadcast_shapes(shapes)
    ndim = max(map(len, shapes))
    shapes = [(1,) * (ndim - len(shape)) + shape for shape in shapes]
    broadcast_shapes([tuple(1 if isinstance(n, Extent) else n for n in shape) for shape in shapes])
    return tuple(reduce(_common_extent, extents) for extents in zip(*shapes, strict=True))


def _common_extent(first: Length, second: Length) -> Length:
    if first == second or 1 in (first, second):
        return second if first == 1 else first
    if sure := [it for it in (first, second) if not _may_be_one(it)]:
        return tightest(sure)

    def choose() -> View:
        mine = value(first.form)
        return compute("where", compute("equal", mine, np.int64(1)), value(second.form), mine)

    key = "broadcast", frozenset((first, second))
    return length(bind(key, max(first.most, second.most), choose))


def stretched(view: View, shape: Shape, failure: Failure = _NO_BROADCAST) -> View:
    """The view broadcast to a shape, for reading."""
    if view.shape == shape:
        return view
    if current().has_extents and (extra := len(shape) - view.ndim) >= 0:
        for axis, (have, wanted) in enumerate(zip(view.shape, shape[extra:], strict=True)):
            if have not in (1, wanted) and varies((have, wanted)):
                if wanted != 1 and _may_be_one(have):
                    view = _repeated_if_single(view, axis, wanted, failure)
                else:
                    view = matched(view, axis, wanted, failure)
    return view.broadcast(shape)


def _repeated_if_single(view: View, axis: int, wanted: Length, failure: Failure) -> View:
    """An extent that turns out to be 1 broadcasts. Strides are constants, so it takes a copy."""
    record, have, want = current(), form_of(view.shape[axis]), form_of(wanted)

    def check() -> View:
        mine, theirs = value(have), value(want)
        fits = compute("equal", mine, theirs), compute("equal", mine, np.int64(1))
        require(compute("logical_or", *fits), failure)
        return compute("minimum", mine, theirs)

    bound = min(most(view.shape[axis]), most(wanted))
    copied = bind(("stretch", have, want), bound, check, (have, -1), (want, -1))
    result = record.allocate(view.resized(axis, wanted).shape, view.dtype, view.memory_order())
    record.move(view.resized(axis, length(copied)), result.resized(axis, length(copied)))
    # The rest repeats the first element. When the extents are equal there is no rest.
    offset, terms = plus(ZERO, copied, result.strides[axis])
    rest = result.resized(axis, length(minus(want, copied)))._replace(offset=offset, terms=terms)
    record.move(result.resized(axis, 1).broadcast(rest.shape), rest)
    return result


def row_major_positions(shape: Shape) -> View:
    """For each element of a shape with at least one axis, how many come before it."""
    record, axes = current(), range(len(shape))
    lines = [record.count(shape[at]).with_axes([it for it in axes if it != at]) for at in axes]
    positions = lines[0].broadcast(shape)
    for line, extent in zip(lines[1:], shape[1:], strict=True):
        positions = compute("add", compute("multiply", positions, value(form_of(extent))), line)
    return positions
