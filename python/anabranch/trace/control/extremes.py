"""Python's `max` and `min`, on scalars that exist only at run time."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from anabranch.trace import scalars
from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.arrays.operands import operand, type_of
from anabranch.trace.control import calls
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Mixed, TracedArray
from anabranch.trace.views import Integer


def largest(*args: Any, **options: Any) -> Any:
    return _fold(operator.gt, args) if _applies(args, options) else max(*args, **options)


def smallest(*args: Any, **options: Any) -> Any:
    return _fold(operator.lt, args) if _applies(args, options) else min(*args, **options)


def _applies(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    others = [it for it in args if not scalars.are_early([it])]
    if options or len(args) < 2 or not all(map(_is_scalar, others)):
        return False
    return any(type(it) is Mixed or it.window.storage.pins is None for it in others)


def _is_scalar(value: Any) -> bool:
    options = value.options if type(value) is Mixed else [value]
    return all(type(it) is TracedArray and it.is_number for it in options)


def _own(value: Any) -> Any:
    """CuPy's element is a view. The winner is a copy, as in NumPy, so nothing has to track it."""
    if type(value) is not TracedArray or value.kind is not Kind.ARRAY:
        return value
    with current().operation("max or min"):
        return TracedArray(nodes.copy(value.window))


def _fold(beats: Callable[[Any, Any], Any], items: tuple[Any, ...]) -> Any:
    """Like Python, it keeps the earlier item at a tie or a NaN, with that item's type."""

    def better(best: Any, item: Any) -> Any:
        pair = (item, best)
        dtypes = {it.dtype for it in pair if type(it) is TracedArray}
        if Mixed in map(type, pair) or type_of(item) is not type_of(best) or len(dtypes) > 1:
            return calls.select(beats(*pair), *pair)
        if TracedArray not in map(type, pair):
            return item if beats(*pair) else best
        facts = [numbers.known(it) for it in pair] if type_of(best) is int else []
        for winner, mine, theirs in zip(pair, facts, facts[::-1], strict=False):
            if not any(beats(it, own) for it in theirs[:2] for own in mine[:2]):
                return winner
        example = next(it for it in pair if type(it) is TracedArray)
        with current().operation("max or min"):
            choices = [beats(*pair).window, *(operand(it, example.dtype) for it in pair)]
            result = nodes.elementwise("where", choices, example.dtype)
        if facts:
            pick = max if beats is operator.gt else min
            result.storage.integer = Integer(
                pick(it.low for it in facts), pick(it.high for it in facts)
            )
        return TracedArray(result, example.kind)

    return reduce(better, map(_own, items))
