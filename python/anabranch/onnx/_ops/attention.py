"""Attention and rotary position embeddings."""

import math

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    cast,
    choice,
    lift,
    padded,
    positions,
    require_alike,
    require_fit,
    require_rank,
    require_shape,
    widened,
)
from anabranch.ops import layers


def _by_head(name: str, x: Tensor, heads: int) -> Tensor:
    """A view of shape (batch, head, position, feature)."""
    require_rank(name, x, 3, 4)
    if x.ndim == 4:
        return x
    if heads < 1 or x.shape[2] % heads:
        raise ValueError(f"{name} has the shape {x.shape}, which does not make {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _shaped_like(x: Tensor, model: Tensor) -> Tensor:
    """Undoes `_by_head`."""
    batch, heads, length, size = x.shape
    x = cast(x, model.dtype)
    return x if model.ndim == 4 else x.swapaxes(1, 2).reshape(batch, length, heads * size)


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Several heads of `a` may share one of `b`, which is not repeated."""
    batch, heads, rows, inner = a.shape
    if heads == (groups := b.shape[1]):
        return a @ b
    product = a.reshape(batch, groups, heads // groups * rows, inner) @ b
    return product.reshape(batch, heads, rows, b.shape[3])


@lowers("Attention")
def _attention(
    context: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    past_keys: Tensor = None,
    past_values: Tensor = None,
    lengths: Tensor = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Tensor]:
    choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    require_alike(q, k, past_keys)
    require_alike(v, past_values)
    queries = _by_head("Q", q, q_num_heads)
    keys, values = _by_head("K", k, kv_num_heads), _by_head("V", v, kv_num_heads)
    batch, heads, count, size = queries.shape
    if (past_keys is None) != (past_values is None) or not (past_keys is None or lengths is None):
        raise ValueError("past keys need past values, and exclude nonpad_kv_seqlen")
    start = 0
    if past_keys is not None:
        keys, start = np.concatenate([past_keys, keys], 2), past_keys.shape[2]
        values = np.concatenate([past_values, values], 2)
    groups, total = keys.shape[1:3]
    require_shape("K", keys, (batch, groups, total, size))
    require_shape("V", values, (batch, groups, total, values.shape[3]))
    require_shape("nonpad_kv_seqlen", lengths, (batch,))
    if not groups or heads % groups or not total or not size:
        raise ValueError(f"queries of shape {queries.shape} cannot attend to {keys.shape}")

    scale = 1 / math.sqrt(size) if scale is None else scale
    raw = _grouped_product(widened(queries) * scale, widened(keys).mT)
    scores = capped = np.tanh(raw / softcap) * softcap if softcap > 0 else raw
    if mask is not None:
        is_boolean = mask.dtype.kind == "b"
        mask = mask if is_boolean else cast(mask, scores.dtype)
        # From opset 24 on a short mask is padded, even one that could be broadcast.
        if mask.ndim and mask.shape[-1] < total and (context.opset >= 24 or mask.shape[-1] != 1):
            missing = [(0, total - mask.shape[-1])]
            mask = padded(context, mask, missing, False if is_boolean else -np.inf)
        require_fit("the mask", mask, scores.shape)
        scores = np.where(mask, scores, -np.inf) if is_boolean else scores + mask
    if lengths is not None:
        ends = lengths.reshape(batch, 1, 1, 1)
        scores, start = np.where(positions(context, total) < ends, scores, -np.inf), ends - count
    right_window_size = 0 if is_causal else right_window_size
    if max(left_window_size, right_window_size) >= 0:
        ahead = positions(context, total) - (positions(context, count, 1) + start)
        if left_window_size >= 0:
            scores = np.where(ahead >= -left_window_size, scores, -np.inf)
        if right_window_size >= 0:
            scores = np.where(ahead <= right_window_size, scores, -np.inf)

    precise = cast(scores, np.float64) if softmax_precision == 11 else scores
    powers, totals, _ = layers.attention_weights(precise)
    weights = powers * (1 / totals)
    working = np.promote_types(scores.dtype, v.dtype)
    result = _shaped_like(_grouped_product(cast(weights, working), cast(values, working)), q)
    shown = (raw, capped, scores, weights)[qk_matmul_output_mode]
    return [result, keys, values, cast(shown, q.dtype) if context.wants(3) else None]


@lowers("RotaryEmbedding")
def _rotary_embedding(
    context: Context,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    places: Tensor = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    require_alike(x, cosines, sines)
    heads = widened(_by_head("X", x, num_heads))
    batch, _, length, size = heads.shape
    half, odd = divmod(rotary_embedding_dim or size, 2)
    require_shape("the sines", sines, cosines.shape)
    require_rank("the cosines", cosines, 3 if places is None else 2)
    if odd or not 0 < 2 * half <= size or cosines.shape[-1] != half:
        raise ValueError(f"cosines of shape {cosines.shape} cannot rotate heads of {size}")
    if places is not None:
        require_rank("the positions", places, 2)
        cosines, sines = (np.take(lift(context, it), places, 0) for it in (cosines, sines))
    require_fit("the table of angles", cosines, (batch, length, half))
    cosines, sines = cosines[:, None], sines[:, None]
    first, second = slice(half), slice(half, 2 * half)
    if interleaved:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    heads = lift(context, heads)
    result, real, imaginary = np.empty_like(heads), heads[..., first], heads[..., second]
    result[..., first] = cosines * real - sines * imaginary
    result[..., second] = sines * real + cosines * imaginary
    result[..., 2 * half :] = heads[..., 2 * half :]
    return _shaped_like(result, x)
