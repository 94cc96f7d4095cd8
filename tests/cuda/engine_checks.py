"""Compares a function on the GPU with the same function in NumPy."""

import numpy as np

import anabranch as ab

ORDERS = [{}, {"seed": 1}, {"seed": 2}]
"""For `open_gpu`: the real GPU if there is one, and other interleavings in the simulator."""


def on_device(gpu, values):
    return [gpu.to_device(it) if isinstance(it, np.ndarray) else it for it in values]


def on_host(gpu, value):
    if isinstance(value, tuple | list):
        return [on_host(gpu, it) for it in value]
    return gpu.to_host(value) if isinstance(value, gpu.cupy.ndarray) else value


def assert_matches(gpu, jitted, function, *arguments, rtol=0.0):
    """In results and in what becomes of the arguments."""
    copies = [it.copy() if isinstance(it, np.ndarray) else it for it in arguments]
    moved = on_device(gpu, arguments)
    found, expected = jitted(*moved), function(*copies)
    found, expected = (it if isinstance(it, tuple) else (it,) for it in (found, expected))
    for ours, theirs in zip(on_host(gpu, [*found, *moved]), [*expected, *copies], strict=True):
        if theirs is None:
            assert ours is None
        else:
            scale = np.abs(theirs).max(initial=0) if rtol else 0
            np.testing.assert_allclose(ours, theirs, 0, rtol * scale, strict=True)


def check(gpu, function, *calls, rtol=0.0, **options):
    """Each call is a tuple of arguments, and all share one plan. Gives its report."""
    jitted = ab.jit(function, strict=True, **options)
    for arguments in calls:
        assert_matches(gpu, jitted, function, *arguments, rtol=rtol)
    assert jitted.cache_info().misses == 1
    return jitted.explain(*on_device(gpu, calls[0]))


def ramp(*shape, dtype=float):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)
