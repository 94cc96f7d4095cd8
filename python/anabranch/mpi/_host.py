"""Moves host arrays with mpi4py."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from anabranch.mpi._operations import EXIT, REDUCTIONS, Transfer
from anabranch.ops.declaration import Array

_LARGE_BYTES = 64 << 10
"""Copying more than this into a bucket and out again takes longer than another message."""


def add_up(communicator: Any, totals: Array) -> Any:
    return communicator.Iallreduce(MPI.IN_PLACE, totals, MPI.SUM)


def move(communicator: Any, transfers: list[Transfer]) -> Iterator[Any]:
    """Yields a request for each message, and goes on when that has completed."""
    buckets: dict[object, list[Transfer]] = defaultdict(list)
    for position, transfer in enumerate(transfers):
        name, dtype, _, option, *_ = transfer.operation
        is_small = name == "all_reduce" and transfer.data.nbytes <= _LARGE_BYTES
        if transfer.operation != EXIT:
            buckets[(dtype, option) if is_small else position].append(transfer)
    for first, *others in buckets.values():
        operation, data = first.operation, first.data
        if operation.name == "all_reduce":
            yield from _reduce(communicator, [first, *others])
        elif operation.name == "broadcast":
            yield communicator.Ibcast(_bytes(data), operation.option)
        elif operation.name == "all_gather":
            first.data = np.empty(operation.result_shape(communicator.Get_size()), data.dtype)
            yield communicator.Iallgather(_bytes(data), _bytes(first.data))
        else:
            to, source = (MPI.PROC_NULL if it is None else it for it in operation.peers)
            first.data = np.zeros(data.shape, data.dtype)
            received = communicator.Irecv(_bytes(first.data), source)
            yield _Both(communicator.Isend(_bytes(data), to), received)


class _Both:
    def __init__(self, *requests: Any) -> None:
        self.Test = functools.partial(MPI.Request.Testall, requests)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _reduce(communicator: Any, transfers: list[Transfer]) -> Iterator[Any]:
    parts = [it.data.reshape(-1) for it in transfers]
    flat = np.concatenate(parts) if len(parts) > 1 else parts[0]
    kind, reduction = _reduction(flat.dtype, transfers[0].operation.option)
    yield communicator.Iallreduce(MPI.IN_PLACE, [_bytes(flat), kind], reduction)
    start = 0
    for part in parts if len(parts) > 1 else ():
        part[...] = flat[start : (start := start + part.size)]


@functools.cache
def _reduction(dtype: np.dtype[Any], name: str) -> tuple[Any, Any]:
    """MPI's own where that is NumPy's. It lacks some dtypes, and its extrema may pass over NaN."""
    if name == "sum" and dtype.char not in "?e":
        return MPI.Datatype.fromcode(dtype.char), MPI.SUM
    kind = MPI.BYTE.Create_contiguous(dtype.itemsize).Commit()
    kind.Set_name(dtype.name)
    return kind, _operator(name)


@functools.cache
def _operator(name: str) -> Any:
    @np.errstate(all="ignore")
    def combine(addend: Any, total: Any, kind: Any) -> None:
        out = np.frombuffer(total, kind.Get_name())
        REDUCTIONS[name](np.frombuffer(addend, out.dtype), out, out=out)

    # In rank order, or the maximum of 0.0 and -0.0 could differ from rank to rank.
    return MPI.Op.Create(combine, commute=False)
