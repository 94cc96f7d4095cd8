"""Sample arrays, and the check that many NumPy expressions are native and right."""

import warnings

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees

LAYOUTS = {
    "C": lambda array: array,
    "F": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[::-1][..., ::2],
    "permuted": lambda array: np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0),
}
VARIANTS = [("f8", "C"), ("f4", "F"), ("i2", "strided"), ("c16", "permuted")]
MORE_VARIANTS = [*VARIANTS, ("f2", "C"), ("?", "F")]


def sample(shape, dtype="f8", layout="C", seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iub":
        values = random.integers(*{"i": (-9, 10), "u": (0, 19), "b": (0, 2)}[dtype.kind], shape)
    else:
        values = random.standard_normal(shape)
        if dtype.kind == "c":
            values = values + 1j * random.standard_normal(shape)
    array = np.asarray(values).astype(dtype)
    return LAYOUTS[layout](array) if array.ndim else array


def function_of(expressions, names):
    """A function that returns a dict, so that a failure names its expression."""
    lines = [line.strip() for line in expressions.strip().splitlines()]
    items = ", ".join(f"{line!r}: ({line})" for line in lines)
    return eval(f"lambda {', '.join(names)}: {{{items}}}", {"np": np})


def assert_native(expressions, *, exact=True, **arguments):
    """Each line is one expression in the arguments."""
    assert_runs_natively(function_of(expressions, arguments), *arguments.values(), exact=exact)


def assert_runs_natively(function, *arguments, exact=True):
    with warnings.catch_warnings():
        # Kernels do not repeat NumPy's warnings, such as those about empty slices.
        warnings.simplefilter("ignore", RuntimeWarning)
        jitted = assert_agrees(function, *arguments, exact=exact)
    fallbacks = jitted.explain(*arguments).fallbacks
    assert not fallbacks, fallbacks


def assert_same_error(expression, **arguments):
    function = function_of(expression, arguments)
    with pytest.raises((ValueError, IndexError, TypeError, ZeroDivisionError)) as expected:
        function(*arguments.values())
    with pytest.raises(expected.type) as actual:
        ab.jit(function, strict=True)(*arguments.values())
    assert isinstance(actual.value, ab.Error)
