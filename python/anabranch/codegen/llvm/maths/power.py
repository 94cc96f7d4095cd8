"""x to the power y: by multiplying where y is a small known half-integer, else as e^(y log x).

A result that the format can hold exactly, such as 10^3, comes out exactly.
"""

import math
from typing import NamedTuple

from anabranch.codegen.llvm import libm
from anabranch.codegen.llvm.integers import repeated_product
from anabranch.codegen.llvm.maths import coefficients, exponential
from anabranch.codegen.llvm.maths.formats import FORMATS
from anabranch.codegen.llvm.maths.logarithm import decompose_normal
from anabranch.codegen.llvm.terms import Term, multiply_add, polynomial, select

# These round three times at most, so they need no extra precision.
_SHORT_EXPONENTS = (-3, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5, 3, 4)
_LONGEST_PRODUCT = 32


class _Pair(NamedTuple):
    """An unevaluated sum, with about twice the precision of one float64."""

    high: Term
    low: Term


def power(x: Term, y: Term) -> Term:
    exponent = y.known()
    if exponent == 0:
        return x.like(1)
    if exponent in _SHORT_EXPONENTS:
        result = _product(x, exponent)
        if exponent > 0 or exponent in (-1, -0.5):
            return result
        # The product can leave the normal range while its reciprocal is still representable.
        tiny, size = FORMATS[x.dtype].tiny, abs(result)
        return libm.patch(result, (size < tiny) | (size > 1 / tiny), "pow", x, y)
    if exponent is not None and abs(exponent) <= _LONGEST_PRODUCT and exponent % 0.5 == 0:
        if x.dtype == "float32":
            return _product(x.resize("float64"), exponent).resize("float32")
        if x.has_fma and exponent % 1 == 0:
            return _compensated_product(x, y, int(exponent))
    if x.dtype == "float64" and not x.has_fma:
        return libm.call("pow", x, y)
    result = _general_single(x, y) if x.dtype == "float32" else _general_double(x, y)
    usual = (x >= FORMATS[x.dtype].tiny) & (x < math.inf) & (abs(y) < 2.0**64)
    return libm.patch(result, ~usual, "pow", x, y)


def _product(x: Term, exponent: float) -> Term:
    whole = int(abs(exponent))
    if exponent % 1 == 0:
        result = repeated_product(x, whole)
    else:
        # Unlike sqrt, pow takes -0 and -inf for their magnitudes.
        x = select(x.equals(-math.inf), math.inf, x + 0.0)
        result = repeated_product(x, whole) * x.sqrt() if whole else x.sqrt()
    return result if exponent > 0 else 1 / result


def _exact_product(x: Term, y: Term) -> _Pair:
    high = x * y
    return _Pair(high, multiply_add(x, y, -high))


def _exact_sum(larger: Term, smaller: Term) -> _Pair:
    high = larger + smaller
    return _Pair(high, larger - high + smaller)


def _times(x: _Pair, y: Term) -> _Pair:
    high, low = _exact_product(x.high, y)
    return _Pair(high, multiply_add(x.low, y, low))


def _times_pair(x: _Pair, y: _Pair) -> _Pair:
    high, low = _times(x, y.high)
    return _Pair(high, multiply_add(x.high, y.low, low))


def _compensated_product(x: Term, y: Term, exponent: int) -> Term:
    product = None
    for bit in f"{abs(exponent):b}"[1:]:
        product = _exact_product(x, x) if product is None else _times_pair(product, product)
        if bit == "1":
            product = _times(product, x)
    assert product is not None
    size = abs(product.high)
    # Outside this range the low part underflows, or is NaN.
    extreme = (size < 2.0**-960) | (size > 2.0**960)
    if exponent > 0:
        result = (product.high + product.low).copysign(product.high)
        return libm.patch(result, extreme & x.differs(0), "pow", x, y)
    inverse = 1 / product.high
    error = multiply_add(-inverse, product.low, multiply_add(-inverse, product.high, 1))
    return libm.patch(multiply_add(inverse, error, inverse), extreme, "pow", x, y)


def _general_single(x: Term, y: Term) -> Term:
    """Works in float64, with polynomials only as long as a float32 result needs."""
    k, f = (part.resize("float64") for part in decompose_normal(x))
    s = f / (f + 2)
    log2 = multiply_add(s, polynomial(s * s, coefficients.POWER_SINGLE_LOG2), k)
    exponent = (log2 * y.resize("float64")).at_most(200).at_least(-200)
    rounder = FORMATS["float64"].rounder + FORMATS["float64"].bias
    shifted = exponent + rounder
    r = exponent - (shifted - rounder)
    fraction = multiply_add(polynomial(r, coefficients.POWER_SINGLE_EXP2), r, 1)
    return (fraction * exponential.power_of_two(shifted.bits())).resize("float32")


def _precise_log(x: Term) -> _Pair:
    """log x to about 64 bits, as k log 2 + 2s + 2s^3/3 + s^5 P(s^2) with s = f / (2 + f)."""
    k, f = decompose_normal(x)
    bottom = _exact_sum(f.like(2), f)
    inverse = 1 / bottom.high
    s = f * inverse
    s_low = multiply_add(-s, bottom.low, multiply_add(-s, bottom.high, f)) * inverse
    square = _exact_product(s, s)
    cube = _times(square, s)
    series = square.high * polynomial(square.high, coefficients.POWER_LOG)
    two_thirds = _exact_sum(s.like(coefficients.TWO_THIRDS[0]), series)
    odd = _times_pair(cube, _Pair(two_thirds.high, two_thirds.low + coefficients.TWO_THIRDS[1]))
    log_2 = coefficients.LOG_2["float64"]
    first = _exact_sum(k * log_2[0], s + s)
    second = _exact_sum(first.high, odd.high)
    # The series has slope 2 / (1 - s^2), which carries the low part of s.
    slope = multiply_add(multiply_add(square.high, 2, 2), square.high, 2)
    low = multiply_add(s_low, slope, multiply_add(k, log_2[1], odd.low))
    return _exact_sum(second.high, low + (first.low + second.low))


def _general_double(x: Term, y: Term) -> Term:
    high, low = _times(_precise_log(x), y)
    clamped = exponential.clamp(high)
    exponent, n, r_high = exponential.reduce(clamped, 2 * FORMATS["float64"].bias)
    r_low = multiply_add(n, -coefficients.LOG_2["float64"][1], select(clamped.equals(high), low, 0))
    r = r_high + r_low
    # Only the last addition rounds at the size of the result.
    linear = _exact_sum(r.like(1), r_high)
    rest = multiply_add(r * r, polynomial(r, coefficients.EXPM1["float64"]), linear.low + r_low)
    return exponential.scale(linear.high + rest, exponent)
