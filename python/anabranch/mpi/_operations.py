"""One rank's part in a collective, as plain data."""

import hashlib
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from anabranch.errors import error
from anabranch.ops import DTYPE_NAMES

REDUCTIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class Operation(NamedTuple):
    """All ranks must give the same one, but for the peers."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    option: str | int | None = None
    """The reduction, or the root."""
    on_device: bool = False
    peers: tuple[int | None, int | None] = (None, None)
    """To whom it sends, and from whom it receives."""

    @property
    def shared(self) -> "Operation":
        return self._replace(peers=(None, None))

    def result_shape(self, size: int) -> tuple[int, ...]:
        return (size, *self.shape) if self.name == "all_gather" else self.shape

    def __str__(self) -> str:
        option = "" if self.option is None else f"({self.option})"
        place = " on a GPU" if self.on_device else ""
        peers = " to {} from {}".format(*self.peers) if self.name == "exchange" else ""
        return f"{self.name}{option} of {self.dtype} {self.shape}{place}{peers}"


EXIT = Operation("the end of the program", np.dtype(np.uint8), ())


@dataclass(eq=False, slots=True)
class Transfer:
    operation: Operation
    data: Any
    """A private copy of the operand, and in the end the result."""
    program: int | None = None
    """Stands for all the collectives of the compiled call that it is part of, if they are known."""
    sending: Any = None
    """The request of an exchange's message. It keeps the operand alive."""
    is_done: bool = False


def describe(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], size: int, **options: Any
) -> Operation:
    dtype = dtype.newbyteorder("=")
    if dtype not in DTYPE_NAMES:
        raise error(TypeError, f"{name} takes arrays of numbers, not of {dtype}")

    def peer(role: str) -> int:
        value = options[role]
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise error(TypeError, f"{role} must be a rank, not {type(value).__name__}")
        if not 0 <= (number := operator.index(value)) < size:
            raise error(ValueError, f"{role} must be a rank from 0 to {size - 1}, not {number}")
        return number

    operation = Operation(name, dtype, shape)
    if name == "all_reduce":
        if not isinstance(reduction := options["op"], str) or reduction not in REDUCTIONS:
            raise error(ValueError, f"op must be 'sum', 'max' or 'min', not {reduction!r}")
        return operation._replace(option=reduction)
    if name == "broadcast":
        return operation._replace(option=peer("root"))
    if name == "exchange":
        to, source = (None if options[it] is None else peer(it) for it in ("to", "source"))
        if size == 1 and to != source:
            raise error(RuntimeError, f"a single process cannot pair up {to=} and {source=}")
        return operation._replace(peers=(to, source))
    return operation


def digest(*parts: object) -> int:
    """64 bits that are the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


@lru_cache(4096)
def fingerprint(operations: tuple[Operation, ...], rank: int) -> tuple[int, int]:
    """A number that all ranks share, and one that adds up to 0 over them if the peers pair up."""
    balance = 0
    for position, (*_, (to, source)) in enumerate(operations):
        balance += 0 if to is None else digest(position, rank, to)
        balance -= 0 if source is None else digest(position, source, rank)
    return digest([str(it.shared) for it in operations]), balance % 2**64


def disagreement(operations: list[Operation]) -> str | None:
    """Why these, one for each rank, are not the parts of one collective."""
    for rank, operation in enumerate(operations):
        to, source = operation.peers
        others = [0] if operation.shared != operations[0].shared else []
        others += [to] if to is not None and operations[to].peers[1] != rank else []
        others += [source] if source is not None and operations[source].peers[0] != rank else []
        if others:
            pair = sorted({rank, others[0]})
            shown = (EXIT.name if operations[it] == EXIT else operations[it] for it in pair)
            return ", but ".join(f"rank {a} is at {b}" for a, b in zip(pair, shown, strict=True))
    return None
