"""Clustering and the layers of neural networks."""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def k_means(centroids: Array, points: Array, iterations: int) -> Array:
    """Lloyd's algorithm. Moves the centroids and returns each point's cluster."""
    for _ in range(iterations):
        distances = ((points[:, np.newaxis, :] - centroids[np.newaxis, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        members = (labels[:, np.newaxis] == np.arange(len(centroids))).astype(points.dtype)
        counts = np.maximum(members.sum(axis=0), 1)
        centroids[:] = members.T @ points / counts[:, np.newaxis]
    return labels


def k_means_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    centres = 3 * random.standard_normal((10, 8))
    points = centres[random.integers(10, size=n)] + random.standard_normal((n, 8))
    return points[:10].copy(), points, 3


def softmax(x: Array) -> Array:
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def softmax_arguments(n: int) -> Arguments:
    return (np.random.default_rng(0).standard_normal((n, n), dtype=np.float32),)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return gain * (x - mean) / np.sqrt(variance + 1e-5) + bias


def layer_norm_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    return tuple(random.standard_normal(shape, dtype=np.float32) for shape in ((n, n), n, n))


def mlp_training_step(
    w1: Array, b1: Array, w2: Array, b2: Array, x: Array, targets: Array, rate: float
) -> np.floating:
    """One step of gradient descent on a two-layer classifier. Returns the loss."""
    hidden = np.maximum(x @ w1 + b1, 0)
    probabilities = softmax(hidden @ w2 + b2)
    loss = -(targets * np.log(probabilities)).sum() / len(x)
    output_error = (probabilities - targets) / len(x)
    hidden_error = (output_error @ w2.T) * (hidden > 0)
    w2 -= rate * (hidden.T @ output_error)
    b2 -= rate * output_error.sum(axis=0)
    w1 -= rate * (x.T @ hidden_error)
    b1 -= rate * hidden_error.sum(axis=0)
    return loss


def mlp_training_step_arguments(width: int) -> Arguments:
    random = np.random.default_rng(0)
    batch, classes = 2 * width, 10
    # Smoothed labels keep the logits bounded however long training goes on.
    targets = 0.9 * np.eye(classes)[random.integers(classes, size=batch)] + 0.1 / classes
    arrays = (
        random.standard_normal((width, width)) / np.sqrt(width),
        0.1 * random.standard_normal(width),
        random.standard_normal((width, classes)) / np.sqrt(width),
        0.1 * random.standard_normal(classes),
        random.standard_normal((batch, width)),
        targets,
    )
    return *(array.astype(np.float32) for array in arrays), 0.01


def attention(queries: Array, keys: Array, values: Array) -> Array:
    """Scaled dot-product attention over arrays of shape (heads, tokens, features)."""
    scores = queries @ keys.transpose(0, 2, 1) / queries.shape[-1] ** 0.5
    return softmax(scores) @ values


def attention_arguments(tokens: int) -> Arguments:
    random = np.random.default_rng(0)
    return tuple(random.standard_normal((8, tokens, 64), dtype=np.float32) for _ in range(3))


PROGRAMS = (
    Program(k_means, "other", k_means_arguments, small=300, large=80_000, state_count=1),
    Program(
        mlp_training_step,
        "other",
        mlp_training_step_arguments,
        small=32,
        large=1400,
        state_count=4,
    ),
    Program(attention, "other", attention_arguments, small=32, large=1280),
    Program(softmax, "other", softmax_arguments, small=64, large=3500),
    Program(layer_norm, "other", layer_norm_arguments, small=64, large=4500),
)
