"""Python's built-ins and the math module, on scalars that only a run knows."""

import itertools
import math

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values
from sources import function_from

FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -3.0, 1e3, -1e3, 1.7e308, math.inf, -math.inf, math.nan]
INTS = [0, 1, -1, 7, -12, 18, 2**31, 2**52 + 2**27, 2**62 - 1, 2**63 - 1]
UNARY = """acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs
    isfinite isinf isnan log log10 log1p log2 radians sin sinh sqrt tan tanh""".split()  # noqa: SIM905


def assert_like_python(expression, values, convert, allows=()):
    """The expression of `a` and `b`, in a loop, on all pairs of the values."""
    program = function_from(f"""
def program(x, once):
    for _ in range(once[0]):
        a, b = {convert}(x[0]), {convert}(x[1])
        result = {expression}
    return result
""")
    jitted, once = ab.jit(program, strict=True), np.array([1])
    for pair in itertools.product(values, values if "b" in expression else values[:1]):
        x = np.array(pair)
        try:
            expected = program(x, once)
        except (ValueError, ArithmeticError) as failure:
            with pytest.raises(type(failure)):
                jitted(x, once)
            continue
        if type(expected) is int and not -(2**63) <= expected < 2**63:
            with pytest.raises(OverflowError):
                jitted(x, once)
            continue
        actual = jitted(x, once)
        assert type(actual) is type(expected), pair
        assert_same_values(actual, expected, exact=False, path=str(pair))
    assert [it.op for it in jitted.explain(x, once).fallbacks] == list(allows)


@pytest.mark.parametrize(
    "expression",
    [
        *(f"math.{it}(a)" for it in UNARY),
        *(
            f"math.{it}(a, b)"
            for it in ("atan2", "copysign", "fmod", "hypot", "isclose", "log", "pow")
        ),
        *("math.pow(2, a)", "math.log(a, 2)", "math.isclose(a, b, rel_tol=0.5, abs_tol=1)"),
        *("min(a, b)", "max(a, b, 1.0)", "max(a, 0)", "min([a, b])", "abs(a)", "bool(a)"),
        *("abs(complex(a, b))", "(complex(a % 7, b % 9) ** 3).imag"),
        *("a / b", "a // b", "divmod(a, b)[1]"),
        *("(a * a + b**2) ** 1.5", "(abs(a) / 3) ** -0.5", "(math.sqrt(a) if b else 2) ** 0.5"),
    ],
)
def test_floats(expression):
    assert_like_python(expression, FLOATS, "float")


@pytest.mark.parametrize("name", ["int", "round", "math.floor", "math.ceil", "math.trunc"])
def test_floats_become_ints(name):
    assert_like_python(f"{name}(a)", [*FLOATS, -2.5, 3.5, 2.0**63], "float")


@pytest.mark.parametrize(
    "expression",
    [
        *("a * b", "a + b", "a // b", "divmod(a, b)[1]", "min(a, b)", "max(a, 3)", "float(a)"),
        *("math.gcd(a, b)", "math.isqrt(a)", "math.floor(a)", "round(a)", "math.sqrt(a)"),
        *("(a & 255) << 55", "(a & 255) << 56", "(a % 2**21) ** 3", "(a % 2**22) ** 3"),
        *("(a >> 1) + (b >> 1)", "(a % 8 | b % 9) * 2**60", "abs(a) - min(b, 0)"),
    ],
)
def test_ints_are_exact_or_raise(expression):
    assert_like_python(expression, INTS, "int")


@pytest.mark.parametrize(
    ("expression", "op"), [("math.gamma(a)", "gamma"), ("round(a, 1)", "round")]
)
def test_the_rest_is_called_from_the_plan(expression, op):
    assert_like_python(expression, FLOATS, "float", [op])


@pytest.mark.parametrize(
    "expression",
    [
        "sum(x)",
        "sum(x, 0.5)",
        "sum(x.reshape(6, 2))",
        "sum(x[: k[0]])",
        "len(x[: k[0]])",
        "min(x), max(x), any(x > 9), all(x > -9), all(x)",
        "sum(x[i] * i for i in range(k[0]))",
        "sum([a * b for a, b in zip(x, x[1:]) if a > 0 if b])",
        "sum(sum(x[j] for j in range(i)) for i in range(k[0]))",
        "max(abs(x[i]) for i in range(k[0] + 1)), min(v for v in x if v > k[0])",
        "sum(v * v for v in x[: k[0]]) ** 0.5",
        "max(range(k[0], 12), key=lambda i: abs(x[i])), min(range(11, 0, -1), key=x.__getitem__)",
        "min(range(k[0], 11), key=lambda i: x[i] % 2)",
        "sum(i * v + j for (i, j), v in np.ndenumerate(x.reshape(3, 4)))",
        "any(x[i] > 8 for i in range(99)), all(x[i] < 8 for i in range(99))",
    ],
)
@pytest.mark.parametrize("count", [0, 7])
def test_built_ins_that_go_through_items_are_loops(expression, count):
    x = np.array([3, -1, 4, 1, -5, 9, 2, 6, 0, 3, 5, 8], np.float32)
    program = function_from(f"def program(x, k): return {expression}")
    report = assert_agrees(program, x, k := np.array([count])).explain(x, k)
    assert all(it.is_rolled for it in report.loops) and not report.fallbacks


@pytest.mark.parametrize(
    "update",
    ["s -= 1.0", "s += float(v)", "s, t = t, s", "s = s * t", "s = -2.0 if v else s", "s = t**3"],
)
def test_the_root_of_what_may_be_negative_is_complex(update):
    program = function_from(f"""
def program(x):
    s, t = 1.0, -2.0
    for v in x:
        {update}
    return s**0.5
""")
    assert type(ab.jit(program)(np.array([1.0, -9.0, 4.0, -2.0, 0.0]))) is complex


def test_pow_takes_a_modulus():
    def program(x):
        for i in range(9):
            x[i] = pow(i, 5, 7)

    x = np.zeros(9)
    assert [it.is_rolled for it in assert_agrees(program, x).explain(x).loops] == [True]


def test_an_unsigned_index_never_counts_from_the_end():
    def program(x, k):
        for i in range(9):
            x[k[0]] = i

    x = np.zeros(3)
    with pytest.raises(OverflowError):
        ab.jit(program, strict=True)(x, np.array([2**64 - 1], np.uint64))
    assert not x.any()


def test_the_largest_of_nothing_is_an_error():
    with pytest.raises(ValueError, match="empty sequence"):
        ab.jit(lambda x: max(it for it in x if it > 5), strict=True)(np.ones(9))
