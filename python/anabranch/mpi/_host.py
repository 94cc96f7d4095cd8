"""Moves host arrays with mpi4py."""

import functools
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from anabranch.mpi._operations import REDUCTIONS, Transfer
from anabranch.ops.declaration import Array

_LARGE_BYTES = 64 << 10
"""Copying more than this into a bucket and out again takes longer than another message."""

are_done = MPI.Request.Testall


def add_up(communicator: Any, totals: "array[int]") -> Any:
    return communicator.Iallreduce(MPI.IN_PLACE, totals)


def send(communicator: Any, exchange: Transfer) -> None:
    """It need not wait for the ranks to agree, since nothing is received before they have."""
    if (to := exchange.operation.peers[0]) is not None:
        exchange.sending = communicator.Isend((exchange.data, MPI.BYTE), to)


def move(communicator: Any, transfers: list[Transfer]) -> Iterator[list[Any]]:
    """Yields the requests of all the messages, and goes on when they have completed."""
    requests = []
    buckets: dict[tuple[Any, Any], list[Array]] = {}
    for transfer in transfers:
        (name, dtype, shape, option, _, (_, source)), data = transfer.operation, transfer.data
        if name == "exchange":
            if transfer.sending is not None:
                requests.append(transfer.sending)
            if source is None:
                transfer.data = np.zeros(shape, dtype)
            else:
                transfer.data = np.empty(shape, dtype)
                requests.append(communicator.Irecv((transfer.data, MPI.BYTE), source))
        elif name == "all_reduce" and data.nbytes <= _LARGE_BYTES:
            buckets.setdefault((dtype, option), []).append(data.ravel())
        elif name == "all_reduce":
            requests.append(_reduce(communicator, data, option))
        elif name == "broadcast":
            requests.append(communicator.Ibcast((data, MPI.BYTE), option))
        elif name == "all_gather":
            transfer.data = np.empty((communicator.Get_size(), *shape), dtype)
            requests.append(communicator.Iallgather((data, MPI.BYTE), (transfer.data, MPI.BYTE)))
    joined = []
    for (_, option), parts in buckets.items():
        whole = parts[0]
        if len(parts) > 1:
            joined.append((whole := np.concatenate(parts), parts))
        requests.append(_reduce(communicator, whole, option))
    yield requests
    for whole, parts in joined:
        start = 0
        for part in parts:
            part[...] = whole[start : (start := start + len(part))]


def _reduce(communicator: Any, data: Array, name: Any) -> Any:
    kind, reduction = _reduction(data.dtype, name)
    return communicator.Iallreduce(MPI.IN_PLACE, (data, kind), reduction)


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
