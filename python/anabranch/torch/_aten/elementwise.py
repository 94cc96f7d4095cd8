"""Elementwise ops. Operands are first cast to the dtype in which torch computes."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from anabranch.torch._aten.translation import maps
from anabranch.torch._aten.values import (
    DTYPES,
    Operand,
    Result,
    Value,
    apply,
    converted,
    require,
    where,
)

_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}
_SAME_NAME = (
    "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc reciprocal"
)
_OF_FLOATS = {
    **{name: name for name in f"{_SAME_NAME} floor ceil trunc".split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "atan2": "arctan2",
    "round": "rint",
    "div.Tensor div.Scalar": "divide",
    "pow.Scalar": "power",
}
_OF_ANY = {
    "abs": "absolute",
    "neg": "negative",
    "mul.Tensor mul.Scalar": "multiply",
    "maximum": "maximum",
    "minimum": "minimum",
    "bitwise_not": "invert",
    **{f"bitwise_{it}.Tensor bitwise_{it}.Scalar": f"bitwise_{it}" for it in ("and", "or", "xor")},
    **{f"logical_{it}": f"logical_{it}" for it in ("and", "or", "xor", "not")},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _of_any(op: str, result: Result, *operands: Operand) -> Value:
    return apply(op, *map(result.take, operands))


def _of_floats(op: str, result: Result, *operands: Operand) -> Value:
    result.require_float()
    return _of_any(op, result, *operands)


def _compare(op: str, result: Result, *operands: Operand) -> Value:
    def stand_in(it: Operand) -> Any:
        if not isinstance(it, Value):
            return it
        return torch.empty((0,) if it.ndim else (), dtype=_TORCH_DTYPES[it.dtype], device="meta")

    common = torch.result_type(*map(stand_in, operands))
    require(common in DTYPES, f"it compares in {common}")
    return apply(op, *(converted(result.graph, it, DTYPES[common]) for it in operands))


def _classify(op: str, result: Result, x: Value) -> Value:
    return x.apply(op)


for _names, _op in _OF_FLOATS.items():
    maps(_names)(partial(_of_floats, _op))
for _names, _op in _OF_ANY.items():
    maps(_names)(partial(_of_any, _op))
for _names, _op in _COMPARISONS.items():
    maps(f"{_names}.Tensor {_names}.Scalar")(partial(_compare, _op))
for _op in ("isnan", "isinf"):
    maps(_op)(partial(_classify, _op))


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@maps("add.Tensor add.Scalar")
def _add(result: Result, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return result.take(x) + scaled(result.take(y), alpha)


@maps("sub.Tensor sub.Scalar")
def _sub(result: Result, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return result.take(x) - scaled(result.take(y), alpha)


@maps("rsub.Tensor rsub.Scalar")
def _rsub(result: Result, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return _sub(result, y, x, alpha)


@maps("pow.Tensor_Scalar")
def _pow(result: Result, x: Value, exponent: float) -> Value:
    """torch has the same special cases, which differ from `pow` at -0 and -inf."""
    require(result.dtype.kind != "b", "it is a power of booleans")
    x = result.take(x)
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    result.require_float()
    if exponent == -2:
        return 1 / (x * x)
    if abs(exponent) == 0.5:
        return x.apply("sqrt") if exponent > 0 else 1 / x.apply("sqrt")
    return x.apply("power", exponent)


@maps("pow.Tensor_Tensor")
def _pow_of_tensors(result: Result, x: Value, exponent: Value) -> Value:
    """Here torch has no special cases, while ours takes a lone 0.5 for a square root."""
    result.require_float()
    x, exponent = result.take(x), result.take(exponent)
    unsigned = where(x.apply("equal", -math.inf), math.inf, where(x.apply("equal", 0), 0, x))
    return where(exponent.apply("equal", 0.5), unsigned, x).apply("power", exponent)


@maps("rsqrt")
def _rsqrt(result: Result, x: Value) -> Value:
    return 1 / result.take(x).apply("sqrt")


@maps("sign sgn")
def _sign(result: Result, x: Value) -> Value:
    """It is 0 for NaN."""
    require(result.dtype.kind != "b", "it is the sign of booleans")
    return result.take(x > 0) - result.take(x < 0)


@maps("where.self")
def _where(result: Result, condition: Value, x: Value, y: Value) -> Value:
    return where(condition, result.take(x), result.take(y))


@maps("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(result: Result, x: Value, mask: Value, value: Operand) -> Value:
    require(not isinstance(value, Value) or value.dtype == x.dtype, "the value may not fit")
    return where(mask, result.take(value), x)


@maps("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(
    result: Result, x: Value, min: "Operand | None" = None, max: "Operand | None" = None
) -> Value:
    x = result.take(x)
    x = x if min is None else x.apply("maximum", result.take(min))
    return x if max is None else x.apply("minimum", result.take(max))


@maps("clamp_max clamp_max.Tensor")
def _clamp_max(result: Result, x: Value, max: Operand) -> Value:
    return _clamp(result, x, None, max)


@maps("hardtanh")
def _hardtanh(result: Result, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    result.require_float()
    return _clamp(result, x, min_val, max_val)


@maps("relu")
def _relu(result: Result, x: Value) -> Value:
    return x.apply("maximum", 0)


@maps("threshold_backward")
def _relu_backward(result: Result, grad: Value, x: Value, threshold: float) -> Value:
    return where(result.take(x) <= threshold, 0, result.take(grad))


@maps("leaky_relu")
def _leaky_relu(result: Result, x: Value, negative_slope: float = 0.01) -> Value:
    return where(x > 0, x, x * negative_slope)


@maps("sigmoid")
def _sigmoid(result: Result, x: Value) -> Value:
    return 1 / ((-result.take(x)).apply("exp") + 1)


@maps("silu")
def _silu(result: Result, x: Value) -> Value:
    return x / ((-x).apply("exp") + 1)


@maps("gelu")
def _gelu(result: Result, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        curve = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh")
    else:
        curve = (x * math.sqrt(0.5)).apply("erf")
    return x * 0.5 * (curve + 1)


@maps("clone _to_copy lift_fresh_copy prims::convert_element_type")
def _copy(result: Result, x: Value, *dtype: Any, **options: Any) -> Value:
    """The dtype, device and strides that the options ask for are those of the result."""
    return result.take(x)


@maps("copy")
def _overwrite(result: Result, target: Value, source: Value, non_blocking: bool = False) -> Value:
    require(source.ndim <= target.ndim, "the source has more axes")
    return result.take(source).expand(result.shape)


def _filled(value: float | None, result: Result, *args: Any, **options: Any) -> Value:
    """Without a value of its own, the op takes one as its last argument."""
    return result.take(args[-1] if value is None else value).expand(result.shape)


maps("zeros zeros_like new_zeros")(partial(_filled, 0))
maps("ones ones_like new_ones")(partial(_filled, 1))
maps("full full_like new_full scalar_tensor fill.Scalar")(partial(_filled, None))


@maps("arange arange.start arange.start_step")
def _arange(result: Result, *bounds: float, **options: Any) -> Value:
    is_exact = result.dtype == np.int64 and all(type(it) is int for it in bounds)
    require(is_exact, "it is mapped for int64")
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    return result.positions(result.shape[0]) * step + start
