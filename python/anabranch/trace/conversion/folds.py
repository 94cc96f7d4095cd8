"""`sum`, `min`, `max`, `any` and `all`, of an array or a generator expression, as loops."""

import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from anabranch.trace import scalars
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.control import extremes
from anabranch.trace.control.joins import ABSENT, options_of
from anabranch.trace.conversion import sequences
from anabranch.trace.conversion.choices import (
    Body,
    Fields,
    boolean,
    choose,
    decide,
    negation,
    nothing,
    select,
    site_of,
    truth,
)
from anabranch.trace.conversion.iteration import go_through
from anabranch.trace.conversion.state import State, Unsure, required
from anabranch.trace.frames import user_frames
from anabranch.trace.record import current
from anabranch.trace.sites import Site
from anabranch.trace.values import TracedArray, is_traced

Terms = Callable[[Iterable[Any]], Iterable[tuple[Body, Body]]]
"""Gives for each item whether it counts, and its term."""

_COMPENSATES = sys.version_info >= (3, 12)
"""Whether `sum` keeps the rounding errors of Python floats."""
_SO_FAR = "the result"


def total(items: Any, /, start: Any = 0) -> Any:
    if _is_array(items):
        return _sum(_here(), items, _as_they_are, start)
    items = list(items)
    # Python may compensate a sum of floats, so it has to be Python that adds them.
    if scalars.are_early([start, *items]):
        return scalars.compute(_sum_of, [start, *items])
    return sum(items, start)


def largest(*args: Any, **options: Any) -> Any:
    return _extreme_of(extremes.largest, args, options)


def smallest(*args: Any, **options: Any) -> Any:
    return _extreme_of(extremes.smallest, args, options)


def some(items: Any, /) -> Any:
    return _search(True, _here(), items, _as_they_are) if _has_traced(items) else any(items)


def every(items: Any, /) -> Any:
    return _search(False, _here(), items, _as_they_are) if _has_traced(items) else all(items)


def fold(fields: Fields, function: Any, items: Any, terms: Terms, is_list: bool) -> Any:
    """`function` of a generator expression, or of a list comprehension."""
    site = site_of(fields)
    loop = next((loop for known, loop in _LOOPS if known is function), None)
    if loop is not None and (mark := current().sites.mark(site)) is None:
        return loop(site, items, terms)
    if loop is not None:
        current().sites.note(site, mark)
    values = (term() for counts, term in terms(sequences.plain(items)) if counts())
    return function(list(values) if is_list else values)


def best_by(fields: Fields, function: Any, items: Any, key: Any) -> Any:
    """`max(range(k, n), key=...)`, as in the search for a pivot, or the same with `min`."""
    site = site_of(fields)
    if key is None or not (function is largest or function is smallest):
        return function(sequences.plain(items), key=key)
    beats = operator.gt if function is largest else operator.lt

    def terms(items: Iterable[Any]) -> Iterable[tuple[Body, Body]]:
        return ((lambda: True, lambda it=it: (key(it), it)) for it in items)

    def better(best: Any, term: Any) -> Any:
        holds = decide(beats(term[0], best[0]))
        return select(site._replace(kind="condition"), holds, lambda: term, lambda: best)

    return _extreme(better, site, items, terms)[1]


def _sum_of(start: Any, *items: Any) -> Any:
    return sum(items, start)


def _is_array(items: Any) -> bool:
    return type(items) is TracedArray and items.ndim > 0


def _has_traced(items: Any) -> bool:
    return _is_array(items) or (type(items) in (list, tuple) and is_traced(items))


def _here() -> Site:
    frame = next(user_frames())
    return Site(frame.f_code.co_filename, frame.f_lineno, -frame.f_lasti, "for")


def _as_they_are(items: Iterable[Any]) -> Iterable[tuple[Body, Body]]:
    return ((lambda: True, lambda it=it: it) for it in items)


def _reduce(
    site: Site, items: Any, terms: Terms, value: Any, add: Callable[[Any, Any], Any]
) -> Any:
    """`value = add(value, term)` for each term that counts."""
    cell = CellType(value)
    state = State([_SO_FAR], [cell], terms)

    def take(term: Body) -> None:
        cell.cell_contents = add(cell.cell_contents, term())

    def body(item: Any) -> None:
        for counts, term in terms([item]):
            choose(site._replace(kind="if"), decide(counts()), state, partial(take, term), nothing)

    go_through(site, items, state, body)
    return cell.cell_contents


def _sum(site: Site, items: Any, terms: Terms, start: Any = 0) -> Any:
    def add(value: Any, term: Any) -> Any:
        if _COMPENSATES and terms is not _as_they_are and float in map(type_of, options_of(term)):
            with current().sites.recording(site, current().region):
                current().refuse("sum compensates the rounding of Python floats")
        return value + term

    return _reduce(site, items, terms, start, add)


def _extreme_of(better: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if len(args) == 1 and not options:
        if _is_array(args[0]):
            return _extreme(better, _here(), args[0], _as_they_are)
        if len(items := list(args[0])) > 1:
            return better(*items)
        args = (items,)
    return better(*args, **options)


def _extreme(better: Callable[..., Any], site: Site, items: Any, terms: Terms) -> Any:
    def add(best: Any, term: Any) -> Any:
        if type(best) is not Unsure:
            return better(best, term)
        improve = partial(better, best.value, term)
        return select(site._replace(kind="condition"), decide(best.is_bound), improve, lambda: term)

    best = _reduce(site, items, terms, Unsure(_SO_FAR, np.False_, ABSENT), add)
    message = "max() or min() is given an empty sequence"
    return required(best, ValueError, message) if type(best) is Unsure else best


def _search(wanted: bool, site: Site, items: Any, terms: Terms) -> Any:
    def is_wanted(_: Any, term: Any) -> Any:
        return truth(term if wanted else negation(term))

    found = _reduce(site._replace(stop=_SO_FAR), items, terms, np.False_, is_wanted)
    return boolean(found) if wanted else negation(found)


_LOOPS: list[tuple[object, Callable[[Site, Any, Terms], Any]]] = [
    (total, _sum),
    (largest, partial(_extreme, extremes.largest)),
    (smallest, partial(_extreme, extremes.smallest)),
    (some, partial(_search, True)),
    (every, partial(_search, False)),
]
