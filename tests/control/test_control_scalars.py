"""Python's own functions and powers, on the scalars that loops carry."""

import itertools
import math

import numpy as np
import pytest
from test_control import ramp

import anabranch as ab
from agreement import assert_agrees, assert_same_values


def assert_same_outcomes(program, cases, exact=True):
    jitted = ab.jit(program, strict=True)
    for case in cases:
        try:
            expected = program(*case)
        except (ArithmeticError, ValueError) as cause:
            with pytest.raises(type(cause)):
                jitted(*case)
        else:
            result = jitted(*case)
            assert type(result) is type(expected), case
            assert_same_values(result, expected, exact=exact)
    assert jitted.explain(*cases[0]).fallbacks == []


@pytest.mark.parametrize("extreme", [max, min])
@pytest.mark.parametrize(
    "items",
    [
        lambda x: (x[0], x[1]),
        lambda x: (float(x[0]), float(x[1]), x[2]),
        lambda x: (0, x[0], np.float32(1)),
        lambda x: (x[0] > 0, x[1] > 0),
    ],
)
def test_max_and_min_keep_the_first_of_equals_with_its_type(extreme, items):
    triples = itertools.product([0.0, -0.0, 1.0, -1.0, np.nan], repeat=3)
    assert_same_outcomes(lambda x: extreme(*items(x)), [(np.array(it),) for it in triples])


def test_a_numpy_scalar_on_the_left_of_a_test():
    def program(x):
        return ab.while_loop(lambda it: np.finfo(float).eps < it.max(), lambda it: it / 9, x)

    assert_agrees(program, ramp())


def test_a_time_step_is_cut_short_at_the_end():
    def program(y, dt, end):
        def step(state):
            t, y, h = state
            h = min(h, end - t, 1 / max(np.abs(y).max(), 1e-9))
            return t + h, y - h * y, h * 1.5

        return ab.while_loop(lambda state: state[0] < end, step, (0.0, y, dt))

    assert_agrees(program, ramp(), 0.1, 2.0)


@pytest.mark.parametrize("whole", [round, math.floor, math.ceil])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_to_an_int(whole, dtype):
    values = [0.5, 1.5, -2.5, -0.0, 2.7, 1e15, np.inf, np.nan]

    def program(x):
        return ab.fori_loop(0, 1, lambda i, _: whole(x[i]), 0)

    assert_same_outcomes(program, [(np.array([it], dtype),) for it in values])


@pytest.mark.parametrize(
    "power",
    [
        lambda i, t: i**0.5,
        lambda i, t: (i + 1) ** -0.6,
        lambda i, t: i**-0.5,
        lambda i, t: 0.5**t,
        lambda i, t: 10**t,
        lambda i, t: t**3.0,
        lambda i, t: t**-2.0,
    ],
)
def test_powers_that_cannot_be_complex(power):
    def program(x):
        return ab.fori_loop(0, 3, lambda i, total: total + power(i, float(x[0])), 0.0)

    values = [1.5, -2.0, 0.0, 1e200, -1e200, np.inf, -np.inf, np.nan]
    assert_same_outcomes(program, [(np.array([it]),) for it in values], exact=False)


def test_a_bound_that_keeps_changing_is_fixed_if_a_slice_needs_it():
    def windows(x, count):
        return ab.fori_loop(0, count, lambda i, total: total + x[i : i + 3].sum(), x[0])

    assert_same_outcomes(windows, [(ramp(12), it) for it in (3, 4, 5, 6, np.int64(7), 0)])
