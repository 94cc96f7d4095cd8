"""NumPy's ufuncs on floats. `FUNCTIONS` takes float32 and float64; `half` adapts it to float16."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from anabranch.codegen.llvm import libm
from anabranch.codegen.llvm.casts import cast
from anabranch.codegen.llvm.integers import COMPARISONS
from anabranch.codegen.llvm.maths import error_function, exponential, logarithm, trigonometry
from anabranch.codegen.llvm.maths.formats import FORMATS
from anabranch.codegen.llvm.maths.power import power
from anabranch.codegen.llvm.terms import Term, multiply_add, select


def _maximum(x: Term, y: Term) -> Term:
    return select(x.is_nan(), x, y.at_least(x))


def _minimum(x: Term, y: Term) -> Term:
    return select(x.is_nan(), x, y.at_most(x))


def _fmod(x: Term, y: Term) -> Term:
    if not x.has_fma:
        return libm.call("fmod", x, y)
    size, divisor = abs(x), abs(y)
    quotient = (size / divisor).intrinsic("trunc")
    # The quotient is right or one too large, and either way the fused remainder is exact.
    remainder = multiply_add(-quotient, divisor, size)
    remainder = select(remainder < 0, remainder + divisor, remainder).copysign(x)
    usual = (quotient < 2.0 ** FORMATS[x.dtype].fraction_bits) & (divisor < math.inf)
    return libm.patch(remainder, ~usual, "fmod", x, y)


def _has_wrong_sign(remainder: Term, divisor: Term) -> Term:
    return remainder.differs(0) & ((divisor < 0) ^ (remainder < 0))


def _remainder(x: Term, y: Term) -> Term:
    remainder = _fmod(x, y)
    signed = select(remainder.equals(0), remainder.copysign(y), remainder)
    return select(_has_wrong_sign(remainder, y), remainder + y, signed)


def _floor_divide(x: Term, y: Term) -> Term:
    """Step for step as Python and NumPy do it, which is not floor(x / y)."""
    remainder = _fmod(x, y)
    quotient = (x - remainder) / y
    quotient = select(_has_wrong_sign(remainder, y), quotient - 1, quotient)
    floor = quotient.intrinsic("floor")
    nearest = select(quotient - floor > 0.5, floor + 1, floor)
    ratio = x / y
    return select(
        y.equals(0), ratio, select(quotient.equals(0), x.like(0).copysign(ratio), nearest)
    )


def _sign(x: Term) -> Term:
    return select(x > 0, 1, select(x < 0, -1, select(x.equals(0), 0, x)))


def _heaviside(x: Term, at_zero: Term) -> Term:
    return select(x > 0, 1, select(x < 0, 0, select(x.equals(0), at_zero, x)))


def _hypot(x: Term, y: Term) -> Term:
    limits = FORMATS[x.dtype]
    total = multiply_add(x, x, y * y)
    safe = (total > limits.tiny / limits.epsilon) & (total < math.inf)
    return libm.patch(total.sqrt(), ~safe & (x.differs(0) | y.differs(0)), "hypot", x, y)


def _ldexp(x: Term, exponent: Term) -> Term:
    return libm.call("ldexp", x, exponent.at_most(1 << 20).at_least(-1 << 20).resize("int32"))


def _logaddexp(x: Term, y: Term) -> Term:
    rest = logarithm.log1p(exponential.exp(-abs(x - y)))
    return select(x.equals(y), x + math.log(2), x.at_least(y) + rest)


def _logaddexp2(x: Term, y: Term) -> Term:
    rest = logarithm.log1p(exponential.exp2(-abs(x - y))) * math.log2(math.e)
    return select(x.equals(y), x + 1, x.at_least(y) + rest)


def _radians(x: Term) -> Term:
    real = np.dtype(x.dtype).type  # NumPy works out the factor in the loop's own precision.
    return x * float(real(math.pi) / real(180))


def _degrees(x: Term) -> Term:
    real = np.dtype(x.dtype).type
    return x * float(real(180) / real(math.pi))


def _nextafter(x: Term, y: Term) -> Term:
    """Works on the bits, and so on float16 too."""
    start, goal = (cast(t, "float32") if t.dtype == "float16" else t for t in (x, y))
    bits, sign = x.bits(), 1 << (x.width - 1)
    moved = select((start < goal) ^ (start > 0), bits - 1, bits + 1)
    moved = select(start.equals(0), (y.bits() & sign) | 1, moved)
    # Between zeros of unlike sign, C gives the second. For float16, NumPy before 2.5 does not.
    keeps_first = x.dtype == "float16" and np.lib.NumpyVersion(np.__version__) < "2.5.0"
    moved = select(start.equals(goal), bits if keeps_first else y.bits(), moved)
    return select(start.is_nan(), x, select(goal.is_nan(), y, moved.view(x.dtype)))


FUNCTIONS: dict[str, Callable[..., Term]] = {
    **COMPARISONS,
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("deg2rad", "radians"), _radians),
    **dict.fromkeys(("rad2deg", "degrees"), _degrees),
    **dict.fromkeys(("power", "float_power"), power),
    **{name: partial(Term.intrinsic, name=name) for name in ("floor", "ceil", "trunc", "rint")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "negative": operator.neg,
    "sign": _sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": Term.sqrt,
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda x, y: select(x.is_nan(), y, x.at_least(y)),
    "fmin": lambda x, y: select(x.is_nan(), y, x.at_most(y)),
    "clip": lambda x, low, high: _minimum(high, _maximum(low, x)),
    "isnan": Term.is_nan,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": Term.sign_bit,
    "copysign": Term.copysign,
    "heaviside": _heaviside,
    "nextafter": _nextafter,
    "ldexp": _ldexp,
    "hypot": _hypot,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "expit": lambda x: 1 / (1 + exponential.exp(-x)),
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "logaddexp": _logaddexp,
    "logaddexp2": _logaddexp2,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "ndtr": error_function.ndtr,
    "cbrt": partial(libm.call, "cbrt"),
    "arcsinh": partial(libm.call, "asinh"),
    "arccosh": partial(libm.call, "acosh"),
    "arctanh": partial(libm.call, "atanh"),
}

_ON_HALF_BITS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), lambda x: (x.bits() & 0x7FFF).view("float16")),
    "negative": lambda x: (x.bits() ^ 0x8000).view("float16"),
    "copysign": lambda x, y: ((x.bits() & 0x7FFF) | (y.bits() & 0x8000)).view("float16"),
    "signbit": Term.sign_bit,
    "nextafter": _nextafter,
}


def half(name: str, *arguments: Term) -> Term:
    """Compute in float32 and round the result to float16, as NumPy does after every op."""
    if name in _ON_HALF_BITS:
        return _ON_HALF_BITS[name](*arguments)
    wide = [cast(x, "float32") if x.is_float else x for x in arguments]
    if name in ("maximum", "minimum"):
        wide.reverse()  # Of two zeros, NumPy's float16 loops keep the first, its others the second.
    result = FUNCTIONS[name](*wide)
    return cast(result, "float16") if result.is_float else result
