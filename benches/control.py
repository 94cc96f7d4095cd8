"""Branches and loops inside the plan, beside NumPy and JAX."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np

import anabranch as ab
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

ITERATIONS = 20_000
UNROLLED = 500


def exchange(x: Any, y: Any) -> None:
    """Two tiny kernels. Each reads the other's writes at other positions, so they never fuse."""
    x[1:-1] = y[2:] - y[:-2]
    y[1:-1] = x[2:] - x[:-2]


def unrolled(x: Any, y: Any) -> None:
    for _ in [None] * UNROLLED:  # A loop over a list is unrolled.
        exchange(x, y)


def counted(x: Any, y: Any) -> None:
    ab.fori_loop(0, ITERATIONS, lambda _, it: exchange(x, y), None)


def tested(x: Any, y: Any) -> None:
    ab.while_loop(lambda it: it < ITERATIONS, lambda it: exchange(x, y) or it + 1, 0)


def measure_overheads() -> dict[str, float]:
    """What an iteration of instructions costs beyond its kernels' time in straight-line code."""
    x, y = np.zeros(6), np.zeros(6)
    programs = {"unrolled": unrolled, "fori_loop": counted, "while_loop": tested}
    calls = {name: partial(ab.jit(it, strict=True), x, y) for name, it in programs.items()}
    with mock.patch.dict(os.environ, ANABRANCH_NESTS="0"):
        for call in calls.values():
            call()
    seconds = time_interleaved(calls)
    kernel = seconds.pop("unrolled") / (2 * UNROLLED)
    kernels = {"fori_loop": 2, "while_loop": 4}  # Its test and its counter are kernels too.
    return {name: it / ITERATIONS - kernels[name] * kernel for name, it in seconds.items()}


def halve_and_add(flow: Any, xp: Any, x: Any) -> Any:
    return flow.fori_loop(0, ITERATIONS, lambda _, it: it * 0.5 + 1, x)


def converge(flow: Any, xp: Any, target: Any) -> Any:
    """A fixed-point iteration that takes shorter steps while it is far off."""

    def body(state: Any) -> Any:
        x, _ = state
        residual = target - x - 0.1 * x * x * x
        error = xp.abs(residual).max()
        x = flow.cond(error > 0.1, lambda: x + 0.02 * residual, lambda: x + 0.1 * residual)
        return x, error

    return flow.while_loop(lambda it: it[1] > 1e-10, body, (xp.zeros_like(target), xp.inf))[0]


def conjugate_gradients(flow: Any, xp: Any, matrix: Any, b: Any) -> Any:
    """`matrix` is dense, or else the diagonal of a periodic tridiagonal matrix."""

    def times(p: Any) -> Any:
        return matrix @ p if matrix.ndim == 2 else matrix * p - xp.roll(p, 1) - xp.roll(p, -1)

    def body(state: Any) -> Any:
        x, r, p, square = state
        q = times(p)
        step = square / (p @ q)
        x, r = x + step * p, r - step * q
        new_square = r @ r
        return x, r, r + (new_square / square) * p, new_square

    limit = 1e-20 * (b @ b)
    return flow.while_loop(lambda it: it[3] > limit, body, (xp.zeros_like(b), b, b, b @ b))[0]


def dense_system(size: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    root = random.standard_normal((size, size))
    return root @ root.T / size + 0.3 * np.eye(size), random.standard_normal(size)


def banded_system(size: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    return 2.2 + random.random(size), random.standard_normal(size)


def measure(program: Callable[..., Any], *arrays: Any) -> dict[str, float]:
    plain = partial(program, ab, np)
    ours = ab.jit(lambda *args: program(ab, np, *args), strict=True)
    theirs = jax.jit(partial(program, jax.lax, jax.numpy))
    placed = jax.device_put(arrays)
    calls = {
        "anabranch": lambda: ours(*arrays),
        "NumPy": lambda: plain(*arrays),
        "JAX": lambda: theirs(*placed).block_until_ready(),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), plain(*arrays), rtol=1e-6, atol=1e-8)
    return time_interleaved(calls, rounds=3)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    tiny = {name: it / ITERATIONS for name, it in measure(halve_and_add, np.ones(4)).items()}
    branching = measure(converge, np.linspace(0, 2, 64))
    solvers = {
        f"Conjugate gradients, {name} {size:,}": measure(conjugate_gradients, *system(size))
        for name, system, sizes in (
            ("dense", dense_system, (32, 256, 2048)),
            ("banded", banded_system, (64, 10_000, 1_000_000)),
        )
        for size in sizes
    }
    rows = {"An iteration of `x * 0.5 + 1`, 4": tiny, "Convergence with a branch, 64": branching}
    rows |= solvers
    print_table(
        ["Program", *branching],
        ([name, *map(format_seconds, times.values())] for name, times in rows.items()),
    )
    targets = [
        Target(f"An iteration of {name}: under 50 ns plus kernels", format_seconds(it), it < 50e-9)
        for name, it in measure_overheads().items()
    ]
    gain = branching["NumPy"] / branching["anabranch"]
    targets.append(Target("Convergence with a branch: 10x NumPy", format_ratio(gain), gain >= 10))
    for name, times in solvers.items():
        gain = times["JAX"] / times["anabranch"]
        targets.append(Target(f"{name}: ahead of JAX", format_ratio(gain), gain > 1))
    print_targets(targets)


if __name__ == "__main__":
    main()
