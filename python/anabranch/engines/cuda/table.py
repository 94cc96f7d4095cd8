"""The table: the int64 cells on the device from which kernels read all that varies.

| Cells | Hold | Written by |
|---|---|---|
| status | The first failure | Each call, and then a failing kernel |
| scalars | Two cells each | Each call |
| arrays | The address of the first element of each | Each call |
| symbols | Indices, extents and switches | Control kernels |
| flags | Whether a branch or a loop goes ahead | Control kernels |
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch.codegen.cuda.launch import STATUS_CELLS, Extent, Pointer, Word
from anabranch.engines.cuda.views import View, alignment_of

VECTOR_BYTES = 16
"""No kernel gains from more alignment."""
_ARENA, _NOWHERE = -1, -2

Sum = tuple[int, Sequence[tuple[int, int]]]
Location = tuple[int, Sum]


class Base(NamedTuple):
    """Where an external buffer starts."""

    cell: int | None
    """Of an array's address."""
    constant: int
    alignment: int = VECTOR_BYTES
    """Of the value in the cell."""
    is_written: bool = False


class Table:
    def __init__(self, scalars: int, arrays: int, symbols: int, flags: int) -> None:
        self.first_array = STATUS_CELLS + 2 * scalars
        self.first_symbol = self.first_array + arrays
        self.first_flag = self.first_symbol + symbols
        self.size = self.first_flag + flags
        self.address = 0

    def scalar_address(self, number: int) -> int:
        return self.address + 8 * STATUS_CELLS + 16 * number


def packer(scalars: int, arrays: int, *, floats: bool) -> Callable[..., bytes]:
    """Makes a call's cells of its scalars, which are floats or else bytes, and its addresses."""
    scalar = "d8x" if floats else "16s"
    return struct.Struct(f"<{8 * STATUS_CELLS}x{scalar * scalars}{arrays}Q").pack


class Addresses:
    """Reads the tuples of `rust/bindings/src/plan_data.rs`."""

    def __init__(self, table: Table, arena: int, externals: list[Base]) -> None:
        self._first_symbol = table.first_symbol
        self._bases = {_ARENA: Base(None, arena, is_written=True), _NOWHERE: Base(None, 0)}
        self._bases.update(enumerate(externals))
        self.ahead: dict[int, int] = {}
        """How far each of these symbols is ahead of its cell, in a loop that is unrolled."""

    def cell(self, symbol: int) -> int:
        return self._first_symbol + symbol

    def word(self, value: Sum) -> Word:
        constant, terms = value
        constant += sum(factor * self.ahead.get(symbol, 0) for symbol, factor in terms)
        return Word(constant, tuple((self.cell(symbol), factor) for symbol, factor in terms))

    def extent(self, value: Sum, most: int) -> Extent:
        return Extent(most, self.word(value) if value[1] else None)

    def pointer(self, location: Location) -> Pointer:
        base, (constant, terms) = self._bases[location[0]], self.word(location[1])
        alignment = alignment_of(base.alignment, *(factor for _, factor in terms))
        if base.cell is not None:
            terms = ((base.cell, 1), *terms)
        memory = max(location[0] + 1, 0)
        return Pointer(Word(base.constant + constant, terms), alignment, memory=memory)

    def views(self, fields: Sequence[Any]) -> list[View]:
        """Without those of a counter, which has no memory."""
        return [
            View(
                self.pointer(location),
                np.dtype(dtype),
                tuple(self.extent(*extent) for extent in extents),
                tuple(strides),
                not self._bases[location[0]].is_written and not location[1][1],
            )
            for location, dtype, extents, strides in fields
            if location[0] != _NOWHERE
        ]
