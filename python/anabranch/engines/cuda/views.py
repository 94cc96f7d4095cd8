"""The operands of instructions, with their addresses in terms of the table."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch.codegen.cuda.launch import Extent, Operand, Pointer, Word
from anabranch.ops.declaration import DTYPE_NAMES
from anabranch.trace.views import dense_strides, stride_order

ALLOCATION_ALIGNMENT = 256
"""Of whatever CUDA allocates."""

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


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
    def operand(self) -> Operand:
        return Operand(self.pointer, DTYPE_NAMES[self.dtype], self.strides)

    def dense_strides(self) -> tuple[int, ...]:
        """With its axes in the same order in memory."""
        return dense_strides(self.shape, self.dtype.itemsize, stride_order(self.strides))

    def placed(self, address: int, strides: Sequence[int]) -> "View":
        return View(Pointer(Word(address)), self.dtype, self.extents, tuple(strides))

    def with_axes(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return self._replace(extents=tuple(map(Extent, shape)), strides=tuple(strides))


def dtype_named(name: str) -> np.dtype[Any]:
    return _DTYPES[name]


def value_of(word: Word, cells: Sequence[int]) -> int:
    return word.constant + sum(factor * cells[cell] for cell, factor in word.terms)


def alignment_of(most: int, *distances: int) -> int:
    """The largest power of two, up to `most`, that divides them all."""
    return math.gcd(most, *distances)
