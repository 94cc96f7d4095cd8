"""The operands of instructions, with their addresses in terms of the table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch.codegen.cuda.launch import Extent, Operand, Pointer, Word
from anabranch.spans import byte_span

ALLOCATION_ALIGNMENT = 256
"""Of whatever CUDA allocates."""


class View(NamedTuple):
    pointer: Pointer
    dtype: np.dtype[Any]
    extents: tuple[Extent, ...]
    strides: tuple[int, ...]
    is_steady: bool = False
    """Whether it names the same bytes, with the same values, all through a call."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The most that each extent can be."""
        return tuple(extent.most for extent in self.extents)

    @property
    def has_fixed_shape(self) -> bool:
        return all(extent.value is None for extent in self.extents)

    @property
    def address(self) -> int | None:
        """None if it is known only at run time."""
        return None if self.pointer.address.terms else self.pointer.address.constant

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest address, without the part that varies, and its length."""
        start, length = byte_span(self.shape, self.strides, self.dtype.itemsize)
        return self.pointer.address.constant - start, length

    @property
    def operand(self) -> Operand:
        return Operand(self.pointer, self.dtype.name, self.strides)

    def placed(self, address: int, strides: Sequence[int]) -> "View":
        return View(Pointer(Word(address)), self.dtype, self.extents, tuple(strides))

    def with_axes(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return self._replace(extents=tuple(map(Extent, shape)), strides=tuple(strides))


def value_of(word: Word, cells: Sequence[int]) -> int:
    return word.constant + sum(factor * cells[cell] for cell, factor in word.terms)


def stretches(spans: Iterable[tuple[int, int]]) -> dict[int, tuple[int, int]]:
    """For the start of each `(start, length)`, the same for it and all that it overlaps."""
    groups: list[list[int]] = []
    ends: list[int] = []
    for start, length in sorted(spans):
        if not ends or start >= ends[-1]:
            groups.append([])
            ends.append(start)
        groups[-1].append(start)
        ends[-1] = max(ends[-1], start + length)
    pairs = zip(groups, ends, strict=True)
    return {start: (group[0], end - group[0]) for group, end in pairs for start in group}


def alignment_of(most: int, *distances: int) -> int:
    """The largest power of two, up to `most`, that divides them all."""
    return math.gcd(most, *distances)
