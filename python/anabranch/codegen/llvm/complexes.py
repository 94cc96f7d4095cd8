"""NumPy's ufuncs on complex numbers. Arithmetic rounds at the same steps as NumPy's array loops."""

import math
from collections.abc import Callable
from typing import NamedTuple

from anabranch.codegen.llvm import floats
from anabranch.codegen.llvm.maths import exponential, logarithm, trigonometry
from anabranch.codegen.llvm.maths.formats import FORMATS
from anabranch.codegen.llvm.terms import Term, multiply_add, select


class Complex(NamedTuple):
    real: Term
    imag: Term


def _select(condition: Term, x: Complex, y: Complex) -> Complex:
    return Complex(select(condition, x.real, y.real), select(condition, x.imag, y.imag))


def _is_nan(z: Complex) -> Term:
    return z.real.binary("fcmp uno", z.imag, "bool")


def _is_infinite(z: Complex) -> Term:
    return abs(z.real).equals(math.inf) | abs(z.imag).equals(math.inf)


def _multiply(x: Complex, y: Complex) -> Complex:
    # NumPy fuses the same two products on CPUs that can, and iterated maps magnify a last bit.
    return Complex(
        multiply_add(x.real, y.real, -(x.imag * y.imag)),
        multiply_add(x.real, y.imag, x.imag * y.real),
    )


def _smith(z: Complex) -> tuple[Term, Term, Term]:
    """Whether the real part is larger, the smaller part over the larger, and |z|^2 / larger."""
    flat = abs(z.real) >= abs(z.imag)
    larger, smaller = select(flat, z.real, z.imag), select(flat, z.imag, z.real)
    ratio = smaller / larger
    return flat, ratio, larger + smaller * ratio


def _divide(x: Complex, y: Complex) -> Complex:
    flat, ratio, denominator = _smith(y)
    real, imag = x.real * ratio, x.imag * ratio
    top = _select(
        flat, Complex(x.real + imag, x.imag - real), Complex(real + x.imag, imag - x.real)
    )
    zero = y.real.equals(0) & y.imag.equals(0)
    top = _select(zero, x, top)
    scale = select(zero, math.inf, 1 / denominator)
    return Complex(top.real * scale, top.imag * scale)


def _reciprocal(z: Complex) -> Complex:
    flat, ratio, denominator = _smith(z)
    return Complex(select(flat, 1, ratio) / denominator, -select(flat, ratio, 1) / denominator)


def _absolute(z: Complex) -> Term:
    real, imag = abs(z.real), abs(z.imag)
    larger, smaller = real.at_least(imag), imag.at_most(real)
    ratio = select(smaller.equals(0), 0, smaller / larger)
    return select(_is_infinite(z), math.inf, multiply_add(ratio, ratio, 1).sqrt() * larger)


def _greater(x: Complex, y: Complex, *, or_equal: bool = False) -> Term:
    by_real = (x.real > y.real) & x.imag.binary("fcmp ord", y.imag, "bool")
    return by_real | (x.real.equals(y.real) & (x.imag >= y.imag if or_equal else x.imag > y.imag))


def _at_least(x: Complex, y: Complex) -> Term:
    return _greater(x, y, or_equal=True)


def _exp(z: Complex) -> Complex:
    # e^x can overflow while e^x cos y does not, so a large one is applied as two factors.
    large = z.real > FORMATS[z.real.dtype].log_largest - 1
    first = exponential.exp(select(large, z.real * 0.5, z.real))
    second = select(large, first, 1)
    sine, cosine = trigonometry.sin_and_cos(z.imag)
    real = first * cosine * second
    imag = select(z.imag.equals(0), z.imag, first * sine * second)
    no_angle = abs(z.real).equals(math.inf) & ~(abs(z.imag) < math.inf)
    limit = Complex(first, select(z.real < 0, real.like(0).copysign(z.imag), math.nan))
    return _select(no_angle, limit, Complex(real, imag))


def _rescale(z: Complex) -> tuple[Complex, Term]:
    """z times 4^k, so that its modulus neither overflows nor is subnormal, and 2^-k."""
    limits = FORMATS[z.real.dtype]
    size = abs(z.real).at_least(abs(z.imag))
    large, small = size > 1 / limits.tiny, size < limits.tiny / limits.epsilon
    factor = select(large, 0.25, select(small, limits.epsilon**-2, size.like(1)))
    inverse_root = select(large, 2, select(small, limits.epsilon, size.like(1)))
    return Complex(z.real * factor, z.imag * factor), inverse_root


def _sqrt(z: Complex) -> Complex:
    scaled, undo = _rescale(z)
    modulus = floats.FUNCTIONS["hypot"](*scaled)
    major = ((abs(scaled.real) + modulus) * 0.5).sqrt() * undo
    minor = select(major.equals(0), 0, abs(z.imag) / (major + major))
    root = _select(z.real < 0, Complex(minor, major), Complex(major, minor))
    upright = abs(z.imag).equals(math.inf)
    return Complex(
        select(upright, math.inf, select(z.real.equals(-math.inf), abs(z.imag) * 0, root.real)),
        select(upright, math.inf, root.imag).copysign(z.imag),
    )


def _log(z: Complex) -> Complex:
    scaled, undo = _rescale(z)
    modulus = floats.FUNCTIONS["hypot"](*scaled)
    real, imag = abs(z.real), abs(z.imag)
    larger, smaller = real.at_least(imag), imag.at_most(real)
    # Near the unit circle the modulus has already lost the digits that the logarithm needs.
    near = logarithm.log1p(multiply_add(larger - 1, larger + 1, smaller * smaller)) * 0.5
    shift = select(undo > 1, math.log(4), real.like(2 * math.log(FORMATS[real.dtype].epsilon)))
    far = logarithm.log(modulus) + select(undo.equals(1), 0, shift)
    return Complex(
        select((larger > 0.5) & (modulus < 2), near, far), trigonometry.arctan2(z.imag, z.real)
    )


FUNCTIONS: dict[str, Callable[..., Complex | Term]] = {
    "add": lambda x, y: Complex(x.real + y.real, x.imag + y.imag),
    "subtract": lambda x, y: Complex(x.real - y.real, x.imag - y.imag),
    "multiply": _multiply,
    "divide": _divide,
    "square": lambda z: _multiply(z, z),
    "reciprocal": _reciprocal,
    "positive": lambda z: z,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "absolute": _absolute,
    "rint": lambda z: Complex(z.real.intrinsic("rint"), z.imag.intrinsic("rint")),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "equal": lambda x, y: x.real.equals(y.real) & x.imag.equals(y.imag),
    "not_equal": lambda x, y: x.real.differs(y.real) | x.imag.differs(y.imag),
    "greater": _greater,
    "greater_equal": _at_least,
    "less": lambda x, y: _greater(y, x),
    "less_equal": lambda x, y: _at_least(y, x),
    "maximum": lambda x, y: _select(_is_nan(x) | _at_least(x, y), x, y),
    "minimum": lambda x, y: _select(_is_nan(x) | _at_least(y, x), x, y),
    "fmax": lambda x, y: _select(_is_nan(y) | _at_least(x, y), x, y),
    "fmin": lambda x, y: _select(_is_nan(y) | _at_least(y, x), x, y),
    "isnan": _is_nan,
    "isinf": _is_infinite,
    "isfinite": lambda z: (abs(z.real) < math.inf) & (abs(z.imag) < math.inf),
}
