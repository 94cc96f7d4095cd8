"""The programs that only the GPU benchmarks have, for JAX. Each returns a tuple."""

from typing import Any

import jax
import jax.numpy as jnp

from benches import gpu_programs

Array = Any


def solve_to_tolerance(matrix: Array, b: Array, tolerance: float) -> tuple[Array]:
    def iterate(state: Any) -> Any:
        x, residual, direction, norm = state
        product = matrix @ direction
        alpha = norm / (direction @ product)
        residual = residual - alpha * product
        new_norm = residual @ residual
        return x + alpha * direction, residual, residual + (new_norm / norm) * direction, new_norm

    start = jnp.zeros_like(b), b, b, b @ b
    return (jax.lax.while_loop(lambda state: state[3] > tolerance, iterate, start)[0],)


def rnn(inputs: Array, state: Array, w_in: Array, w_state: Array, bias: Array) -> tuple[Array]:
    for row in inputs:
        fed, kept = jnp.split(w_in @ row + bias, 3), jnp.split(w_state @ state, 3)
        reset, update = jax.nn.sigmoid(fed[0] + kept[0]), jax.nn.sigmoid(fed[1] + kept[1])
        state = update * state + (1 - update) * jnp.tanh(fed[2] + reset * kept[2])
    return (state,)


def gated_sum(x: Array, y: Array) -> tuple[Array]:
    return (jnp.maximum(0.5 * x + y, 0) * y - x,)


def squared_distance(x: Array, y: Array) -> tuple[Array]:
    return (gpu_programs.squared_distance(x, y),)


def laplacian(u: Array) -> tuple[Array]:
    return (gpu_programs.laplacian(u),)


def one_kernel(x: Array, y: Array) -> tuple[Array]:
    return (gpu_programs.one_kernel(x, y),)


def branchy_network(x: Array, weights: Array) -> tuple[Array]:
    for block in weights:
        x = x + sum(jnp.tanh(jnp.tanh(jnp.tanh(x @ a) @ b) @ c) for a, b, c in block) / 4
    return (x,)
