"""Heat on a plate whose rows are shared out among the ranks.

    mpiexec -n 2 python examples/halo_exchange.py

The interior needs no halo, so the plan computes it while the halos travel.
"""

import numpy as np
from numpy.typing import NDArray

import anabranch as ab
from anabranch import mpi

Array = NDArray[np.float64]
ROWS, COLUMNS, STEPS = 64, 200, 50


def smooth(u: Array) -> Array:
    """All but the border."""
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def step(u: Array, new: Array) -> None:
    """The first and last rows of `u` are the halos. Beyond the plate they are 0."""
    up = mpi.rank() - 1 if mpi.rank() > 0 else None
    down = mpi.rank() + 1 if mpi.rank() + 1 < mpi.size() else None
    u[0] = mpi.exchange(u[-2], to=down, source=up)
    u[-1] = mpi.exchange(u[1], to=up, source=down)
    new[2:-2, 1:-1] = smooth(u[1:-1])
    new[1:2, 1:-1] = smooth(u[:3])
    new[-2:-1, 1:-1] = smooth(u[-3:])


def main() -> None:
    plate = np.pad(np.random.default_rng(0).random((ROWS * mpi.size(), COLUMNS)), 1)
    u = plate[ROWS * mpi.rank() :][: ROWS + 2].copy()
    new, fast_step = np.zeros_like(u), ab.jit(step, strict=True)
    for _ in range(STEPS):
        fast_step(u, new)
        u, new = new, u
        plate[1:-1, 1:-1] = smooth(plate)

    np.testing.assert_array_equal(np.concatenate(mpi.all_gather(u[1:-1])), plate[1:-1])
    if mpi.rank() == 0:
        print(fast_step.explain(u, new).listing)
        print(f"{mpi.size()} ranks agree with one process, bit for bit")


if __name__ == "__main__":
    main()
