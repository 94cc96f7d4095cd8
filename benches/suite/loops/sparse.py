"""Banded and sparse matrices, and other loops that index by loaded values."""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def tridiagonal(below: Array, diagonal: Array, above: Array, b: Array) -> Array:
    """The Thomas algorithm."""
    n = len(b)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = above[0] / diagonal[0], b[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        x[i] = (b[i] - below[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def tridiagonal_arguments(n: int) -> Arguments:
    below, diagonal, above, b = np.random.default_rng(0).random((4, n))
    return below, diagonal + 3, above, b


def csr_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * x[columns[at]]
        y[row] = total
    return y


def csr_product_by_rows(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = values[first:last] @ x[columns[first:last]]
    return y


def csr_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    starts = np.concatenate([[0], np.cumsum(random.integers(0, 32, n))])
    columns = random.integers(0, n, starts[-1])
    return starts, columns, random.standard_normal(starts[-1]), random.standard_normal(n)


def deposit(positions: Array, charges: Array, cells: int) -> Array:
    """Shares each particle's charge between its two nearest grid points."""
    density = np.zeros(cells + 1)
    for p in range(len(positions)):
        x = positions[p] * cells
        cell = int(x)
        density[cell] += charges[p] * (cell + 1 - x)
        density[cell + 1] += charges[p] * (x - cell)
    return density


def deposit_arguments(n: int) -> Arguments:
    positions, charges = np.random.default_rng(0).random((2, n))
    return positions, charges, max(n // 100, 4)


PROGRAMS = (
    Program(tridiagonal, "other", tridiagonal_arguments, small=50, large=200_000),
    Program(csr_product, "other", csr_arguments, small=30, large=50_000),
    Program(csr_product_by_rows, "other", csr_arguments, small=30, large=50_000),
    Program(deposit, "other", deposit_arguments, small=100, large=500_000),
)
