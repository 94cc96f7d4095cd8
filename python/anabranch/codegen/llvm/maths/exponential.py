"""exp and its kin. All write x as n log 2 + r with |r| <= log(2) / 2, and scale e^r by 2^n."""

import math

from anabranch.codegen.llvm import libm
from anabranch.codegen.llvm.maths.coefficients import EXP, EXPM1, LOG_2
from anabranch.codegen.llvm.maths.formats import FORMATS
from anabranch.codegen.llvm.terms import Term, multiply_add, polynomial, select


def clamp(x: Term) -> Term:
    """Limit x to just past where e^x becomes zero or infinite. NaN stays."""
    limits = FORMATS[x.dtype]
    return x.at_most(limits.log_largest + 1).at_least(-limits.log_largest - limits.fraction_bits)


def reduce(x: Term, offset: int) -> tuple[Term, Term, Term]:
    """Gives bits that end in n + offset, n itself, and x - n log 2 less its small part.

    The small part is -n * LOG_2[1]; what is returned is exact.
    """
    rounder = FORMATS[x.dtype].rounder + offset
    shifted = multiply_add(x, math.log2(math.e), rounder)
    n = shifted - rounder
    return shifted.bits(), n, multiply_add(n, -LOG_2[x.dtype][0], x)


def power_of_two(biased: Term) -> Term:
    """The float whose exponent field is the low bits of `biased`."""
    dtype = f"float{biased.width}"
    return (biased << FORMATS[dtype].fraction_bits).view(dtype)


def scale(x: Term, twice_biased: Term) -> Term:
    """x * 2^n, given n + 2 * bias. Two factors reach the subnormals and infinity unaided."""
    half = twice_biased >> 1
    return x * power_of_two(half) * power_of_two(twice_biased - half)


def _exp_near_zero(r: Term) -> Term:
    return multiply_add(multiply_add(polynomial(r, EXP[r.dtype]), r, 1), r, 1)


def exp(x: Term) -> Term:
    return exp_of_sum(clamp(x), None)


def exp_of_sum(x: Term, small: Term | None) -> Term:
    """e^(x + small), for x within the limits of `clamp`."""
    exponent, n, r = reduce(x, 2 * FORMATS[x.dtype].bias)
    r = multiply_add(n, -LOG_2[x.dtype][1], r)
    return scale(_exp_near_zero(r if small is None else r + small), exponent)


def exp_in_range(x: Term) -> Term:
    """e^x, where the result is known to be a normal number or NaN."""
    exponent, n, r = reduce(x, FORMATS[x.dtype].bias)
    return _exp_near_zero(multiply_add(n, -LOG_2[x.dtype][1], r)) * power_of_two(exponent)


def exp2(x: Term) -> Term:
    limits = FORMATS[x.dtype]
    x = x.at_most(limits.bias + 2).at_least(-limits.bias - limits.fraction_bits - 2)
    rounder = limits.rounder + 2 * limits.bias
    shifted = x + rounder
    return scale(_exp_near_zero((x - (shifted - rounder)) * math.log(2)), shifted.bits())


def _scaled_expm1(x: Term, shift: int) -> Term:
    """(e^x - 1) * 2^shift, where 2^(n + shift) is a normal number."""
    exponent, n, r = reduce(x, FORMATS[x.dtype].bias + shift)
    r = multiply_add(n, -LOG_2[x.dtype][1], r)
    factor = power_of_two(exponent)
    near_zero = multiply_add(r * r, polynomial(r, EXPM1[x.dtype]), r)
    return multiply_add(near_zero, factor, factor - 2.0**shift)


def expm1(x: Term) -> Term:
    limits = FORMATS[x.dtype]
    # Halving keeps 2^n finite up to overflow, but would cost a subnormal its last bit.
    half = _scaled_expm1(x.at_most(limits.log_largest + 0.25).at_least(-limits.fraction_bits), -1)
    return select(abs(x) < limits.epsilon / 4, x, half + half)


def tanh(x: Term) -> Term:
    size = abs(x)
    grown = _scaled_expm1((size + size).at_most(FORMATS[x.dtype].fraction_bits), 0)
    return (grown / (grown + 2)).copysign(x)


def sinh(x: Term) -> Term:
    size = abs(x)
    grown = _scaled_expm1(size, 0)
    result = ((grown + grown / (grown + 1)) * 0.5).copysign(x)
    return libm.patch(result, size > FORMATS[x.dtype].log_largest - 1, "sinh", x)


def cosh(x: Term) -> Term:
    size = abs(x)
    grown = exp_in_range(size)
    result = multiply_add(grown, 0.5, 0.5 / grown)
    return libm.patch(result, size > FORMATS[x.dtype].log_largest - 1, "cosh", x)
