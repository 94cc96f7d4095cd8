"""Softmax, normalisation and attention.

Decomposed before autograd's split, these would have their intermediates saved for the backward
pass. Mapped whole, they keep what they keep in eager mode.
"""

import math
from collections.abc import Sequence

from anabranch.ops import layers
from anabranch.torch._aten.shapes import diagonal_numbers
from anabranch.torch._aten.translation import maps
from anabranch.torch._aten.values import Result, Value, require, where

_MOST_SCORES = 2**22
"""Beyond so many, torch's attention is the better one, as it never holds them all."""


@maps("_softmax")
def _softmax(result: Result, x: Value, dim: int, half_to_float: bool) -> Value:
    result.require_float()
    weights: Value = layers.softmax(x, dim)
    return weights


@maps("_log_softmax")
def _log_softmax(result: Result, x: Value, dim: int, half_to_float: bool) -> Value:
    result.require_float()
    logarithms: Value = layers.log_softmax(x, dim)
    return logarithms


@maps("native_layer_norm")
def _layer_norm(
    result: Result,
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    x, mean, scale = layers.layer_norm(x, list(range(x.ndim - len(shape), x.ndim)), eps)
    x = x if weight is None else x * weight
    return [x if bias is None else x + bias, mean, scale]


@maps("_native_batch_norm_legit_no_training")
def _batch_norm(
    result: Result,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value]:
    """The other two results are empty."""
    channels = (x.shape[1], *[1] * (x.ndim - 2))
    scale = 1 / (variance + eps).apply("sqrt")
    scale = scale if weight is None else scale * weight
    x = (x - mean.reshape(channels)) * scale.reshape(channels)
    return [x if bias is None else x + bias.reshape(channels)]


def _scores(
    result: Result, query: Value, key: Value, is_causal: bool, mask: Value | None, scale: float
) -> Value:
    require(query.shape[:2] == key.shape[:2], "the heads are grouped")
    require(math.prod(query.shape[:3]) * key.shape[2] <= _MOST_SCORES, "it has too many scores")
    scores = (query @ key.swap()) * scale
    if is_causal:
        require(scale > 0, "it is causal, and its scale is not positive")
        scores = where(diagonal_numbers(result, *scores.shape[2:]) > 0, -math.inf, scores)
    require(mask is None or mask.dtype == query.dtype, "the mask has another dtype")
    return scores if mask is None else scores + mask


@maps("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    result: Result,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    require(dropout_p == 0, "it drops out")
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = _scores(result, query, key, is_causal, attn_mask, scale)
    powers, total, largest = layers.attention_weights(scores)
    return [(powers @ value) / total, (largest + total.apply("log")).reshape(query.shape[:3])]


@maps("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    result: Result,
    grad: Value,
    query: Value,
    key: Value,
    value: Value,
    out: Value,
    log_total: Value,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    require(dropout_p == 0, "it drops out")
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = _scores(result, query, key, is_causal, attn_mask, scale)
    weights = (scores - log_total.reshape((*log_total.shape, 1))).apply("exp")
    change = weights * (grad @ value.swap() - (grad * out).reduce("sum", -1)) * scale
    return [change @ key, change.swap() @ query, weights.swap() @ grad]
