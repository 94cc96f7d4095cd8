"""What the CUDA engine hands to the renderer, and what it gets back.

Whatever changes between runs of one CUDA graph lies in a table of int64 cells on the device: the
addresses of the caller's arrays, loop indices and loaded values. All else is passed by value.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anabranch.codegen.kernel import Kernel

STATUS_CELLS = 4
"""The table starts with the record of a failure, which is all zeros as long as there is none."""

_PAYLOAD_BITS = 24


class Word(NamedTuple):
    """`constant + sum(factor * table[cell] for cell, factor in terms)`."""

    constant: int
    terms: tuple[tuple[int, int], ...] = ()


class Pointer(NamedTuple):
    address: Word
    alignment: int = 16
    """A power of two that divides the sum of the address's terms."""
    private: int | None = None
    """Names its buffer, if that is a temporary which only this run of launches touches."""
    memory: int = 0
    """What is written through it is out of the reach of pointers with other numbers."""


class Extent(NamedTuple):
    most: int
    value: Word | None = None
    """None if it is always `most`. Otherwise it is clamped to lie between 0 and `most`."""


class Launch(NamedTuple):
    """As in `rust/core/src/plan`, never split into tasks."""

    kernel: Kernel
    pointers: Sequence[Pointer]
    extents: Sequence[Extent]
    words: Sequence[int]
    first_check: int = 0
    """The number in the whole plan of the kernel's first check."""


class Operand(NamedTuple):
    pointer: Pointer
    dtype: str
    strides: Sequence[int]
    """In bytes."""


class Call(NamedTuple):
    """A launch of `name(long long* table, char* scratch, Words words)`."""

    source: str
    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    words: bytes


class Work(NamedTuple):
    calls: list[Call]
    """To be run in order."""
    scratch_bytes: int = 0
    """They need this much memory to themselves, aligned to 256 bytes and with any contents."""


def read_status(cells: Sequence[int]) -> tuple[int, int] | None:
    """The check that failed and the index to blame, as `fail` in the prelude records them."""
    check, *pieces = (int(cell) % (1 << _PAYLOAD_BITS) for cell in cells[:STATUS_CELLS])
    if not check:
        return None
    bits = sum(piece << (_PAYLOAD_BITS * number) for number, piece in enumerate(pieces))
    return check - 1, (bits + (1 << 63)) % (1 << 64) - (1 << 63)
