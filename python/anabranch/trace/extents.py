"""Extents that are known only at run time, and the affine forms that they are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

Offset = tuple[int, tuple[tuple[int, int], ...]]
"""A constant and `(symbol, coefficient)` terms."""
Length = Any
"""An int or an `Extent`."""

ZERO: Offset = (0, ())


class VaryingError(TypeError):
    """Code for fixed shapes has met an extent that varies. The call is then left to NumPy."""


@dataclass(frozen=True, slots=True)
class Extent:
    """The length of an axis, as an affine function of symbols. It is never negative.

    It is not an int and has no order, so that nothing can take its bound for its value. `==` tells
    whether two are the same function, and those that are not may still be equal at run time.
    """

    form: Offset
    most: int = field(compare=False)

    def __add__(self, other: Length) -> Length:
        form = plus(self.form, form_of(other))
        return Extent(form, self.most + most(other)) if form[1] else form[0]

    def __mul__(self, factor: Length) -> Length:
        if type(factor) is Extent:
            raise VaryingError("two extents that vary are multiplied")
        return Extent(plus(ZERO, self.form, factor), self.most * factor) if factor else 0

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> NoReturn:
        raise VaryingError("an extent that varies is used as a condition")

    def __repr__(self) -> str:
        return "?"


def most(length: Length) -> int:
    return length.most if type(length) is Extent else length


def widest(shape: Sequence[Length]) -> tuple[int, ...]:
    return tuple(map(most, shape))


def varies(shape: Sequence[Length]) -> bool:
    return Extent in map(type, shape)


def symbols_of(shape: Sequence[Length]) -> list[int]:
    return [symbol for it in shape if type(it) is Extent for symbol, _ in it.form[1]]


def form_of(length: Length) -> Offset:
    return length.form if type(length) is Extent else (length, ())


def plus(first: Offset, second: Offset, factor: int = 1) -> Offset:
    """`first + factor * second`, written in the one way that makes equal forms `==`."""
    terms: dict[int, int] = {}
    for pairs, scale in ((first[1], 1), (second[1], factor)):
        for symbol, coefficient in pairs:
            terms[symbol] = terms.get(symbol, 0) + scale * coefficient
    return first[0] + factor * second[0], tuple(sorted(it for it in terms.items() if it[1]))


def minus(first: Offset, second: Offset) -> Offset:
    return plus(first, second, -1)


def shifted(form: Offset, amount: int) -> Offset:
    return form[0] + amount, form[1]
