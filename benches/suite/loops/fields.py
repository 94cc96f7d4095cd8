"""Grids, images and orbits."""

import math

import numpy as np

from benches.suite.program import Arguments, Array, Program


def gauss_seidel(start: Array, sweeps: int) -> Array:
    u = start.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def gauss_seidel_arguments(n: int) -> Arguments:
    return np.random.default_rng(0).random((n, n)), 10


def pressure_solve(source: Array, tolerance: float) -> tuple[Array, int]:
    """Jacobi iterations for Poisson's equation, until the pressure stops changing."""
    p = np.zeros_like(source)
    change, iterations = 1.0, 0
    while change > tolerance:
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (
            old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - source[1:-1, 1:-1]
        )
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        change = np.abs(p - old).max()
        iterations += 1
    return p, iterations


def pressure_arguments(n: int) -> Arguments:
    source = np.zeros((n, n))
    source[n // 4, n // 4], source[3 * n // 4, 3 * n // 4] = 1, -1
    return source, 1e-5


def direct_convolution(image: Array, weights: Array) -> Array:
    rows, columns = weights.shape
    result = np.empty((image.shape[0] - rows + 1, image.shape[1] - columns + 1))
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            total = 0.0
            for a in range(rows):
                for b in range(columns):
                    total += image[i + a, j + b] * weights[a, b]
            result[i, j] = total
    return result


def windowed_convolution(image: Array, weights: Array) -> Array:
    rows, columns = weights.shape
    result = np.empty((image.shape[0] - rows + 1, image.shape[1] - columns + 1))
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            result[i, j] = np.sum(image[i : i + rows, j : j + columns] * weights)
    return result


def convolution_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    return random.random((n, n)), random.standard_normal((5, 5))


def mandelbrot_with_masks(c: Array, limit: int) -> Array:
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, np.int64)
    for step in range(limit):
        inside = z.real**2 + z.imag**2 < 4.0
        counts[inside] = step
        z[inside] = z[inside] * z[inside] + c[inside]
    return counts


def mandelbrot_by_points(c: Array, limit: int) -> Array:
    counts = np.zeros(c.shape, np.int64)
    for point in range(len(c)):
        x = y = 0.0
        count = 0
        while count < limit and x * x + y * y < 4.0:
            x, y = x * x - y * y + c[point].real, 2.0 * x * y + c[point].imag
            count += 1
        counts[point] = count
    return counts


def mandelbrot_arguments(n: int) -> Arguments:
    plane = np.linspace(-2, 0.6, n) + 1j * np.linspace(-1.2, 1.2, n)[:, np.newaxis]
    return plane.ravel(), 40


def pendulum(angle: float, dt: float, steps: int) -> Array:
    """The leapfrog method."""
    path = np.empty(steps)
    speed = 0.0
    for step in range(steps):
        speed -= dt * math.sin(angle)
        angle += dt * speed
        path[step] = angle
    return path


def pendulum_arguments(n: int) -> Arguments:
    return 1.0, 1e-3, n


PROGRAMS = (
    Program(gauss_seidel, "other", gauss_seidel_arguments, small=10, large=300),
    Program(pressure_solve, "other", pressure_arguments, small=10, large=64),
    Program(direct_convolution, "other", convolution_arguments, small=14, large=400),
    Program(windowed_convolution, "other", convolution_arguments, small=14, large=400),
    Program(mandelbrot_with_masks, "other", mandelbrot_arguments, small=10, large=300),
    Program(mandelbrot_by_points, "other", mandelbrot_arguments, small=10, large=300),
    Program(pendulum, "other", pendulum_arguments, small=100, large=200_000),
)
