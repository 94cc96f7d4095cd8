"""The dtypes, types and errors that come of mixing arrays with every kind of scalar."""

import itertools

import numpy as np
import pytest

from agreement import assert_agrees
from differential import assert_same_outcomes
from function_checks import assert_native, sample

DTYPES = ["?", "i1", "u1", "i8", "u8", "f2", "f4", ">f8", "c8"]
OPERANDS = ["b", "b[0]", "b[0, ...]", "b[0].item()", "2", "-1", "300", "0.5", "True", "n", "s"]
# By the last call, `n` has changed often enough to be a run-time value.
SCALARS = [(1, 0.5), (3, 2.0), (4, -1.5), (5, 0.0), (2, 300.0), (300, 1.0)]


def calls_with(first, second):
    return [(sample(3, first), sample(3, second, seed=1), n, s) for n, s in SCALARS]


@pytest.mark.parametrize(
    "form",
    [
        "a + {}",
        "a // {}",
        "a < {}",
        "a[0] * {}",
        "a += {}; a",
        "np.where(a, a, {})",
        "np.multiply(a, {}, a)",
        "a[1] = {}; a",
        "a[[1, 0, 2]] = {}; a",
        "np.array([{0}, {0}], a.dtype)",
    ],
)
def test_every_kind_of_operand_promotes_and_converts_as_in_numpy(form):
    others = itertools.cycle(DTYPES[:-1])
    for dtype, operand in itertools.product(DTYPES, OPERANDS):
        calls = calls_with(dtype, next(others))
        calls = calls if operand in ("n", "s") else calls[:1]
        assert_same_outcomes(form.format(operand), "a, b, n, s", calls, reference=True)


def test_every_ufunc_picks_numpys_loop():
    ufuncs = {it for it in vars(np).values() if isinstance(it, np.ufunc) and it is not np.isnat}
    pairs = [("?", "?"), ("i1", "u1"), ("i8", "f2"), ("u1", "c8"), (">f8", "f4")]
    for ufunc, pair in itertools.product(sorted(ufuncs, key=str), pairs):
        source = f"np.{ufunc.__name__}({', '.join('ab'[: ufunc.nin])})"
        assert_same_outcomes(source, "a, b, n, s", calls_with(*pair)[:1], reference=True)


@pytest.mark.parametrize(
    "source",
    [
        "a * (1j * b[0]), 1j + b[0], 1j / b[0]",
        "a == None, a != 'text', b[0] == None",
        "a + range(3)",
        "(a > 0) ** n",
        "np.real(2), np.imag(s), np.real(np.float32(s)), np.imag(b[0].item())",
        "(a[0] > 0).item().real",
        "np.transpose(float(b[0])), np.reshape(np.float32(s), ())",
    ],
)
def test_python_operands_keep_their_meaning(source):
    assert_same_outcomes(source, "a, b, n, s", calls_with("f4", "f8"))


@pytest.mark.parametrize(
    "statement",
    ["a[0] = b[0]", "a[:] = b[0]", "a[[0]] = b[0]", "a[a == 0] = b[0]", "a[:] = [b[0], 1]"],
)
@pytest.mark.parametrize("values", [np.array([np.nan]), np.array([300])], ids=["NaN", "large"])
def test_a_scalar_that_does_not_fit_raises_only_where_numpy_checks_it(statement, values):
    assert_same_outcomes(f"{statement}; a", "a, b", [(np.zeros(2, np.int8), values)])


def test_arithmetic_on_python_complex_numbers_from_arrays_has_kernels():
    a, b = sample(3, "f4"), sample(3)
    assert_native(
        "np.exp(-(1j * b[0]) * s / 2 * a) + (2j / b[1] - 1)", exact=False, a=a, b=b, s=0.5
    )


def test_a_run_time_exponent_of_one_half_is_a_square_root():
    assert_agrees(lambda x, exponent: x**exponent, np.array([-np.inf, -0.0, 2.0]), 0.5)
