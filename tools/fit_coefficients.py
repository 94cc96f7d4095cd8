"""Derives the constants of the inline maths functions, and prints the module that holds them.

    python tools/fit_coefficients.py > python/anabranch/codegen/llvm/maths/coefficients.py
    ruff format python/anabranch/codegen/llvm/maths/coefficients.py

Fits are weighted least squares at Chebyshev nodes, reweighted towards the minimax fit by Lawson's
rule. The error of each fit, before its coefficients are rounded, goes to standard error.
"""

import sys
from collections.abc import Callable
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 90

Function = Callable[[Any], Any]
PRECISION = {"float32": 24, "float64": 53}
NODES = 120
ROUNDS = 12


def rounded(number: Any, bits: int) -> float:
    with mp.workprec(bits):
        return float(+mp.mpf(number))


def pieces(number: Any, *widths: int) -> tuple[float, ...]:
    """Floats of the given numbers of significant bits, whose sum approaches `number`."""
    parts: list[float] = []
    for bits in widths:
        parts.append(rounded(number - mp.fsum(parts), bits))
    return tuple(parts)


def fit(
    name: str,
    function: Function,
    weight: Function,
    interval: tuple[Any, Any],
    terms: int,
    bottom_terms: int = 0,
    *,
    from_one: bool = False,
) -> tuple[list[Any], list[Any]]:
    """P and Q with Q(0) = 1 that keep weight * (P / Q - function) small; P(0) = 1 if `from_one`."""
    low, high = map(mp.mpf, interval)
    nodes = [(1 - mp.cospi((i + mp.mpf(0.5)) / NODES)) / 2 for i in range(NODES)]
    if bottom_terms:  # The rational fits vary most at their low end.
        nodes = [node**2 for node in nodes]
    points = [low + (high - low) * node for node in nodes]
    values, weights = [function(x) for x in points], [weight(x) for x in points]
    first = int(from_one)
    columns = [[x**i for x in points] for i in range(first, terms)]
    columns += [
        [-y * x**i for x, y in zip(points, values, strict=True)] for i in range(1, bottom_terms)
    ]
    goal = [y - first for y in values]
    emphasis, bottoms = [mp.mpf(1)] * NODES, [mp.mpf(1)] * NODES
    for step in range(ROUNDS):
        scales = [e * (w / q) ** 2 for e, w, q in zip(emphasis, weights, bottoms, strict=True)]
        scaled = [[s * c for s, c in zip(scales, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in scaled])
        solution = list(mp.lu_solve(normal, [mp.fdot(row, goal) for row in scaled]))
        top, bottom = [1] * first + solution[: terms - first], [1, *solution[terms - first :]]
        bottoms = [evaluate(bottom, x) for x in points]
        errors = [
            abs(w * (evaluate(top, x) / q - y))
            for x, y, w, q in zip(points, values, weights, bottoms, strict=True)
        ]
        worst = max(errors)
        if step >= 3:  # The denominator must settle first.
            emphasis = [e * error / worst for e, error in zip(emphasis, errors, strict=True)]
    print(f"{name}, {terms} terms: 2^{float(mp.log(worst, 2)):.1f}", file=sys.stderr)
    return top, bottom


def evaluate(coefficients: list[Any], x: Any) -> Any:
    return mp.fsum(c * x**i for i, c in enumerate(coefficients))


def exp_rest(r: Any) -> Any:
    return (mp.expm1(r) - r) / r**2


def atanh_ratio(z: Any) -> Any:
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


EXP_RANGE = (-0.3467, 0.3467)
LOG_RANGE = (0, 0.02944)
# A little past pi / 4, because the number of quarter turns is worked out in floating point.
ANGLE_RANGE = (0, 0.8**2)

# name: meaning, function, weight, interval, terms for float32 and for float64
POLYNOMIALS: dict[str, tuple[str, Function, Function, tuple[float, float], tuple[int, int]]] = {
    "EXP": ("e^r = 1 + r + r^2 P(r)", exp_rest, lambda r: r * r / mp.exp(r), EXP_RANGE, (5, 10)),
    "EXPM1": ("e^r - 1 = r + r^2 P(r)", exp_rest, abs, EXP_RANGE, (5, 11)),
    "LOG": (
        "log((1 + s) / (1 - s)) = 2s + s^3 P(s^2)",
        lambda z: (atanh_ratio(z) - 2) / z,
        lambda z: z / 2,
        LOG_RANGE,
        (3, 7),
    ),
    "SIN": (
        "sin r = r + r^3 P(r^2)",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        ANGLE_RANGE,
        (3, 6),
    ),
    "COS": (
        "cos r = 1 - r^2 / 2 + r^4 P(r^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        lambda z: z * z,
        ANGLE_RANGE,
        (3, 6),
    ),
    "ARCTAN": (
        "arctan t = t + t^3 P(t^2), for |t| <= 1/2",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        (0, 0.25),
        (5, 12),
    ),
    "ERF_NEAR": (
        "erf x = x + x P(x^2), for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: 1,
        (0, 1),
        (7, 12),
    ),
}
ERF_LIMIT = {"float32": 4.0, "float64": 6.0}
ERFC_LIMIT = {"float32": 10.25, "float64": 27.5}


def show(name: str, value: object, meaning: str = "") -> None:
    print(f"\n# {meaning}\n{name} = {value!r}" if meaning else f"{name} = {value!r}")


def in_format(coefficients: list[Any], dtype: str) -> tuple[float, ...]:
    return tuple(rounded(c, PRECISION[dtype]) for c in coefficients)


def show_polynomials() -> None:
    for name, (meaning, function, weight, interval, counts) in POLYNOMIALS.items():
        table = {
            dtype: in_format(fit(name, function, weight, interval, terms)[0], dtype)
            for dtype, terms in zip(PRECISION, counts, strict=True)
        }
        show(name, table, meaning)


def show_rational(name: str, meaning: str, fits: dict[str, tuple[list[Any], list[Any]]]) -> None:
    show(f"{name}_TOP", {dtype: in_format(top, dtype) for dtype, (top, _) in fits.items()}, meaning)
    show(f"{name}_BOTTOM", {dtype: in_format(bottom, dtype) for dtype, (_, bottom) in fits.items()})


def show_error_function() -> None:
    show("ERF_LIMIT", ERF_LIMIT, "Where erf has rounded to 1, and erfc to 0")
    show("ERFC_LIMIT", ERFC_LIMIT)
    far = {
        dtype: fit("ERF_FAR", scaled_erfc, lambda x: mp.exp(-x * x), (1, ERF_LIMIT[dtype]), *terms)
        for dtype, terms in (("float32", (3, 3)), ("float64", (6, 7)))
    }
    show_rational("ERF_FAR", "erfc x = e^(-x^2) P(x) / Q(x) for x >= 1, in absolute error", far)
    whole = {
        dtype: fit(
            "ERFC",
            scaled_erfc,
            lambda x: 1 / scaled_erfc(x),
            (0, ERFC_LIMIT[dtype]),
            *terms,
            from_one=True,
        )
        for dtype, terms in (("float32", (5, 6)), ("float64", (10, 11)))
    }
    show_rational("ERFC", "The same for x >= 0, in relative error", whole)


def show_power() -> None:
    def show_fit(name: str, meaning: str, *problem: Any) -> None:
        show(name, in_format(fit(name, *problem)[0], "float64"), meaning)

    show_fit(
        "POWER_LOG",
        "log((1 + s) / (1 - s)) = 2s + 2s^3 / 3 + s^5 P(s^2)",
        lambda z: (atanh_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z * z / 2,
        LOG_RANGE,
        8,
    )
    show_fit(
        "POWER_SINGLE_LOG2",
        "log2((1 + s) / (1 - s)) = s P(s^2)",
        lambda z: atanh_ratio(z) / mp.log(2),
        lambda z: mp.log(2) / 2,
        LOG_RANGE,
        5,
    )
    show_fit(
        "POWER_SINGLE_EXP2",
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        (-0.5, 0.5),
        6,
    )


def show_constants() -> None:
    def split(number: Any, single: int, double: int) -> dict[str, tuple[float, ...]]:
        return {"float32": pieces(number, single, 24), "float64": pieces(number, double, 53)}

    show("LOG_2", split(mp.log(2), 15, 41), "The first part times any exponent is exact")
    show("LOG10_2", split(mp.log10(2), 15, 41))
    show("LOG2_E", split(1 / mp.log(2), 12, 26), "The first part times a `leading_half` is exact")
    show("LOG10_E", split(1 / mp.log(10), 12, 26))
    full = {dtype: pieces(mp.pi / 2, bits, bits, bits) for dtype, bits in PRECISION.items()}
    show("HALF_PI", full, "Parts of full width")
    show("TWO_THIRDS", pieces(mp.mpf(2) / 3, 53, 53))
    short = pieces(mp.pi / 2, 33, 33, 33, 53)
    show("HALF_PI_SHORT", short, "The first three parts times an integer below 2^20 are exact")


if __name__ == "__main__":
    print('"""Written by tools/fit_coefficients.py. Polynomials start at the constant term."""')
    show_constants()
    show_polynomials()
    show_error_function()
    show_power()
