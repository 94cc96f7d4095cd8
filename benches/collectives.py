"""Steps that communicate, beside NumPy with blocking mpi4py calls.

    mpiexec -n 2 python -m benches.collectives

The share hidden is `(compute + communication - step) / communication`. Compute is our step without
its collectives, and communication is those alone, as blocking mpi4py calls.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from mpi4py import MPI

import anabranch as ab
from anabranch import mpi
from benches.tables import format_ratio, format_seconds, print_table
from examples import data_parallel, halo_exchange

WORLD, ROUNDS, STEPS = MPI.COMM_WORLD, 9, 10
Calls = dict[str, Callable[[], object]]


def blocking_sum(value: Any) -> Any:
    total = np.empty_like(value)
    WORLD.Allreduce(np.asarray(value), total)
    return total


def training(widths: list[int], rows: int) -> Calls:
    random = np.random.default_rng(0)
    layers = [(random.normal(size=(n, m)) / n**0.5, np.zeros(m)) for n, m in pairwise(widths)]
    data = layers, random.normal(size=(rows, widths[0])), np.zeros((rows, widths[-1]))
    step = ab.jit(data_parallel.step, strict=True)
    return {
        "peer": lambda: data_parallel.step(*data, blocking_sum),
        "step": lambda: step(*data, mpi.all_reduce),
        "compute": lambda: step(*data, lambda value: value),
        "communication": lambda: [blocking_sum(array) for layer in layers for array in layer],
    }


def stencil(rows: int, columns: int) -> Calls:
    u, new = np.ones((2, rows + 2, columns))
    ranks = range(mpi.size())
    up, down = (it if it in ranks else MPI.PROC_NULL for it in (mpi.rank() - 1, mpi.rank() + 1))

    def halos() -> None:
        WORLD.Sendrecv(u[-2], down, recvbuf=u[0], source=up)
        WORLD.Sendrecv(u[1], up, recvbuf=u[-1], source=down)

    def compute(u: Any, new: Any) -> None:
        new[1:-1, 1:-1] = halo_exchange.smooth(u)

    step, fast_compute = (ab.jit(it, strict=True) for it in (halo_exchange.step, compute))
    return {
        "peer": lambda: (halos(), compute(u, new)),
        "step": lambda: step(u, new),
        "compute": lambda: fast_compute(u, new),
        "communication": halos,
    }


def measure(calls: Calls) -> dict[str, float]:
    """The median over rounds of the slowest rank's time per step. The contenders take turns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            WORLD.Barrier()
            start = time.perf_counter()
            for _ in range(STEPS):
                call()
            times[name].append(WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / STEPS)
    return {name: statistics.median(it[1:]) for name, it in times.items()}


def rows() -> Iterator[list[str]]:
    cases = {
        "Training, 20 layers of 32": training([32] * 21, 64),
        "Training, 6 layers of 384": training([384] * 7, 256),
        "Stencil, 64 rows of 200": stencil(64, 200),
        "Stencil, 2,000 rows of 2,000": stencil(2000, 2000),
    }
    for name, calls in cases.items():
        peer, step, compute, communication = measure(calls).values()
        hidden = (compute + communication - step) / communication
        times = map(format_seconds, (compute, communication, step))
        yield [name, *times, f"{hidden:.0%}" if hidden > 0 else "none", format_ratio(peer / step)]


def main() -> None:
    table = list(rows())
    if mpi.rank() == 0:
        header = "Step", "Compute", "Communication", "Together", "Hidden", "Against blocking NumPy"
        print_table(header, table)


if __name__ == "__main__":
    main()
