"""Circular functions and their inverses."""

import math
from typing import NamedTuple

from anabranch.codegen.llvm import libm
from anabranch.codegen.llvm.maths.coefficients import ARCTAN, COS, HALF_PI, HALF_PI_SHORT, SIN
from anabranch.codegen.llvm.maths.formats import FORMATS
from anabranch.codegen.llvm.terms import Term, multiply_add, polynomial, select


class _Reduced(NamedTuple):
    """|x| as n quarter turns plus r, with |r| <= pi / 4."""

    quarters: Term
    """Bits that end in n."""
    sine: Term
    cosine: Term
    too_large: Term
    """Lanes that need more digits of pi than are kept here."""


def _reduce(x: Term) -> _Reduced:
    size = abs(x)
    limit = 2.0**17 if x.dtype == "float32" else 2.0**30 if x.has_fma else 2.0**20
    rounder = FORMATS[x.dtype].rounder
    shifted = multiply_add(size, 2 / math.pi, rounder)
    n = shifted - rounder
    # Without FMA, only float64 has room for pieces of pi whose products with n are exact.
    r = size if x.has_fma else size.resize("float64")
    n = n.resize(r.dtype)
    for piece in HALF_PI[x.dtype] if x.has_fma else HALF_PI_SHORT:
        r = multiply_add(n, -piece, r)
    r = r.resize(x.dtype)
    square = r * r
    sine = multiply_add(r * square, polynomial(square, SIN[x.dtype]), r)
    cosine = multiply_add(multiply_add(polynomial(square, COS[x.dtype]), square, -0.5), square, 1)
    return _Reduced(shifted.bits(), sine, cosine, size > limit)


def _is_odd(quarters: Term) -> Term:
    return (quarters << (quarters.width - 1)).sign_bit()


def _flip_sign(x: Term, by: Term) -> Term:
    """Negate x where the top bit of `by` is set."""
    return (x.bits() ^ (by & (1 << (x.width - 1)))).view(x.dtype)


def _sin(x: Term, angle: _Reduced) -> Term:
    value = select(_is_odd(angle.quarters), angle.cosine, angle.sine)
    result = _flip_sign(value, (angle.quarters << (x.width - 2)) ^ x.bits())
    return libm.patch(result, angle.too_large, "sin", x)


def _cos(x: Term, angle: _Reduced) -> Term:
    value = select(_is_odd(angle.quarters), angle.sine, angle.cosine)
    result = _flip_sign(value, (angle.quarters + 1) << (x.width - 2))
    return libm.patch(result, angle.too_large, "cos", x)


def sin(x: Term) -> Term:
    return _sin(x, _reduce(x))


def cos(x: Term) -> Term:
    return _cos(x, _reduce(x))


def sin_and_cos(x: Term) -> tuple[Term, Term]:
    angle = _reduce(x)
    return _sin(x, angle), _cos(x, angle)


def tan(x: Term) -> Term:
    angle = _reduce(x)
    odd = _is_odd(angle.quarters)
    ratio = select(odd, angle.cosine, angle.sine) / select(odd, angle.sine, angle.cosine)
    result = _flip_sign(ratio, (angle.quarters << (x.width - 1)) ^ x.bits())
    return libm.patch(result, angle.too_large, "tan", x)


def _angle(rise: Term, run: Term, leftwards: Term | None) -> Term:
    """The angle in [0, pi] of (+-run, rise). Neither is negative, and their sum is positive."""
    steep = rise > run
    smaller, larger = select(steep, run, rise), select(steep, rise, run)
    # Above one half the difference is exact, and turning by pi / 4 leaves a ratio below a third.
    turned = smaller + smaller > larger
    t = select(turned, smaller - larger, smaller) / select(turned, smaller + larger, larger)
    square = t * t
    rest = multiply_add(t * square, polynomial(square, ARCTAN[t.dtype]), t)
    eighths = select(turned, 1, t.like(0))
    eighths, rest = select(steep, 2 - eighths, eighths), select(steep, -rest, rest)
    if leftwards is not None:
        eighths, rest = select(leftwards, 4 - eighths, eighths), select(leftwards, -rest, rest)
    high, low = HALF_PI[t.dtype][:2]
    return multiply_add(eighths, high / 2, multiply_add(eighths, low / 2, rest))


def arctan(x: Term) -> Term:
    return _angle(abs(x), x.like(1), None).copysign(x)


def arctan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    total = rise + run
    result = _angle(rise, select(total.equals(0), 1, run), x.sign_bit()).copysign(y)
    return libm.patch(result, total.equals(math.inf), "atan2", y, x)


def _other_leg(x: Term) -> Term:
    return (multiply_add(-x, x, 1) if x.has_fma else (1 - x) * (1 + x)).sqrt()


def arcsin(x: Term) -> Term:
    return _angle(abs(x), _other_leg(x), None).copysign(x)


def arccos(x: Term) -> Term:
    return _angle(_other_leg(x), abs(x), x < 0)
