"""Logarithms. All write x as 2^k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).

With s = f / (2 + f), log(1 + f) = 2s + s^3 P(s^2), which is summed as f - f^2/2 + a small rest so
that the rounding of s hardly matters.
"""

import math

from anabranch.codegen.llvm.maths.coefficients import LOG, LOG2_E, LOG10_2, LOG10_E, LOG_2
from anabranch.codegen.llvm.maths.formats import FORMATS, leading_half
from anabranch.codegen.llvm.terms import Term, multiply_add, polynomial, select


def decompose_normal(x: Term) -> tuple[Term, Term]:
    """k and f, for a positive normal x."""
    limits = FORMATS[x.dtype]
    unit = 1 << limits.fraction_bits
    root = int((math.sqrt(2) - 1) * unit)
    # The sum carries into the exponent field just when the significand is sqrt(2) or more.
    shifted = x.bits() + (unit - root)
    significand = ((shifted & (unit - 1)) + ((limits.bias - 1) * unit + root)).view(x.dtype)
    # AVX2 cannot convert 64-bit integers, so the field is dropped into the low bits of a float.
    field = (shifted >> limits.fraction_bits) | ((limits.bias + limits.fraction_bits) * unit)
    return field.view(x.dtype) - (unit + limits.bias), significand - 1


def _decompose(x: Term) -> tuple[Term, Term]:
    limits = FORMATS[x.dtype]
    subnormal = x < limits.tiny
    k, f = decompose_normal(select(subnormal, x * (1 / limits.epsilon), x))
    return k - select(subnormal, limits.fraction_bits, x.like(0)), f


def _series(f: Term) -> tuple[Term, Term, Term]:
    """h = f^2 / 2, s and t, such that log(1 + f) = f - h + s t."""
    s = f / (f + 2)
    square = s * s
    half_square = f * 0.5 * f
    return half_square, s, multiply_add(polynomial(square, LOG[f.dtype]), square, half_square)


def _with_limits(x: Term, result: Term) -> Term:
    outside = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, outside)


def _log_plus(x: Term, small: Term | None) -> Term:
    k, f = _decompose(x)
    half_square, s, t = _series(f)
    high, low = LOG_2[x.dtype]
    rest = multiply_add(s, t, k * low if small is None else multiply_add(k, low, small))
    return _with_limits(x, multiply_add(k, high, f - (half_square - rest)))


def log(x: Term) -> Term:
    return _log_plus(x, None)


def log1p(x: Term) -> Term:
    total = x + 1
    lost = x - (total - 1)
    return select(x.equals(0), x, _log_plus(total, lost / total))


def _log_in_base(x: Term, of_two: tuple[float, ...], of_e: tuple[float, ...]) -> Term:
    """Keeps the leading products exact, so that powers of the base give whole numbers."""
    k, f = _decompose(x)
    half_square, s, t = _series(f)
    high = leading_half(f - half_square)
    low = multiply_add(s, t, f - high - half_square)
    whole, part = k * of_two[0], high * of_e[0]
    rest = multiply_add(low, of_e[0], multiply_add(low + high, of_e[1], k * of_two[1]))
    total = whole + part
    return _with_limits(x, total + (rest + (whole - total + part)))


def log2(x: Term) -> Term:
    return _log_in_base(x, (1.0, 0.0), LOG2_E[x.dtype])


def log10(x: Term) -> Term:
    return _log_in_base(x, LOG10_2[x.dtype], LOG10_E[x.dtype])
