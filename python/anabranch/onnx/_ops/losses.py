"""Losses for classification."""

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import cast, choice, lift, require, require_shape, widened
from anabranch.ops import layers


@lowers("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(
    context: Context,
    x: Tensor,
    labels: Tensor,
    weights: Tensor = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    choice("reduction", reduction, ("none", "sum", "mean"))
    if x.ndim < 2:
        raise ValueError(f"it needs a batch and classes, not the shape {x.shape}")
    require_shape("the labels", labels, (len(x), *x.shape[2:]))
    require_shape("the weights", weights, x.shape[1:2])
    counts = np.broadcast_to(True, labels.shape) if ignore_index is None else labels != ignore_index
    labels = np.where(counts, labels, 0)
    require(labels >= 0, IndexError, "a label is negative")
    losses = -widened(np.take_along_axis(lift(context, x), labels[:, None], 1)[:, 0])
    shares = cast(counts, losses.dtype)
    if weights is not None:
        shares = np.where(counts, widened(lift(context, weights)[labels]), 0)
        losses = losses * shares
    losses = np.where(counts, losses, 0)
    if reduction != "none":
        losses = losses.sum() if reduction == "sum" else losses.sum() / shares.sum()
    return cast(losses, x.dtype)


@lowers("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    context: Context,
    x: Tensor,
    labels: Tensor,
    weights: Tensor = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    logarithms = layers.log_softmax(widened(x), 1)
    loss = _negative_log_likelihood(
        context, logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [cast(loss, x.dtype), cast(logarithms, x.dtype)]
