"""The error bounds in docs/jit/accuracy.md, which is read here so that it cannot drift.

ANABRANCH_ACCURACY_SAMPLES raises the number of points; `pytest -s` prints the worst errors.
"""

import os
import re
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy import special

from codegen.harness import Kernels, Op, check, edge_values, host, oldest, random_bits, same, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = int(os.environ.get("ANABRANCH_ACCURACY_SAMPLES", 4000))
FLOATS = ("float32", "float64")
BINARY = ("power", "arctan2", "hypot")
EXPONENTS = (-32, -6, -3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1.5, 2, 2.5, 3, 4, 5, 12, 31, 0.3, 40)
PRECISE = {"erf": mpmath.erf, "erfc": mpmath.erfc, "ndtr": mpmath.ncdf}


def documented_bounds():
    page = (Path(__file__).parents[2] / "docs" / "jit" / "accuracy.md").read_text()
    rows = re.findall(r"^\| (`.*?) \| ([\d.]+) \| ([\d.]+) \|", page, re.MULTILINE)
    return {
        name: dict(zip(FLOATS, map(float, bounds), strict=True))
        for names, *bounds in rows
        for name in re.findall(r"`(.*?)`", names)
    }


BOUNDS = documented_bounds()
LITERAL_BOUND = BOUNDS.pop("x ** literal")


def operation(name, dtype):
    return Op(name, (dtype,) * (2 if name in BINARY else 1), dtype)


@cache
def kernels(dtype, target):
    ops = [operation(name, dtype) for name in BOUNDS]
    ops += [Op("power", (dtype, dtype), dtype, exponent) for exponent in EXPONENTS]
    return Kernels(ops, (1, 4), target())


def points(dtype, count, seed=0):
    """The whole range, with extra weight where reductions cancel and where results run out."""
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    signs = random.choice([-1, 1], count)
    bits = random_bits(dtype, count, random)
    groups = [
        edge_values(dtype),
        bits[~np.isnan(bits)],
        *(random.uniform(-limit, limit, count) for limit in (1, 2, 7, 40)),
        signs * 2 ** random.uniform(-60, 35, count),
        signs * (1 + signs[::-1] * 2 ** random.uniform(-limits.nmant, 0, count)),
        np.round(2 ** random.uniform(0, 31, count)) * (np.pi / 2),
        signs * (np.log(limits.max) + random.uniform(-3, 3, count)),
        random.uniform(np.log(limits.smallest_subnormal) - 2, np.log(limits.tiny), count),
        random.uniform(limits.minexp - limits.nmant - 3, limits.maxexp + 1, count),
    ]
    return np.concatenate([group.astype(dtype) for group in groups])


def arguments_for(name, dtype):
    x = points(dtype, COUNT // 20 if name in PRECISE and dtype == "float64" else COUNT)
    if name not in BINARY:
        return [x]
    random, limits = np.random.default_rng(1), np.finfo(dtype)
    if name == "power":  # Exponents that spread the results over the whole range.
        first = abs(x)
        second = random.uniform(limits.minexp - 60, limits.maxexp + 5, len(x)) / np.log2(first)
    else:
        first, second = x, x * random.uniform(-3, 3, len(x))
    return [np.append(x, first), np.append(random.permutation(x), second.astype(dtype))]


def exact(name, arguments):
    x = arguments[0]
    if x.dtype == "float32":
        function = getattr(np, name, None) or getattr(special, name)
        return function(*(argument.astype("float64") for argument in arguments))
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("float64 is checked against long double, which is no wider here")
    if name not in PRECISE:
        function = getattr(np, name, None) or getattr(special, name)
        return function(*(argument.astype(np.longdouble) for argument in arguments))
    result = getattr(special, name)(x).astype(np.longdouble)
    with mpmath.workprec(90):
        for index in np.flatnonzero((abs(x) < 50) & (x != 0)):
            result[index] = np.longdouble(mpmath.nstr(PRECISE[name](float(x[index])), 24))
    return result


@cache
def problem(name, dtype):
    arguments = arguments_for(name, dtype)
    if name == "expit":  # SciPy's formula gives 0 once e^-x overflows, and so does the kernel.
        arguments = [arguments[0][~np.isinf(np.exp(-arguments[0]))]]
    return arguments, exact(name, arguments)


def assert_within(bound, op, arguments, got, expected):
    error = ulps(got, expected)
    print(f"\n{op.name} {op.literal or ''} {op.output}: {error.max():.2f}", end="")
    check(error <= bound, op, arguments, got, expected)


@pytest.mark.parametrize("target", [host, oldest])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BOUNDS)
def test_documented_bound(name, dtype, target):
    op, (arguments, expected) = operation(name, dtype), problem(name, dtype)
    got = kernels(dtype, target)(op, *arguments)
    assert_within(BOUNDS[name][dtype], op, arguments, got, expected)


@pytest.mark.parametrize("target", [host, oldest])
@pytest.mark.parametrize("dtype", FLOATS)
def test_literal_exponents(dtype, target):
    random, limits = np.random.default_rng(2), np.finfo(dtype)
    for exponent in EXPONENTS:
        op = Op("power", (dtype, dtype), dtype, exponent)
        # Results on both sides of overflow and underflow.
        edges = random.uniform(-limits.nmant - 2, 3, COUNT // 4) + limits.minexp
        edges = np.exp2(np.append(edges, -edges) / (exponent or 1)).astype(dtype)
        x = np.append(points(dtype, COUNT // 4), edges)
        expected = exact("power", [x, np.full_like(x, exponent)])
        assert_within(LITERAL_BOUND[dtype], op, [x], kernels(dtype, target)(op, x), expected)


@pytest.mark.parametrize("target", [host, oldest])
@pytest.mark.parametrize("dtype", FLOATS)
def test_round_answers_are_exact(dtype, target):
    limits = np.finfo(dtype)

    def run(name, *arguments):
        arrays = [np.array(argument, dtype, ndmin=1) for argument in arguments]
        return kernels(dtype, target)(operation(name, dtype), *arrays)

    whole = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert (run("exp2", whole) == np.ldexp(1.0, whole)).all()
    assert (run("log2", np.ldexp(1.0, whole)) == whole).all()
    assert (run("power", np.full(len(whole), 2), whole) == np.ldexp(1.0, whole)).all()
    decades = range(-37, 39) if dtype == "float32" else range(-307, 309)
    assert run("log10", [float(f"1e{n}") for n in decades]).tolist() == list(decades)
    powers = [(x, y, x**y) for x in range(2, 2000) for y in range(40) if x**y < 2**limits.nmant]
    bases, exponents, results = np.array(powers).T
    assert (run("power", bases, exponents) == results).all()
    assert (run("power", bases**2, np.full(len(bases), 0.5)) == bases).all()
    assert run("hypot", 3, 4) == 5
    assert run("exp", 0) == run("cos", 0) == run("cosh", 0) == run("erfc", 0) == 1
    assert run("sin", np.pi / 2) == run("tanh", 30) == run("erf", 10) == -run("cos", np.pi) == 1
    assert run("ndtr", 0) == run("expit", 0) == 0.5
    assert (
        run("arccos", -1)
        == run("arctan2", 0, -1)
        == 4 * run("arctan", 1)
        == limits.dtype.type(np.pi)
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_bounded_functions_stay_in_range(dtype):
    x = points(dtype, COUNT)
    for name in ("sin", "cos", "tanh", "erf", "ndtr", "expit"):
        assert not (abs(kernels(dtype, host)(operation(name, dtype), x)) > 1).any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_functions_have_scipys_limits(dtype):
    x = np.array([0.0, -0.0, 1000, -1000, np.inf, -np.inf, np.nan], dtype)
    for name in ("erf", "erfc", "ndtr", "expit"):
        assert same(
            kernels(dtype, host)(operation(name, dtype), x), getattr(special, name)(x)
        ).all()
