"""NumPy's functions that call the user's own."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees

X = np.array([[3.0, -1.0, 4.0], [0.0, -5.0, 9.0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.piecewise(x, [x < 0, x > 3], [lambda v: -v, 7, np.sqrt]),
        lambda x: np.piecewise(x[0], x[0] > 0, [lambda v, a, b: a * v + b], 2, b=x[0, 0]),
        lambda x: np.piecewise(x.T, [x.T > 0, x.T > 3], [x[0, 1], lambda v: 1.0]),
        lambda x: np.piecewise(x.astype(int), [x > 0], [lambda v: v / 2]),
        lambda x: np.piecewise(x, [x > 0, x > 99], [np.cumsum, lambda v: v - v.min()]),
    ],
)
def test_piecewise_has_kernels(function):
    assert assert_agrees(function, X).explain(X).fallbacks == []


def test_a_function_cannot_change_the_conditions_in_a_list():
    def program(x, low, high):
        def spoil(v):
            high[...] = False
            return v + 1

        return np.piecewise(x, [low, high], [spoil, 7.0])

    assert_agrees(program, X, X < 0, X > 3)


def test_piecewise_counts_its_functions():
    with pytest.raises(ValueError, match="either 1 or 2 functions"):
        ab.jit(lambda x: np.piecewise(x, [x > 0], [1, 2, 3]), strict=True)(X)
