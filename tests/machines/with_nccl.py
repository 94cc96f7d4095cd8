"""Collectives on CuPy arrays, with a GPU for each rank.

With --imitate, the GPU is the simulator and NCCL is MPI. That checks our calls' arguments, their
order on the streams and the values, but nothing of a real device.
"""

import ctypes
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI
from on_every_rank import NEXT, PREVIOUS, RANK, SIZE, everyones, expected, same

import anabranch as ab
from anabranch import mpi


def memory(address, count, code):
    dtype = np.dtype("bBiIlLefd"[code])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


class Communicator:
    """Its work follows whatever the stream that it is given has been made to wait for."""

    def __init__(self, size, name, rank):
        assert (size, name, rank) == (SIZE, b"unique", RANK)
        self.world = MPI.COMM_WORLD

    def queue(self, stream, work):
        from simulator.machine import machine

        (stream := machine.find(stream, object)).launch_host_func(lambda _: work(), None)
        # The simulator makes no progress by itself, so a rank that put this off would block others.
        stream.synchronize()

    def collect(self, stream, source, target, count, code, combine):
        def run():
            result = combine(np.array(self.world.allgather(memory(source, count, code).copy())))
            memory(target, result.size, code)[:] = result.ravel()

        self.queue(stream, run)

    def allReduce(self, source, target, count, code, op, stream):
        ufunc = [np.add, np.multiply, np.fmax, np.fmin][op]
        self.collect(stream, source, target, count, code, lambda it: ufunc.reduce(it, 0, it.dtype))

    def broadcast(self, source, target, count, code, root, stream):
        self.collect(stream, source, target, count, code, lambda it: it[root])

    def allGather(self, source, target, count, code, stream):
        self.collect(stream, source, target, count, code, lambda it: it)

    def send(self, source, count, code, peer, stream):
        self.queue(stream, lambda: self.world.send(memory(source, count, code), peer))

    def recv(self, target, count, code, peer, stream):
        place = memory(target, count, code)
        self.queue(stream, lambda: np.copyto(place, self.world.recv(None, peer)))


def imitate(stack):
    sys.path.append(str(Path(__file__).parents[1] / "cuda"))
    from eager_cupy import eager_cupy
    from simulator import simulate

    stack.enter_context(simulate())
    stack.enter_context(eager_cupy())
    nccl = SimpleNamespace(available=True, NcclCommunicator=Communicator, groupStart=int)
    nccl.groupEnd, nccl.get_unique_id = int, lambda: b"unique"
    sys.modules["cupy"].cuda.nccl = nccl


def everything(x):
    ops = ("sum",) if x.dtype.kind == "c" else ("sum", "max", "min")
    ring = mpi.exchange(x, to=NEXT, source=PREVIOUS)
    line = mpi.exchange(x, to=NEXT or None, source=PREVIOUS if RANK else None)
    others = mpi.broadcast(x, root=SIZE - 1), mpi.all_gather(x), ring, line
    return [*(mpi.all_reduce(x, op=op) for op in ops), *others]


def main(stack):
    import cupy

    if "--imitate" in sys.argv:
        imitate(stack)
    else:
        cupy.cuda.Device(RANK).use()
    # Ranks take the two in opposite orders, which agree only if both use NCCL.
    functions = [everything, ab.jit(everything, strict=True)][:: -1 if RANK else 1]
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
    with ExitStack() as contexts:
        main(contexts)
