"""Layers that rescale their input by its statistics."""

import math

import numpy as np

from anabranch.onnx._ops.lowering import Context, DeclinedError, Tensor, lowers
from anabranch.onnx._ops.reductions import maximum
from anabranch.onnx._ops.tensors import (
    axis_in,
    cast,
    choice,
    dtype_of,
    padded,
    per_channel,
    require_fit,
    require_shape,
    widened,
)
from anabranch.onnx._ops.windows import slide
from anabranch.ops import layers


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """In the precision that is asked for, or a higher one."""
    return cast(x, np.float64) if stash_type == 11 else widened(x)


def _channels(x: Tensor) -> int:
    if x.ndim < 2:
        raise ValueError(f"it needs a batch and channels, not the shape {x.shape}")
    return int(x.shape[1])


@lowers("LayerNormalization")
def _layer_norm(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    require_fit("the scale", scale, x.shape)
    require_fit("the bias", bias, x.shape)
    axes = tuple(range(axis_in(x, axis), x.ndim))
    normal, *statistics = layers.layer_norm(_stashed(x, stash_type), axes, epsilon)
    result = cast(normal * scale if bias is None else normal * scale + bias, x.dtype)
    if not any(context.wanted[1:]):
        return [result]
    return [result, *(cast(it, dtype_of(stash_type)) for it in statistics)]


@lowers("RMSNormalization")
def _root_mean_square_norm(
    context: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    require_fit("the scale", scale, x.shape)
    values, axes = _stashed(x, stash_type), tuple(range(axis_in(x, axis), x.ndim))
    return cast(layers.rms_norm(values, axes, epsilon) * scale, scale.dtype)


@lowers("GroupNormalization")
def _group_norm(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Before opset 21, the scale and the bias are per group and not per channel."""
    if num_groups < 1 or (channels := _channels(x)) % num_groups:
        raise ValueError(f"the shape {x.shape} does not make {num_groups} groups")
    members = channels // num_groups
    parameters = num_groups, members if context.opset >= 21 else 1, 1
    require_shape("the scale", scale, (math.prod(parameters),))
    require_shape("the bias", bias, scale.shape)
    groups = _stashed(x, stash_type).reshape(len(x), num_groups, members, math.prod(x.shape[2:]))
    normal = layers.layer_norm(groups, (2, 3), epsilon)[0]
    result = normal * scale.reshape(parameters) + bias.reshape(parameters)
    return cast(result, x.dtype).reshape(x.shape)


@lowers("InstanceNormalization")
def _instance_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _group_norm(context, x, scale, bias, num_groups=_channels(x), epsilon=epsilon)


@lowers("BatchNormalization")
def _batch_norm(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    if context.opset < 14 and any(context.wanted[1:]):
        raise DeclinedError("its outputs for training have no kernel before opset 14")
    shape = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    for name, tensor in ("scale", scale), ("bias", bias), ("mean", centre), ("variance", variance):
        require_shape(f"the {name}", tensor, shape)
    running = []
    if training_mode:
        found, centred, spread = layers.moments(widened(x), (0, *range(2, x.ndim)))
        found, spread = found.reshape(shape), spread.reshape(shape)
        for old, new in (centre, found), (variance, spread):
            running.append(cast(widened(old) * momentum + new * (1 - momentum), old.dtype))
        variance = spread
    else:
        centred = widened(x) - per_channel(centre, x.ndim)
    factor = per_channel(scale / np.sqrt(widened(variance) + epsilon), x.ndim)
    return [cast(centred * factor + per_channel(bias, x.ndim), x.dtype), *running]


@lowers("LpNormalization")
def _unit_length(context: Context, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    choice("p", p, (1, 2))
    axes = (axis_in(x, axis),)
    # Scaled by the largest, squares neither overflow nor vanish.
    largest = maximum(abs(widened(x)), axes)
    scaled = x / np.where((largest > 0) & (largest < np.inf), largest, 1)
    total = (abs(scaled) if p == 1 else scaled * scaled).sum(axes, keepdims=True)
    length = total if p == 1 else np.sqrt(total)
    return cast(scaled / np.where(length == 0, 1, length), x.dtype)


@lowers("LRN")
def _local_response_norm(
    context: Context,
    x: Tensor,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    if size < 1:
        raise ValueError(f"its size must be positive, not {size}")
    channels, pairs = _channels(x), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = padded(context, np.square(widened(x)), pairs)
    totals = slide(squares, 1, taps=size, count=channels).sum(1)
    return cast(x / (totals * (alpha / size) + bias) ** beta, x.dtype)
