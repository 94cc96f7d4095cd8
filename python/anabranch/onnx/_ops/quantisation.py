"""Linear quantisation, and products of quantised tensors.

Sums of products of bytes are exact in double precision, which has the fast matrix kernels.
"""

from typing import Any

import numpy as np

from anabranch.onnx._ops.convolution import convolution, with_bias
from anabranch.onnx._ops.lowering import Context, DeclinedError, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    dtype_of,
    require_alike,
    require_shape,
    saturated,
    scalar,
    widened,
)
from anabranch.trace.functions.common import between


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, per tensor, per axis or per block, so that it broadcasts with `x`."""
    if parameter is None:
        return None
    if parameter.size == 1:
        return scalar(parameter)
    axis = axis_in(x, axis)
    extent, after = x.shape[axis], x.shape[axis + 1 :]
    if block_size < 1:
        require_shape("a scale or zero point", parameter, (extent,))
        return parameter.reshape(extent, *[1] * len(after))
    blocks = -(-extent // block_size)
    require_shape("a scale or zero point", parameter, (*x.shape[:axis], blocks, *after))
    return between(np.repeat(parameter, min(block_size, extent), axis), axis, 0, extent)


def _centred(x: Tensor, zero: Tensor, dtype: Any = np.float64) -> Tensor:
    require_alike(x, zero)
    return cast(x, dtype) if zero is None else cast(x, dtype) - cast(zero, dtype)


def _quantised(steps: Tensor, zero: Tensor, dtype: Any) -> Tensor:
    steps = widened(steps)
    return saturated(steps if zero is None else np.rint(steps) + cast(zero, steps.dtype), dtype)


@lowers("QuantizeLinear")
def _quantise(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype or 2) if zero is None else zero.dtype
    if dtype.kind not in "iu":
        raise DeclinedError(f"it has no kernel for results of {dtype}")
    scale, zero = (_spread(it, x, axis, block_size) for it in (scale, zero))
    if precision:
        x, scale = cast(x, dtype_of(precision)), cast(scale, dtype_of(precision))
    return _quantised(x / scale, zero, dtype)


@lowers("DequantizeLinear")
def _dequantise(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale, zero = (_spread(it, x, axis, block_size) for it in (scale, zero))
    return cast(_centred(x, zero, np.float32) * scale, dtype)


@lowers("DynamicQuantizeLinear")
def _quantise_by_range(context: Context, x: Tensor) -> list[Tensor]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.where(low == high, 1, (high - low) / 255)
    zero = saturated(-low / scale, np.dtype(np.uint8))
    return [_quantised(x / scale, zero, zero.dtype), scale, zero]


def _per_row(parameter: Tensor) -> Tensor:
    if parameter is None or parameter.size == 1:
        return _per_column(parameter)
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _per_column(parameter: Tensor) -> Tensor:
    return scalar(parameter) if parameter is not None and parameter.size == 1 else parameter


def _as_int32(sums: Tensor) -> Tensor:
    return sums.astype(np.int64).astype(np.int32)


@lowers("MatMulInteger")
def _integer_product(
    context: Context, a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None
) -> Tensor:
    return _as_int32(_centred(a, _per_row(a_zero)) @ _centred(b, _per_column(b_zero)))


@lowers("QLinearMatMul")
def _quantised_product(context: Context, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = _integer_product(context, a, b, a_zero, b_zero)
    factor = _per_row(a_scale) * _per_column(b_scale) / scalar(scale)
    return _quantised(sums * factor, scalar(zero), zero.dtype)


@lowers("ConvInteger")
def _integer_convolution(
    context: Context,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor = None,
    weights_zero: Tensor = None,
    **attributes: Any,
) -> Tensor:
    x = _centred(x, _spread(x_zero, x, 1))
    weights = _centred(weights, _spread(weights_zero, weights, 0))
    return _as_int32(convolution(context, x, weights, **attributes))


@lowers("QLinearConv")
def _quantised_convolution(context: Context, *inputs: Tensor, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *bias = inputs
    sums = _integer_convolution(context, x, weights, x_zero, weights_zero, **attributes)
    factor = scalar(x_scale) * _spread(weights_scale, sums, 1) / scalar(scale)
    return _quantised(with_bias(sums, *bias) * factor, scalar(zero), zero.dtype)
