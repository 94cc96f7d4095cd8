"""Numba versions: the NumPy source itself, with only the functions Numba rejects rewritten.

Numba has no `axis` for roll, max, mean or var, no `keepdims` and no batched matrix product.
Its parallel loops also cannot broadcast an axis of length one.
"""

import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np

from benches.suite.program import Array


@numba.vectorize(["float64(float64)"])
def erf(x: float) -> float:
    return math.erf(x)


def periodic_laplacian(field: Array) -> Array:
    rows, columns = field.shape
    result = np.empty_like(field)
    for i in numba.prange(rows):
        row, above, below = field[i], field[(i + rows - 1) % rows], field[(i + 1) % rows]
        for j in range(columns):
            right = row[j + 1] if j + 1 < columns else row[0]
            result[i, j] = above[j] + below[j] + row[j - 1] + right - 4 * row[j]
    return result


def softmax(x: Array) -> Array:
    result = np.empty_like(x)
    for i in numba.prange(len(x)):
        exponentials = np.exp(x[i] - x[i].max())
        result[i] = exponentials / exponentials.sum()
    return result


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    result = np.empty_like(x)
    for i in numba.prange(len(x)):
        result[i] = gain * (x[i] - x[i].mean()) / np.sqrt(x[i].var() + 1e-5) + bias
    return result


def mlp_training_step(
    w1: Array, b1: Array, w2: Array, b2: Array, x: Array, targets: Array, rate: float
) -> np.floating:
    # Numba would promote float32 to float64 on meeting a Python scalar, and then refuse the `@`.
    count, step, zero = np.float32(len(x)), np.float32(rate), np.float32(0)
    hidden = np.maximum(x @ w1 + b1, zero)
    probabilities = softmax(hidden @ w2 + b2)
    loss = -(targets * np.log(probabilities)).sum() / count
    output_error = (probabilities - targets) / count
    hidden_error = (output_error @ w2.T) * (hidden > zero)
    w2 -= step * (hidden.T @ output_error)
    b2 -= step * output_error.sum(axis=0)
    w1 -= step * (x.T @ hidden_error)
    b1 -= step * hidden_error.sum(axis=0)
    return loss


def attention(queries: Array, keys: Array, values: Array) -> Array:
    result = np.empty_like(values)
    scale = np.float32(queries.shape[-1] ** 0.5)
    for head in range(len(queries)):
        result[head] = softmax(queries[head] @ keys[head].T / scale) @ values[head]
    return result


def heat_3d(temperature: Array, alpha: float, steps: int) -> None:
    # With parallel=True the original's `+=` reads neighbours that it has already overwritten.
    for _ in range(steps):
        old = temperature.copy()
        temperature[1:-1, 1:-1, 1:-1] = old[1:-1, 1:-1, 1:-1] + alpha * (
            old[2:, 1:-1, 1:-1]
            + old[:-2, 1:-1, 1:-1]
            + old[1:-1, 2:, 1:-1]
            + old[1:-1, :-2, 1:-1]
            + old[1:-1, 1:-1, 2:]
            + old[1:-1, 1:-1, :-2]
            - 6 * old[1:-1, 1:-1, 1:-1]
        )


def n_body(
    position: Array, velocity: Array, mass: Array, softening: float, dt: float, steps: int
) -> None:
    for _ in range(steps):
        separation = differences(position, position)
        distance_squared = (separation**2).sum(axis=2) + softening**2
        for i in numba.prange(len(position)):
            velocity[i] -= dt * ((mass * distance_squared[i] ** -1.5) @ separation[i])
        position += dt * velocity


def k_means(centroids: Array, points: Array, iterations: int) -> Array:
    labels = np.empty(len(points), np.int64)
    for _ in range(iterations):
        distances = (differences(points, centroids) ** 2).sum(axis=2)
        members = np.zeros_like(distances)
        for i in numba.prange(len(points)):
            labels[i] = distances[i].argmin()
            members[i, labels[i]] = 1
        totals, counts = members.T @ points, np.maximum(members.sum(axis=0), 1)
        for cluster in range(len(centroids)):
            centroids[cluster] = totals[cluster] / counts[cluster]
    return labels


def differences(left: Array, right: Array) -> Array:
    """`left[:, np.newaxis] - right[np.newaxis]`."""
    result = np.empty((len(left), *right.shape))
    for i in numba.prange(len(left)):
        for j in range(len(right)):
            for k in range(right.shape[1]):
                result[i, j, k] = left[i, k] - right[j, k]
    return result


REWRITES: dict[str, Any] = {
    function.__name__: function
    for function in (erf, periodic_laplacian, softmax, layer_norm, mlp_training_step, attention)
}
PARALLEL_REWRITES = REWRITES | {
    function.__name__: function for function in (heat_3d, n_body, k_means)
}


@functools.cache
def compiled(function: Any, parallel: bool) -> Callable[..., Any]:
    """Return `function` under njit, as if it and each helper it calls had been decorated."""
    function = (PARALLEL_REWRITES if parallel else REWRITES).get(function.__name__, function)
    if not isinstance(function, FunctionType):
        return function
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if callable(namespace.get(name)):
            namespace[name] = compiled(namespace[name], parallel)
    return numba.njit(FunctionType(function.__code__, namespace), parallel=parallel)
