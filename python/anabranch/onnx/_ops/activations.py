"""Activation functions. Recurrent networks name some of them in their attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    choice,
    inexact,
    positions,
    require_alike,
    require_fit,
    widened,
)
from anabranch.ops import layers
from anabranch.trace.arrays.special import gelu, special

ACTIVATIONS: dict[str, Callable[..., Tensor]] = {}
"""By op, `function(x, **attributes)` for float32 and float64."""


def _activation(op_type: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def lower(context: Context, x: Tensor, **attributes: Any) -> Tensor:
            return cast(function(inexact(x), **attributes), x.dtype)

        ACTIVATIONS[op_type] = function
        lowers(op_type)(lower)
        return function

    return register


@_activation("Sigmoid")
def _sigmoid(x: Tensor) -> Tensor:
    return special("expit", x)


@_activation("Erf")
def _erf(x: Tensor) -> Tensor:
    return special("erf", x)


@_activation("LeakyRelu")
def _leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@_activation("ThresholdedRelu")
def _thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return np.where(x > alpha, x, 0)


@_activation("Elu")
def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, np.expm1(x) * alpha, x)


@_activation("Celu")
def _celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, np.expm1(x / alpha) * alpha, x)


@_activation("Selu")
def _selu(
    x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return _elu(x, alpha) * gamma


@_activation("HardSigmoid")
def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return np.clip(x * alpha + beta, 0, 1)


@_activation("HardSwish")
def _hard_swish(x: Tensor) -> Tensor:
    return x * _hard_sigmoid(x, 1 / 6)


@_activation("Softplus")
def _softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@_activation("Softsign")
def _softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@_activation("Mish")
def _mish(x: Tensor) -> Tensor:
    return x * np.tanh(_softplus(x))


@_activation("Swish")
def _swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x * _sigmoid(x if alpha == 1 else x * alpha)


@_activation("Gelu")
def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    choice("approximate", approximate, ("none", "tanh"))
    return gelu(x, approximate)


@_activation("Shrink")
def _shrink(x: Tensor, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@lowers("Relu")
def _relu(context: Context, x: Tensor) -> Tensor:
    return np.maximum(x, 0)


@lowers("PRelu")
def _parametric_relu(context: Context, x: Tensor, slope: Tensor) -> Tensor:
    require_alike(x, slope)
    require_fit("the slope", slope, x.shape)
    return np.where(x < 0, x * slope, x)


def _normalised_axes(context: Context, x: Tensor, axis: int | None) -> tuple[int, ...]:
    """Before opset 13, all the axes from `axis` on count as one."""
    if context.opset >= 13:
        return (axis_in(x, -1 if axis is None else axis),)
    return tuple(range(axis_in(x, 1 if axis is None else axis), x.ndim))


@lowers("Softmax")
def _softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = _normalised_axes(context, x, axis)
    return cast(layers.softmax(widened(x), axes), x.dtype) if x.size else x


@lowers("LogSoftmax")
def _log_softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = _normalised_axes(context, x, axis)
    return cast(layers.log_softmax(widened(x), axes), x.dtype) if x.size else x


@lowers("Hardmax")
def _hardmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = _normalised_axes(context, x, axis)
    if not x.size:
        return x
    rows = x.reshape(math.prod(x.shape[: axes[0]]), -1, math.prod(x.shape[axes[-1] + 1 :]))
    is_first_largest = rows.argmax(1, keepdims=True) == positions(context, rows.shape[1], 1)
    return is_first_largest.astype(x.dtype).reshape(x.shape)
