"""Each way of running a benchmark program, behind one interface."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import anabranch as ab
from benches.suite.program import Arguments, Array, Program

# Calls the program once on the contender's own state. Returns the state, then the results.
Contender = Callable[[], tuple[Any, ...]]


def in_place(program: Program, function: Callable[..., Any], arguments: Arguments) -> Contender:
    state = arguments[: program.state_count]

    def call() -> tuple[Any, ...]:
        results = function(*arguments)
        if results is None:
            return state
        return state + (results if isinstance(results, tuple) else (results,))

    return call


def with_numpy(program: Program, arguments: Arguments) -> Contender:
    return in_place(program, program.function, arguments)


def with_anabranch(program: Program, arguments: Arguments) -> Contender:
    return in_place(program, ab.jit(program.function, strict=True), arguments)


def with_numba(program: Program, arguments: Arguments, *, parallel: bool) -> Contender:
    from benches.peers.numba_versions import compiled

    return in_place(program, compiled(program.function, parallel), arguments)


def with_jax(program: Program, arguments: Arguments) -> Contender:
    import jax

    from benches.peers import jax_versions

    count = program.state_count
    # Donating the state lets XLA update it in place, as every other contender does.
    function = jax.jit(
        getattr(jax_versions, program.name),
        static_argnums=[i for i, value in enumerate(arguments) if isinstance(value, int)],
        donate_argnums=range(count),
    )
    on_device = [value if isinstance(value, int) else jax.numpy.array(value) for value in arguments]

    def call() -> tuple[Any, ...]:
        outputs = function(*on_device)
        on_device[:count] = outputs[:count]
        # One computation makes all the outputs, so waiting for one waits for all.
        outputs[0].block_until_ready()
        return outputs

    return call


CONTENDERS: dict[str, Callable[[Program, Arguments], Contender]] = {
    "anabranch": with_anabranch,
    "numpy": with_numpy,
    "numba": functools.partial(with_numba, parallel=False),
    "numba parallel": functools.partial(with_numba, parallel=True),
    "jax": with_jax,
}


def agrees(actual: Any, expected: Array) -> bool:
    """Whether two outputs match to about half the digits of their type."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    # Numba returns every floating-point scalar as a Python float.
    if actual.shape != expected.shape or (expected.ndim and actual.dtype != expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance = np.sqrt(np.finfo(expected.dtype).eps) * np.abs(expected).max()
    return bool(np.abs(actual - expected).max() <= tolerance)
