"""Numerical methods built on reductions and matrix-vector products."""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def conjugate_gradients(matrix: Array, b: Array, iterations: int) -> Array:
    """A fixed number of iterations towards the solution of `matrix @ x = b`."""
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    norm = residual @ residual
    for _ in range(iterations):
        product = matrix @ direction
        alpha = norm / (direction @ product)
        x += alpha * direction
        residual -= alpha * product
        new_norm = residual @ residual
        direction = residual + (new_norm / norm) * direction
        norm = new_norm
    return x


def conjugate_gradients_arguments(n: int) -> Arguments:
    # An exponential covariance is positive definite, and slow enough to converge that the
    # residual stays far from zero. Capping the distance keeps subnormals out of the corners.
    index = np.arange(n)
    distance = np.abs(index[:, np.newaxis] - index)
    matrix = np.exp(-np.minimum(distance, 400) / 2) + 0.05 * np.eye(n)
    return matrix, np.random.default_rng(0).standard_normal(n), 20


def n_body(
    position: Array, velocity: Array, mass: Array, softening: float, dt: float, steps: int
) -> None:
    """Gravity between all pairs, integrated by the symplectic Euler method."""
    for _ in range(steps):
        separation = position[np.newaxis, :, :] - position[:, np.newaxis, :]
        distance_squared = (separation**2).sum(axis=2) + softening**2
        pull = mass * distance_squared**-1.5
        velocity += dt * (separation * pull[:, :, np.newaxis]).sum(axis=1)
        position += dt * velocity


def n_body_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    position, velocity = random.standard_normal((n, 3)), 0.3 * random.standard_normal((n, 3))
    return position, velocity, random.uniform(0.5, 1.5, n) / n, 0.1, 0.01, 2


PROGRAMS = (
    Program(conjugate_gradients, "other", conjugate_gradients_arguments, small=100, large=4500),
    Program(n_body, "other", n_body_arguments, small=48, large=900, state_count=2),
)
