"""Layers of neural networks that every door decomposes in the same way.

They are NumPy code, for real arrays, the tracer's stand-ins, and whatever else has these methods.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Axes = Sequence[int] | int | None


def softmax(x: Any, axes: Axes) -> Any:
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers * (1 / powers.sum(axes, keepdims=True))


def log_softmax(x: Any, axes: Axes) -> Any:
    shifted = x - x.max(axes, keepdims=True)
    # The largest adds exactly 1. Summed apart from the others, it does not swallow them.
    is_largest = np.equal(shifted, 0)
    others = np.where(is_largest, 0, np.exp(shifted)).sum(axes, keepdims=True)
    return shifted - np.log1p(others + (is_largest.astype(x.dtype).sum(axes, keepdims=True) - 1))


def attention_weights(scores: Any) -> tuple[Any, Any, Any]:
    """A softmax over the last axis, as its numerators, their total and the shift.

    A row that is masked throughout gives zeros.
    """
    largest = scores.max(-1, keepdims=True)
    largest = np.where(np.equal(largest, -np.inf), 0, largest)
    powers = np.exp(scores - largest)
    total = powers.sum(-1, keepdims=True)
    return powers, np.where(np.equal(total, 0), 1, total), largest


def moments(x: Any, axes: Axes) -> tuple[Any, Any, Any]:
    """The mean, the deviations from it, and their mean square."""
    # In float32 the mean of equal values can be an ulp off, which normalising would magnify.
    mean = x.astype(np.float64).mean(axes, keepdims=True).astype(x.dtype)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes, keepdims=True)


def layer_norm(x: Any, axes: Axes, epsilon: float) -> tuple[Any, Any, Any]:
    """The values at zero mean and unit variance, their mean, and their inverse deviation."""
    mean, centred, variance = moments(x, axes)
    scale = 1 / np.sqrt(variance + epsilon)
    return centred * scale, mean, scale


def rms_norm(x: Any, axes: Axes, epsilon: float) -> Any:
    return x * (1 / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon))
