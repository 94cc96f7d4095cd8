"""What a `for` can count its way through: ranges, arrays, and the built-ins that combine them."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from anabranch.errors import error
from anabranch.trace import fallback, selections
from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.control import extremes, inputs
from anabranch.trace.control.loops import MOST_TRIPS
from anabranch.trace.extents import varies
from anabranch.trace.record import current
from anabranch.trace.values import Mixed, Opaque, Scalar, TracedArray, apply, length
from anabranch.trace.views import ANY_INTEGER

_CONTAINERS = (list, tuple, range, str, dict, TracedArray)


class Described(NamedTuple):
    """A call of a built-in that has not been made yet."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]


class Counted(NamedTuple):
    """The items are `item(index)` for `index in range(start, stop)`."""

    start: Any
    stop: Any
    item: Callable[[Any], Any]

    @property
    def length(self) -> Any:
        """It may be negative."""
        return self.stop if type(self.start) is int and not self.start else self.stop - self.start

    def at(self, position: Any) -> Any:
        is_zero = type(self.start) is int and not self.start
        return self.item(position if is_zero else self.start + position)


class UncountableError(Exception):
    """Its message says why."""


def ndenumerate(arr: Any) -> Iterator[Any]:
    """NumPy's own would ask for the values."""
    array = apply(np.asarray, arr)
    points, copies = (np.ndindex(*map(operator.index, array.shape)) for _ in range(2))
    return zip(points, map(array.__getitem__, copies), strict=True)


_UNSIZED = (itertools.count, itertools.product, np.ndindex, ndenumerate)


def sequence(function: Any, /, *args: Any, **options: Any) -> Any:
    if any(function is it for it in (range, reversed, enumerate, zip, *_UNSIZED)):
        return Described(function, args, options)
    return function(*map(plain, args), **options)


def plain(items: Any) -> Any:
    """What Python itself would go through."""
    if type(items) is not Described:
        return items
    return items.function(*map(plain, items.args), **items.options)


def parts(items: Any) -> Iterable[Any]:
    """What the items come from in the end, or None for something unknown."""
    if type(items) is not Described:
        return [items]
    if items.function is range:
        return [plain(items)]
    if items.function in _UNSIZED:
        return [None]
    sources = items.args[:1] if items.function is enumerate else items.args
    return [part for it in sources for part in parts(it)]


def is_inert(items: Any) -> bool:
    """Whether going further than Python would has no effect."""
    return all(issubclass(type(it), _CONTAINERS) for it in parts(items))


def known_length(items: Any) -> int | None:
    sources = list(parts(items))
    if not all(isinstance(it, Sized) and issubclass(type(it), _CONTAINERS) for it in sources):
        return None
    if any(type(it) is TracedArray and varies(it.shape[:1]) for it in sources):
        return None
    # `len` fails on a range of more than 2**63 items.
    return min((len(it[: 2**62] if type(it) is range else it) for it in sources), default=0)


def counted(items: Any) -> Counted:
    """A call that Python would reject is uncountable too, so that Python gets to reject it."""
    items = selections.carried_out(items)
    if type(items) is range:
        return _range(items.start, items.stop, items.step)
    if type(items) is TracedArray and items.ndim:
        return Counted(0, length(items), items.__getitem__)
    if type(items) is not Described:
        raise UncountableError(f"it goes through a {_name(items)}")
    function, args, options = items
    if function is range and 1 <= len(args) <= 3 and not options:
        return _range(*((0, *args) if len(args) == 1 else args))
    if function is reversed and len(args) == 1 and not options:
        if type(args[0]) is not Described or args[0].function is range:
            return _reversed(counted(args[0]))
    elif function is enumerate and args and len(args) + len(options) <= 2:
        if set(options) <= {"start"}:
            return _enumerated(counted(args[0]), *args[1:], **options)
    elif function is zip and args and set(options) <= {"strict"}:
        return _zipped([counted(it) for it in args], **options)
    elif function is np.ndindex and not options:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        if all(type(it) is int and it >= 0 for it in shape):
            return _grid([_range(0, it) for it in shape])
    elif function is ndenumerate and len(args) == 1 and not options:
        if type(array := args[0]) is TracedArray and array.ndim and not array.window.varies:
            points = _grid([_range(0, it) for it in array.shape]).item
            return Counted(0, array.size, lambda index: (at := points(index), array[at]))
    elif function is itertools.count and len(args) <= 1 and not options:
        if type_of(first := args[0] if args else 0) is int:
            return Counted(0, MOST_TRIPS, Counted(_integer(first), None, lambda index: index).at)
    elif function is itertools.product and not options and all(map(_is_range, args)):
        return _grid([counted(it) for it in args])
    raise UncountableError(f"it goes through a {function.__name__}")


def _name(items: Any) -> str:
    name = type(items).__name__
    return "Python object" if type(items).__module__.startswith("anabranch.") else name


def _integer(value: Any) -> Any:
    if type(value) is Opaque:
        return fallback.number(operator.index, (value,), nodes.INT64)
    for option in value.options if type(value) is Mixed else [value]:
        kind = type_of(option) if type(option) in (Scalar, TracedArray) else type(option)
        if kind is np.ndarray and type(option) is TracedArray and option.is_number:
            kind = option.dtype.type
        if not issubclass(kind, int | np.integer):
            if issubclass(kind, float | np.inexact) and type(value) is not Mixed:
                message = f"{kind.__name__!r} object cannot be interpreted as an integer"
                raise error(TypeError, message, current().location())
            raise UncountableError("its bounds are not plain integers")
    if type(value) is TracedArray and value.window.storage.pins == frozenset():
        value = value.concrete("a bound")
    value = inputs.bound(value)
    if type(value) is int and not ANY_INTEGER.low <= value <= ANY_INTEGER.high:
        raise UncountableError("its bounds need more than 64 bits")
    return value


def _range(start: Any, stop: Any, step: Any = 1) -> Counted:
    start, stop, step = map(_integer, (start, stop, step))
    if type(step) is not int:
        if (fact := numbers.known(step)).low <= 0 <= fact.high:
            with current().operation("range"):
                nodes.require((step != 0).window, ValueError, "range() arg 3 must not be zero")
    elif step == 0:
        raise UncountableError("its step is zero")
    elif step == 1:
        return Counted(start, stop, lambda index: index)
    elif step == -1:
        return Counted(0, start - stop, lambda index: start - index)
    return Counted(0, -((start - stop) // step), lambda index: start + index * step)


def _reversed(items: Counted) -> Counted:
    last = items.stop - 1
    return Counted(0, items.length, lambda index: items.item(last - index))


def _enumerated(items: Counted, start: Any = 0) -> Counted:
    numbering = Counted(_integer(start), None, lambda index: index)
    return Counted(0, items.length, lambda index: (numbering.at(index), items.at(index)))


def _is_range(items: Any) -> bool:
    return type(items) is range or (type(items) is Described and items.function is range)


def _grid(axes: list[Counted]) -> Counted:
    lengths = [extremes.largest(it.length, 0) for it in axes]

    def item(index: Any) -> tuple[Any, ...]:
        point = []
        for axis, size in zip(axes[::-1], lengths[::-1], strict=True):
            index, position = divmod(index, size)
            point.append(axis.at(position))
        return tuple(point[::-1])

    return Counted(0, _integer(math.prod(lengths)), item)


def _zipped(sources: list[Counted], strict: Any = False) -> Counted:
    lengths = [it.length for it in sources]
    if strict and not all(type(it) is int and it == lengths[0] for it in lengths):
        raise UncountableError("it zips what may differ in length")
    shortest = reduce(extremes.smallest, lengths)
    return Counted(0, shortest, lambda index: tuple(it.at(index) for it in sources))
