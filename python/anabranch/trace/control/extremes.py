"""Python's `max` and `min`, on scalars that exist only at run time."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from anabranch.trace import scalars
from anabranch.trace.arrays import nodes
from anabranch.trace.control import calls
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Mixed, TracedArray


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
    return all(type(it) is TracedArray and it.kind is not Kind.ARRAY for it in options)


def _fold(beats: Callable[[Any, Any], Any], items: tuple[Any, ...]) -> Any:
    """Like Python, it keeps the earlier item at a tie or a NaN, with that item's type."""

    def better(best: Any, item: Any) -> Any:
        wins, pair = beats(item, best), (item, best)
        are_alike = type(item) is type(best) is TracedArray and item.kind is best.kind
        if not (are_alike and item.dtype == best.dtype):
            return calls.select(wins, *pair)
        with current().operation("max or min"):
            choices = [wins.window, *(it.window for it in pair)]
            return TracedArray(nodes.elementwise("where", choices, best.dtype), best.kind)

    return reduce(better, items)
