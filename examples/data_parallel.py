"""Trains a small network on every rank's share of a batch.

    mpiexec -n 2 python examples/data_parallel.py

Each layer's gradient travels while the backward pass goes on to the layer below.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

import anabranch as ab
from anabranch import mpi

Array = NDArray[np.float64]
Layers = list[tuple[Array, Array]]
BATCH, WIDTHS, RATE = 240, (64, 256, 256, 8), 0.05


def step(layers: Layers, x: Array, y: Array, total: Callable[[Array], Array]) -> Array:
    values = [x]
    for weights, bias in layers:
        values.append(np.tanh(values[-1] @ weights + bias))
    gradient = (values[-1] - y) / BATCH
    loss = total((gradient**2).sum() * BATCH / 2)
    for (weights, bias), below, above in zip(
        layers[::-1], values[-2::-1], values[:0:-1], strict=True
    ):
        inner = gradient * (1 - above**2)
        changes = total(below.T @ inner), total(inner.sum(axis=0))
        gradient = inner @ weights.T
        weights -= RATE * changes[0]
        bias -= RATE * changes[1]
    return loss


def main() -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(BATCH, WIDTHS[0]))
    y = np.tanh(x[:, : WIDTHS[-1]] * x[:, -WIDTHS[-1] :])
    shapes = pairwise(WIDTHS)
    whole = [(random.normal(size=(n, m)) / n**0.5, np.zeros(m)) for n, m in shapes]
    shared = [(weights.copy(), bias.copy()) for weights, bias in whole]

    mine, fast_step = slice(mpi.rank(), None, mpi.size()), ab.jit(step, strict=True)
    losses = [fast_step(shared, x[mine], y[mine], mpi.all_reduce) for _ in range(30)]
    alone = [step(whole, x, y, lambda value: value) for _ in range(30)]

    np.testing.assert_allclose(losses, alone, rtol=1e-10)
    for (weights, _), (expected, _) in zip(shared, whole, strict=True):
        np.testing.assert_allclose(weights, expected, atol=1e-12)
    if mpi.rank() == 0:
        print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}")
        print(f"{mpi.size()} ranks agree with one process on the joined batch")


if __name__ == "__main__":
    main()
