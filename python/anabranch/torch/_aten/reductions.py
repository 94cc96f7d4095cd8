"""Reductions, scans and matrix products."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch.ops.layers import moments
from anabranch.torch._aten.elementwise import scaled
from anabranch.torch._aten.translation import maps
from anabranch.torch._aten.values import Result, Value, require

_Axes = Sequence[int] | int | None


def _reduce(
    op: str, result: Result, x: Value, dim: _Axes = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    """The operand is cast first. An integer sum then wraps alike in any wider dtype."""
    return result.take(result.take(x).reduce(op, dim)).reshape(result.shape)


def _quantify(op: str, result: Result, x: Value, dim: _Axes = None, keepdim: bool = False) -> Value:
    return result.take(x.reduce(op, dim)).reshape(result.shape)


def _position(
    op: str, result: Result, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    axis = {} if dim is None or not x.ndim else {"axis": dim}
    return x.apply(op, **axis).reshape(result.shape)


maps("sum sum.dim_IntList")(partial(_reduce, "sum"))
maps("mean mean.dim")(partial(_reduce, "mean"))
maps("amax max")(partial(_reduce, "max"))
maps("amin min")(partial(_reduce, "min"))
for _op in ("any", "all"):
    maps(f"{_op} {_op}.dim")(partial(_quantify, _op))
for _op in ("argmax", "argmin"):
    maps(_op)(partial(_position, _op))


@maps("var.correction")
def _var(
    result: Result,
    x: Value,
    dim: _Axes = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Value:
    count = math.prod(x.shape) // math.prod(result.shape)
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0, "it has no degrees of freedom")
    # As in torch: double precision, and exactly 0 for equal values, for which it is centred twice.
    x = x.cast(np.dtype(np.float64))
    variance = moments(x - x.reduce("mean", dim), dim)[2]
    return result.take(scaled(variance, count / freedom)).reshape(result.shape)


@maps("cumsum")
def _cumsum(result: Result, x: Value, dim: int, *, dtype: Any = None) -> Value:
    require(result.dtype.name != "float32", "torch accumulates it in double precision")
    x = result.take(x)
    return result.take(x.apply("cumsum", axis=dim)) if x.ndim else x


@maps("mm bmm mv dot")
def _product(result: Result, x: Value, y: Value) -> Value:
    result.require_float()
    require(x.dtype == y.dtype, "the dtypes differ")
    return x @ y


@maps("addmm baddbmm addmv")
def _add_product(
    result: Result, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    require(bias.dtype == x.dtype, "the dtypes differ")
    require(alpha != 0, "torch does not look at the factors")
    product = scaled(_product(result, x, y), alpha)
    # With a factor of zero, a NaN in the bias does not count.
    return product + scaled(bias, beta) if beta else product
