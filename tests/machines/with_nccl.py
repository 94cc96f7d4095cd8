"""Collectives on CuPy arrays, with a GPU for each rank.

With --imitate, CuPy is NumPy and NCCL is MPI. That checks our calls' arguments and their order,
and the values, but nothing of a real device.
"""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI
from on_every_rank import NEXT, PREVIOUS, RANK, SIZE, everyones, expected, same

import anabranch as ab
from anabranch import mpi


class Array(np.ndarray):
    device = SimpleNamespace(id=0)
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def get(self):
        return np.array(self)


class Stream:
    """Work is queued, and runs only when another stream waits for it."""

    def __init__(self, non_blocking=False):
        self.ptr, self.queue = self, []

    def wait_event(self, event):
        while event.stream.queue:
            event.stream.queue.pop(0)()


class Event:
    def __init__(self, disable_timing):
        self.stream = None

    def record(self, stream):
        self.stream = stream


def memory(address, count, code):
    dtype = np.dtype("bBiIlLefd"[code])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


class Communicator:
    def __init__(self, size, name, rank):
        assert (size, name, rank) == (SIZE, b"unique", RANK)
        self.world, self.sends = MPI.COMM_WORLD, []

    def collect(self, stream, source, target, count, code, combine):
        def run():
            result = combine(np.array(self.world.allgather(memory(source, count, code).copy())))
            memory(target, result.size, code)[:] = result.ravel()

        stream.queue.append(run)

    def allReduce(self, source, target, count, code, op, stream):
        ufunc = [np.add, np.multiply, np.fmax, np.fmin][op]
        self.collect(stream, source, target, count, code, lambda it: ufunc.reduce(it, 0, it.dtype))

    def broadcast(self, source, target, count, code, root, stream):
        self.collect(stream, source, target, count, code, lambda it: it[root])

    def allGather(self, source, target, count, code, stream):
        self.collect(stream, source, target, count, code, lambda it: it)

    def send(self, source, count, code, peer, stream):
        stream.queue.append(lambda: self.world.send(memory(source, count, code), peer))

    def recv(self, target, count, code, peer, stream):
        stream.queue.append(
            lambda: np.copyto(memory(target, count, code), self.world.recv(None, peer))
        )


def imitate():
    current = Stream()
    nccl = SimpleNamespace(available=True, NcclCommunicator=Communicator, groupStart=int)
    nccl.groupEnd, nccl.get_unique_id = int, lambda: b"unique"
    cuda = SimpleNamespace(nccl=nccl, Stream=Stream, Event=Event, Device=nullcontext)
    cuda.get_current_stream = lambda: current
    cupy = SimpleNamespace(ndarray=Array, cuda=cuda)
    for name in ("asarray", "empty", "zeros", "where"):
        setattr(cupy, name, lambda *args, name=name: getattr(np, name)(*args).view(Array))
    sys.modules.update({"cupy": cupy, "cupy.cuda": cuda})
    return cupy


def everything(x):
    ops = ("sum",) if x.dtype.kind == "c" else ("sum", "max", "min")
    ring = mpi.exchange(x, to=NEXT, source=PREVIOUS)
    line = mpi.exchange(x, to=NEXT or None, source=PREVIOUS if RANK else None)
    others = mpi.broadcast(x, root=SIZE - 1), mpi.all_gather(x), ring, line
    return [*(mpi.all_reduce(x, op=op) for op in ops), *others]


def main():
    if "--imitate" in sys.argv:
        cupy, functions = imitate(), [everything]
    else:
        import cupy

        cupy.cuda.Device(RANK).use()
        functions = [everything, ab.jit(everything, strict=True)]
    for code in "?bhilBHILefdFD":
        values = everyones((2, 3), code)
        wanted = expected(values)
        if code in "efd":
            values[[0, -1], 0, [0, 1]] = np.nan
            wanted = expected(values)
        elif code in "FD":
            del wanted[1:3]
        for function in functions:
            for found, value in zip(function(cupy.asarray(values[RANK])), wanted, strict=True):
                same(found.get(), value)
    sys.stdout.write(f"rank {RANK} passed\n")


if __name__ == "__main__":
    main()
