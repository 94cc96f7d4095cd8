"""The programs of the GPU benchmarks. They are NumPy functions, which are given CuPy arrays."""

from dataclasses import replace

import numpy as np

from benches.suite import PROGRAMS
from benches.suite.program import Arguments, Array, Program


def _resized(name: str, tiny: int, full: int) -> Program:
    return replace(PROGRAMS[name], small=tiny, large=full)


def _random(*shapes: tuple[int, ...] | int, scale: float = 1) -> Arguments:
    random = np.random.default_rng(0)
    return tuple(scale * random.standard_normal(shape, dtype=np.float32) for shape in shapes)


def solve_to_tolerance(matrix: Array, b: Array, tolerance: float) -> Array:
    """Conjugate gradients with its own test of convergence."""
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    norm = residual @ residual
    while norm > tolerance:
        product = matrix @ direction
        alpha = norm / (direction @ product)
        x += alpha * direction
        residual -= alpha * product
        new_norm = residual @ residual
        direction = residual + (new_norm / norm) * direction
        norm = new_norm
    return x


def solve_arguments(n: int) -> Arguments:
    return *PROGRAMS["conjugate_gradients"].make_arguments(n)[:2], 1e-20


def rnn(inputs: Array, state: Array, w_in: Array, w_state: Array, bias: Array) -> Array:
    """A gated recurrent unit, on one sequence."""
    n = len(state)
    for step in range(len(inputs)):
        fed, kept = w_in @ inputs[step] + bias, w_state @ state
        reset = 1 / (1 + np.exp(-(fed[:n] + kept[:n])))
        update = 1 / (1 + np.exp(-(fed[n : 2 * n] + kept[n : 2 * n])))
        state = update * state + (1 - update) * np.tanh(fed[2 * n :] + reset * kept[2 * n :])
    return state


def rnn_arguments(n: int) -> Arguments:
    return *_random((16, n), n), *_random((3 * n, n), (3 * n, n), 3 * n, scale=n**-0.5)


def gated_sum(x: Array, y: Array) -> Array:
    return np.maximum(0.5 * x + y, 0) * y - x


def squared_distance(x: Array, y: Array) -> Array:
    return ((x - y) ** 2).sum()


def laplacian(u: Array) -> Array:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def tower(x: Array, layers: Array) -> Array:
    return np.tanh(np.tanh(np.tanh(x @ layers[0]) @ layers[1]) @ layers[2])


def branchy_network(x: Array, weights: Array) -> Array:
    """Blocks of four towers side by side, on a batch of one."""
    for block in range(len(weights)):
        x = x + sum([tower(x, weights[block, branch]) for branch in range(4)]) / 4
    return x


def branchy_arguments(n: int) -> Arguments:
    return *_random((1, n)), *_random((4, 4, 3, n, n), scale=n**-0.5)


def one_kernel(x: Array, y: Array) -> Array:
    return 2 * x + y


# The small size only shows that a program works.
LAUNCH_BOUND = (
    _resized("conjugate_gradients", 32, 512),
    Program(solve_to_tolerance, "other", solve_arguments, small=8, large=512),
    _resized("jacobi_2d", 6, 128),
    _resized("fdtd_2d", 6, 128),
    _resized("heat_3d", 5, 32),
    Program(rnn, "other", rnn_arguments, small=4, large=256),
)
BANDWIDTH_BOUND = (
    Program(gated_sum, "elementwise", lambda n: _random(n, n), small=8, large=2**26),
    Program(squared_distance, "other", lambda n: _random(n, n), small=8, large=2**26),
    Program(laplacian, "stencil", lambda n: _random((n, n)), small=6, large=8192),
    _resized("softmax", 8, 8192),
    _resized("layer_norm", 8, 8192),
)
BRANCHY = Program(branchy_network, "other", branchy_arguments, small=4, large=256)
ONE_KERNEL = Program(one_kernel, "elementwise", lambda n: _random(n, n), small=8, large=256)
# If time runs out, it is the last that are missing.
ALL = (ONE_KERNEL, *BANDWIDTH_BOUND, *LAUNCH_BOUND, BRANCHY)
