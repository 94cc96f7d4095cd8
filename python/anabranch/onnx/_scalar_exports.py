"""The built-in elementwise ops as ONNX's.

A formula is `formula(writer, dtype, *names)`, on operands that have been cast to that dtype.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.onnx._writer import Value, Writer

Formula = Callable[..., str]


def working(dtype: Any) -> Any:
    """A dtype that holds all values of this one, and for which runtimes have most kernels."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.promote_types(dtype, np.float32)
    return dtype if dtype == np.uint64 else np.promote_types(dtype, np.int32)


def select(w: Writer, dtype: Any, condition: str, a: Value, b: Value) -> Value:
    inner = np.dtype(np.int64) if dtype == np.uint64 else working(dtype)
    choices = (w.cast(Value(w.cast(it, dtype), dtype), inner) for it in (a, b))
    return Value(w.Where(condition, *choices), inner)


def find(op: str) -> Callable[..., Value] | None:
    return partial(_apply, op) if op in _ON_ANY or op in _ON_FLOATS or op in _ON_INTEGERS else None


def _apply(op: str, w: Writer, result: Any, *inputs: Value) -> Value:
    dtypes = [result] * len(inputs)
    if op.startswith("logical_") or (op == "invert" and result.kind == "b"):
        op, dtypes = op.replace("invert", "logical_not"), [np.dtype(bool)] * len(inputs)
    elif op in _TESTS:
        dtypes = getattr(np, op).resolve_dtypes((*(it.dtype for it in inputs), None))[:-1]
    dtype = dtypes[0] if op.startswith("logical_") else working(dtypes[0])
    formula = _ON_ANY.get(op) or (_ON_FLOATS if dtype.kind == "f" else _ON_INTEGERS).get(op)
    if formula is None or len(set(dtypes)) > 1 or (dtype == np.uint64 and op in _SIGNED):
        operands = " and ".join(str(it.dtype) for it in inputs)
        raise error(NotImplementedError, f"ONNX has no counterpart of {op} on {operands}")
    names = [w.cast(Value(w.cast(it, dtypes[0]), dtypes[0]), dtype) for it in inputs]
    return Value(formula(w, dtype, *names), bool if op in _TESTS else dtype)


def _direct(pairs: str) -> dict[str, Formula]:
    def formula(op_type: str, w: Writer, dtype: Any, *names: str) -> str:
        return getattr(w, op_type)(*names)  # type: ignore[no-any-return]

    return {op: partial(formula, it) for op, it in (pair.split(":") for pair in pairs.split())}


def _scaled(factor: float, op_type: str = "Identity") -> Formula:
    return lambda w, dtype, x: w.Mul(getattr(w, op_type)(x), w.constant(factor, dtype))


def _same(w: Writer, dtype: Any, x: str) -> str:
    return x


def _ignoring_nan(op_type: str) -> Formula:
    return lambda w, dtype, a, b: w.Where(
        w.IsNaN(a), b, w.Where(w.IsNaN(b), a, getattr(w, op_type)(a, b))
    )


def _is_infinite(w: Writer, dtype: Any, x: str) -> str:
    return w.Equal(w.Abs(x), w.constant(np.inf, dtype))


def _log1p(w: Writer, dtype: Any, x: str) -> str:
    """The quotient makes up for the rounding of the sum."""
    one = w.constant(1, dtype)
    total = w.Add(one, x)
    result = w.Mul(w.Log(total), w.Div(x, w.Sub(total, one)))
    return w.Where(w.Or(w.Equal(total, one), w.Equal(x, w.constant(np.inf, dtype))), x, result)


def _expm1(w: Writer, dtype: Any, x: str) -> str:
    one, power = w.constant(1, dtype), w.Exp(x)
    near = w.Where(w.Equal(power, one), x, w.Mul(w.Sub(power, one), w.Div(x, w.Log(power))))
    return w.Where(w.Less(w.Abs(x), one), near, w.Sub(power, one))


def _float_remainder(w: Writer, dtype: Any, a: str, b: str) -> str:
    rest, zero = w.Mod(a, b, fmod=1), w.constant(0, dtype)
    is_against = w.Less(w.Mul(w.Sign(rest), w.Sign(b)), zero)
    return w.Where(is_against, w.Add(rest, b), rest)


def _divisor(w: Writer, dtype: Any, b: str) -> str:
    """With 1 in place of 0 and -1, which can stop the process."""
    one = w.constant(1, dtype)
    return w.Where(w.Or(w.Equal(b, w.constant(0, dtype)), w.Equal(b, w.Neg(one))), one, b)


def _integer_fmod(w: Writer, dtype: Any, a: str, b: str) -> str:
    divisor = _divisor(w, dtype, b)
    return w.Sub(a, w.Mul(w.Div(a, divisor), divisor))


def _floor_divide(w: Writer, dtype: Any, a: str, b: str) -> str:
    divisor = _divisor(w, dtype, b)
    is_against = w.Less(
        w.Mul(w.Sign(_integer_fmod(w, dtype, a, b)), w.Sign(b)), w.constant(0, dtype)
    )
    quotient = w.Sub(w.Div(a, divisor), w.cast(Value(is_against, bool), dtype))
    return w.Where(w.Equal(divisor, b), quotient, w.Mul(a, b))


_TESTS = frozenset(
    "equal not_equal less less_equal greater greater_equal isnan isinf isfinite".split()  # noqa: SIM905
)
_SIGNED = ("floor_divide", "remainder", "fmod")
_ON_ANY: dict[str, Formula] = {
    **_direct(
        """add:Add subtract:Sub multiply:Mul absolute:Abs maximum:Max minimum:Min equal:Equal
        less:Less greater:Greater logical_and:And logical_or:Or logical_xor:Xor logical_not:Not"""
    ),
    "positive": _same,
    "conjugate": _same,
    "square": lambda w, dtype, x: w.Mul(x, x),
    "clip": lambda w, dtype, x, low, high: w.Min(w.Max(x, low), high),
    "not_equal": lambda w, dtype, a, b: w.Not(w.Equal(a, b)),
    "less_equal": lambda w, dtype, a, b: w.Or(w.Less(a, b), w.Equal(a, b)),
    "greater_equal": lambda w, dtype, a, b: w.Or(w.Greater(a, b), w.Equal(a, b)),
}
_ON_FLOATS: dict[str, Formula] = {
    **_direct(
        """divide:Div negative:Neg fabs:Abs reciprocal:Reciprocal sqrt:Sqrt exp:Exp log:Log
        power:Pow float_power:Pow floor:Floor ceil:Ceil rint:Round sin:Sin cos:Cos tan:Tan
        sinh:Sinh cosh:Cosh tanh:Tanh arcsin:Asin arccos:Acos arctan:Atan arcsinh:Asinh
        arccosh:Acosh arctanh:Atanh erf:Erf expit:Sigmoid isnan:IsNaN"""
    ),
    **dict.fromkeys(("deg2rad", "radians"), _scaled(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaled(180 / math.pi)),
    "log2": _scaled(1 / math.log(2), "Log"),
    "log10": _scaled(1 / math.log(10), "Log"),
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda w, dtype, x: w.Pow(w.constant(2, dtype), x),
    "sign": lambda w, dtype, x: w.Where(w.IsNaN(x), x, w.Sign(x)),
    "trunc": lambda w, dtype, x: w.Where(w.Less(x, w.constant(0, dtype)), w.Ceil(x), w.Floor(x)),
    "fmax": _ignoring_nan("Max"),
    "fmin": _ignoring_nan("Min"),
    "fmod": lambda w, dtype, a, b: w.Mod(a, b, fmod=1),
    "remainder": _float_remainder,
    "isinf": _is_infinite,
    "isfinite": lambda w, dtype, x: w.Less(w.Abs(x), w.constant(np.inf, dtype)),
}
_ON_INTEGERS: dict[str, Formula] = {
    **_direct(
        """sign:Sign fmax:Max fmin:Min bitwise_and:BitwiseAnd bitwise_or:BitwiseOr
        bitwise_xor:BitwiseXor invert:BitwiseNot"""
    ),
    **dict.fromkeys(("floor", "ceil", "trunc"), _same),
    "negative": lambda w, dtype, x: w.Sub(w.constant(0, dtype), x),
    "floor_divide": _floor_divide,
    "remainder": lambda w, dtype, a, b: w.Mod(a, _divisor(w, dtype, b)),
    "fmod": _integer_fmod,
}
