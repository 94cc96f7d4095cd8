"""Convolution and its transpose."""

import math

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    cast,
    ints,
    padded,
    per_channel,
    require_alike,
    require_rank,
    require_shape,
    widened,
)
from anabranch.onnx._ops.windows import Ints, geometry, overlap_add, per_axis
from anabranch.ops.convolution import convolve


def kernel_of(x: Tensor, weights: Tensor, kernel_shape: Ints) -> tuple[int, ...]:
    if x.ndim < 3 or weights.ndim != x.ndim:
        raise ValueError(f"weights of shape {weights.shape} do not suit an input of {x.shape}")
    require_shape(
        "the weights", weights, (*weights.shape[:2], *(kernel_shape or weights.shape[2:]))
    )
    return tuple(weights.shape[2:])


def with_bias(result: Tensor, bias: Tensor = None) -> Tensor:
    require_shape("the bias", bias, result.shape[1:2])
    return result if bias is None else result + per_channel(bias, result.ndim)


@lowers("Conv")
def convolution(
    context: Context,
    x: Tensor,
    weights: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    require_alike(x, weights, bias)
    kernel = kernel_of(x, weights, kernel_shape)
    axes = geometry(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    result = convolve(
        widened(x),
        widened(weights),
        strides=[it.stride for it in axes],
        dilations=[it.dilation for it in axes],
        pads=[(it.before, it.after) for it in axes],
        groups=group,
    )
    return cast(with_bias(result, bias), x.dtype)


@lowers("ConvTranspose")
def _transposed_convolution(
    context: Context,
    x: Tensor,
    weights: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """One matrix product gives what each input adds to each tap, so no zeros are multiplied."""
    require_alike(x, weights, bias)
    kernel, (batch, channels, *extents) = kernel_of(x, weights, kernel_shape), x.shape
    if group < 1 or channels % group or len(weights) != channels or 0 in extents:
        raise ValueError(f"{weights.shape} weights in {group} groups do not suit {x.shape}")
    axes, rank = geometry(extents, kernel, strides, dilations, pads, auto_pad), len(kernel)
    extras = per_axis("output_padding", output_padding, rank, 0)
    if output_shape:
        # Some exporters put the batch and the channels in front.
        output_shape = output_shape[2:] if len(output_shape) == x.ndim else output_shape
        output_shape = per_axis("output_shape", output_shape, rank, 1)
    elif auto_pad.startswith("SAME"):
        output_shape = [extent * it.stride for it, extent in zip(axes, extents, strict=True)]
    margins = []
    for at, (axis, extent, extra) in enumerate(zip(axes, extents, extras, strict=True)):
        if output_shape:
            surplus = axis.span(extent) + extra - output_shape[at]
            axis = axis.with_padding(max(surplus, 0), auto_pad)
            extra -= min(surplus, 0)
        margins.append((-axis.before, extra - axis.after))

    members, filters = channels // group, weights.shape[1]
    taps = widened(weights).reshape(group, members, filters * math.prod(kernel))
    columns = np.matmul(taps.mT, widened(x).reshape(batch, group, members, math.prod(extents)))
    columns = columns.reshape(batch, group * filters, *kernel, *extents)
    result = padded(context, overlap_add(context, columns, axes), margins)
    return cast(with_bias(result, bias), x.dtype)


@lowers("Col2Im", static=[1, 2])
def _columns_to_image(
    context: Context,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    require_rank("the input", x, 3)
    extents, kernel = ints(image_shape), ints(block_shape)
    axes = geometry(extents, kernel, strides, dilations, pads)
    counts = [axis.windows_in(extent) for axis, extent in zip(axes, extents, strict=True)]
    channels = x.shape[1] // math.prod(kernel)
    require_shape("the input", x, (len(x), channels * math.prod(kernel), math.prod(counts)))
    image = overlap_add(context, widened(x).reshape(len(x), channels, *kernel, *counts), axes)
    margins = [
        (-axis.before, extent + axis.before - span)
        for axis, extent, span in zip(axes, extents, image.shape[2:], strict=True)
    ]
    return cast(padded(context, image, margins), x.dtype)
