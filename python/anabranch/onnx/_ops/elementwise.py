"""Arithmetic, comparisons, logic and casts."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from anabranch.onnx._ops.lowering import Context, DeclinedError, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    cast,
    choice,
    dtype_of,
    is_real,
    only,
    require,
    require_alike,
    scalar,
    widened,
)

_UNARY: dict[str, np.ufunc] = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Not": np.logical_not,
    "BitwiseNot": np.invert, "IsNaN": np.isnan,
}  # fmt: skip
_UNARY_ON_FLOATS: dict[str, np.ufunc] = {
    "Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt, "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos,
    "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh,
    "Acosh": np.arccosh, "Atanh": np.arctanh,
}  # fmt: skip
_BINARY = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
}  # fmt: skip


def _literal(tensor: Tensor, beside: Tensor) -> Tensor:
    """A constant with one element as a scalar, which a kernel does not have to load."""
    is_literal = is_real(tensor) and tensor.size == 1 and tensor.ndim <= beside.ndim
    return scalar(tensor) if is_literal and not is_real(beside) else tensor


def _operands(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    require_alike(a, b)
    return _literal(a, b), _literal(b, a)


def _unary(ufunc: np.ufunc, needs_floats: bool) -> Callable[..., Tensor]:
    def lower(context: Context, x: Tensor) -> Tensor:
        if needs_floats and x.dtype.kind != "f":
            raise TypeError(f"it needs floats, not {x.dtype}")
        return ufunc(x)

    return lower


def _binary(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return lambda context, a, b: ufunc(*_operands(a, b))


for _name, _ufunc in (_UNARY | _UNARY_ON_FLOATS).items():
    lowers(_name)(_unary(_ufunc, _name in _UNARY_ON_FLOATS))
for _name, _ufunc in _BINARY.items():
    lowers(_name)(_binary(_ufunc))


def _combined(ufunc: np.ufunc, inputs: tuple[Tensor, ...]) -> Tensor:
    return reduce(lambda a, b: ufunc(*_operands(a, b)), inputs)


@lowers("Max")
def _max(context: Context, *inputs: Tensor) -> Tensor:
    return _combined(np.maximum, inputs)


@lowers("Min")
def _min(context: Context, *inputs: Tensor) -> Tensor:
    return _combined(np.minimum, inputs)


@lowers("Sum")
def _sum(context: Context, *inputs: Tensor) -> Tensor:
    return cast(_combined(np.add, tuple(map(widened, inputs))), inputs[0].dtype)


@lowers("Mean")
def _mean(context: Context, *inputs: Tensor) -> Tensor:
    return cast(_combined(np.add, tuple(map(widened, inputs))) / len(inputs), inputs[0].dtype)


def _require_divisor(a: Tensor, b: Tensor) -> None:
    if a.dtype.kind in "iu" and a.size:
        require(b != 0, ZeroDivisionError, "it divides an integer by zero")


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b


@lowers("Div")
def _divide(context: Context, a: Tensor, b: Tensor) -> Tensor:
    a, b = _operands(a, b)
    _require_divisor(a, b)
    return truncated_quotient(a, b) if a.dtype.kind in "iu" else np.divide(a, b)


@lowers("Mod")
def _modulo(context: Context, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    choice("fmod", fmod, (0, 1))
    a, b = _operands(a, b)
    _require_divisor(a, b)
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@lowers("Pow")
def _power(context: Context, x: Tensor, exponent: Tensor) -> Tensor:
    """The result has the base's dtype, whatever the exponent's."""
    exponent = _literal(exponent, x)
    if x.dtype.kind == "f" or exponent.dtype.kind == "f":
        is_exact = np.can_cast(exponent.dtype, x.dtype) or (
            is_real(exponent) and np.array_equal(cast(exponent, x.dtype), exponent)
        )
        working = x.dtype if is_exact and x.dtype.kind == "f" else np.float64
        return cast(np.power(cast(x, working), cast(exponent, working)), x.dtype)
    # Unsigned powers wrap to the same bits, and refuse no exponent.
    power = cast(np.power(cast(x, np.uint64), cast(exponent, np.uint64)), x.dtype)
    return np.where((exponent < 0) & (abs(x) != 1), 0, power)


@lowers("BitShift")
def _shift(context: Context, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    choice("direction", direction, ("LEFT", "RIGHT"))
    return (np.left_shift if direction == "LEFT" else np.right_shift)(*_operands(x, count))


@lowers("IsInf")
def _is_infinite(
    context: Context, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1
) -> Tensor:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


@lowers("Where")
def _where(context: Context, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    require_alike(a, b)
    return np.where(condition, _literal(a, condition), _literal(b, condition))


@lowers("Clip")
def _clip(context: Context, x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        if isinstance(bound, float | int) and not isinstance(bound, np.generic):
            x = ufunc(x, x.dtype.type(bound))
        elif bound is not None:
            x = ufunc(*_operands(x, scalar(bound)))
    return x


# `saturate` and `round_mode` concern only the floats of 8 bits, which are declined.
@lowers("Cast")
def _cast(
    context: Context, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return cast(x, dtype_of(to))


@lowers("CastLike", unread=[1])
def _cast_like(
    context: Context, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return cast(x, model.dtype)


@lowers("BitCast")
def _bit_cast(context: Context, x: Tensor, *, to: int) -> Tensor:
    if (dtype := dtype_of(to)).itemsize != x.dtype.itemsize:
        raise TypeError(f"{x.dtype} and {dtype} differ in width")
    # Kernels count on every bool being 0 or 1.
    return x.view(np.uint8) != 0 if dtype.kind == "b" else x.view(dtype)


@lowers("Identity")
def _identity(context: Context, x: Tensor) -> Tensor:
    return x


@lowers("Dropout", static=[2])
def _dropout(
    context: Context, x: Tensor, ratio: Tensor = None, training: Tensor = None, *, seed: int = 0
) -> list[Tensor]:
    is_training = training is not None and only(training)
    if is_training and (ratio is None or not is_real(ratio) or only(ratio) != 0):
        raise DeclinedError("in training it draws random numbers")
    return [x, np.broadcast_to(np.ones((), bool if context.opset >= 10 else x.dtype), x.shape)]
