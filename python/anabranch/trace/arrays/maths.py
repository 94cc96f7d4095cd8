"""The `math` module on scalars that exist only at run time, with Python's errors."""

import importlib.util
import math
from functools import partial, reduce
from typing import Any

import numpy as np

from anabranch.trace.arrays import nodes, numbers
from anabranch.trace.arrays.nodes import BOOL
from anabranch.trace.arrays.numbers import FLOAT, real_scalar, require_inherited
from anabranch.trace.arrays.operands import type_of
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError, implements
from anabranch.trace.values import Kind, TracedArray, apply
from anabranch.trace.views import Operand, View

_NEVER_FAILING = "atan asinh cbrt fabs tanh"
_WITH_A_DOMAIN = "acos acosh asin atanh cos log10 log1p log2 sin sqrt tan"
_OVERFLOWING = "cosh exp exp2 expm1 sinh"
_OUTSIDE_DOMAIN = ValueError, "math domain error"
_OUT_OF_RANGE = OverflowError, "math range error"


def _op(name: str, *operands: Operand) -> View:
    return nodes.elementwise(name, operands, FLOAT)


def _test(name: str, *operands: Operand) -> View:
    return nodes.elementwise(name, operands, BOOL)


def _python(view: View) -> TracedArray:
    current().has_bools |= view.dtype == BOOL
    return TracedArray(view, Kind.PYTHON_SCALAR)


def _is_integer(value: Any) -> bool:
    return issubclass(type_of(value), int | np.integer)


def _unary(name: str, on_infinity: tuple[type[Exception], str] | None, value: Any, /) -> Any:
    number = real_scalar(value)
    result = _op(name, number)
    result.storage.is_never_negative = name in ("exp", "fabs", "sqrt")
    if on_infinity is _OUTSIDE_DOMAIN:
        require_inherited(np.isnan, result, number, *_OUTSIDE_DOMAIN)
    if on_infinity is not None and name not in ("sqrt", "sin", "cos"):
        require_inherited(np.isinf, result, number, *on_infinity)
    return _python(result)


def _special(name: str, value: Any, /) -> Any:
    # The op's reference is SciPy's.
    if importlib.util.find_spec("scipy") is None:
        raise NoKernelError
    return _unary(name, None, value)


def _whole(ufunc: np.ufunc, value: Any, /) -> Any:
    return apply(int, value) if type_of(value) is int else numbers.whole(ufunc, value)


@implements(math.log)
def _log(value: Any, base: Any = None, /) -> Any:
    if base is None:
        return _unary("log", _OUTSIDE_DOMAIN, value)
    return _log(value) / _log(base)


@implements(math.pow)
def _pow(base: Any, exponent: Any, /) -> Any:
    x, y = real_scalar(base), real_scalar(exponent)
    result = _op("power", x, y)
    is_ordinary = _test("logical_and", _test("isfinite", x), _test("isfinite", y))
    has_failed = _test("greater", is_ordinary, _test("isfinite", result))
    is_undefined = _test("logical_or", _test("isnan", result), _test("equal", x, np.float64(0)))
    nodes.require(
        _test("logical_not", _test("logical_and", has_failed, is_undefined)), *_OUTSIDE_DOMAIN
    )
    nodes.require(_test("logical_not", has_failed), *_OUT_OF_RANGE)
    return _python(result)


@implements(math.fmod)
def _fmod(dividend: Any, divisor: Any, /) -> Any:
    x, y = real_scalar(dividend), real_scalar(divisor)
    result = _op("fmod", x, y)
    had_nan = _test("logical_or", _test("isnan", x), _test("isnan", y))
    nodes.require(_test("less_equal", _test("isnan", result), had_nan), *_OUTSIDE_DOMAIN)
    return _python(result)


@implements(math.hypot)
def _hypot(*values: Any) -> Any:
    if len(values) < 2:
        raise NoKernelError
    return _python(reduce(partial(_op, "hypot"), map(real_scalar, values)))


@implements(math.isclose)
def _isclose(first: Any, second: Any, /, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if any(type(it) is TracedArray or not it >= 0 for it in (rel_tol, abs_tol)):
        raise NoKernelError
    a, b, relative, absolute = map(real_scalar, (first, second, rel_tol, abs_tol))
    size = _op("maximum", _op("fabs", a), _op("fabs", b))
    room = _op("fmax", _op("multiply", relative, size), absolute)
    is_near = _test("less_equal", _op("fabs", _op("subtract", b, a)), room)
    is_near = _test("logical_and", is_near, _test("isfinite", size))
    return _python(_test("logical_or", _test("equal", a, b), is_near))


@implements(math.gcd)
def _gcd(first: Any, second: Any, /) -> Any:
    if not (_is_integer(first) and _is_integer(second)):
        raise NoKernelError
    sizes = [numbers.int64(abs(apply(int, it))) for it in (first, second)]
    return _python(nodes.elementwise("gcd", sizes, nodes.INT64))


@implements(math.isqrt)
def _isqrt(value: Any, /) -> Any:
    if not _is_integer(value):
        raise NoKernelError
    number = apply(int, value)
    nodes.require((number >= 0).window, ValueError, "isqrt() argument must be nonnegative")
    # Rounding can only have made the root too large, by one. Its square fits.
    root = nodes.cast_view(_op("sqrt", real_scalar(number)), nodes.INT64)
    square = nodes.elementwise("multiply", [root, root], nodes.INT64)
    excess = nodes.cast(_test("greater", square, number.window), nodes.INT64)
    return _python(nodes.elementwise("subtract", [root, excess], nodes.INT64))


def _register() -> None:
    def on_reals(function: Any) -> Any:
        return lambda *values: _python(function(*map(real_scalar, values)))

    kinds = (_NEVER_FAILING, None), (_WITH_A_DOMAIN, _OUTSIDE_DOMAIN), (_OVERFLOWING, _OUT_OF_RANGE)
    for names, on_infinity in kinds:
        for name in names.split():
            op = f"arc{name[1:]}" if name.startswith("a") else name
            implements(getattr(math, name))(partial(_unary, op, on_infinity))
    for name in ("erf", "erfc"):
        implements(getattr(math, name))(partial(_special, name))
    for name in ("floor", "ceil", "trunc"):
        implements(getattr(math, name))(partial(_whole, getattr(np, name)))
    for name in ("isnan", "isinf", "isfinite"):
        implements(getattr(math, name))(on_reals(lambda x, name=name: _test(name, x)))
    implements(math.atan2)(on_reals(lambda y, x: _op("arctan2", y, x)))
    implements(math.copysign)(on_reals(lambda x, y: _op("copysign", x, y)))
    implements(math.degrees)(on_reals(lambda x: _op("multiply", x, np.float64(180 / math.pi))))
    implements(math.radians)(on_reals(lambda x: _op("multiply", x, np.float64(math.pi / 180))))


_register()
