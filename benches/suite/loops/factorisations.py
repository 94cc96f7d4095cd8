"""Dense linear algebra, whose loops and slices are triangular."""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def lu(matrix: Array) -> Array:
    """Both factors in one array, without pivoting."""
    a = matrix.copy()
    n = a.shape[0]
    for k in range(n - 1):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def eliminate_with_pivots(matrix: Array) -> Array:
    """The upper factor, by row operations."""
    a = matrix.copy()
    n = a.shape[0]
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
        for i in range(k + 1, n):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return a


def cholesky(matrix: Array) -> Array:
    n = matrix.shape[0]
    lower = np.zeros_like(matrix)
    for i in range(n):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(matrix[i, i] - lower[i, :i] @ lower[i, :i])
    return lower


def triangular_solve(lower: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def gram_schmidt(matrix: Array) -> Array:
    """Makes the rows orthonormal."""
    q = matrix.copy()
    for k in range(q.shape[0]):
        q[k] /= np.sqrt(q[k] @ q[k])
        for j in range(k + 1, q.shape[0]):
            q[j] -= (q[k] @ q[j]) * q[k]
    return q


def durbin(r: Array) -> Array:
    """Solves the Yule-Walker equations."""
    y = np.zeros_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.sum(r[:k][::-1] * y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


def square(n: int) -> Arguments:
    return (np.random.default_rng(0).standard_normal((n, n)),)


def definite(n: int) -> Arguments:
    (root,) = square(n)
    return (root @ root.T / n + np.eye(n),)


def triangular(n: int) -> Arguments:
    (matrix,) = square(n)
    return np.tril(matrix) / n + np.eye(n), matrix[0].copy()


def correlations(n: int) -> Arguments:
    return (1 / np.arange(2.0, n + 2),)


PROGRAMS = (
    Program(lu, "other", definite, small=12, large=400),
    Program(eliminate_with_pivots, "other", square, small=12, large=400),
    Program(cholesky, "other", definite, small=20, large=500),
    Program(triangular_solve, "other", triangular, small=40, large=2000),
    Program(gram_schmidt, "other", square, small=20, large=300),
    Program(durbin, "other", correlations, small=40, large=4000),
)
