"""Edge arrays in the shapes that planners meet. Each has about `n` nodes, numbered upwards."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Edges = NDArray[np.int64]


def _join(*parts: tuple[NDArray[np.int64] | int, NDArray[np.int64] | int]) -> Edges:
    return np.vstack([np.column_stack(np.broadcast_arrays(*part)) for part in parts])


def chain(n: int) -> Edges:
    return _join((np.arange(n - 1), np.arange(1, n)))


def fan(n: int) -> Edges:
    """One source, branches of two nodes each, and one sink."""
    first = np.arange(1, n // 2)
    second = first + len(first)
    return _join((0, first), (first, second), (second, n - 1))


def random(n: int) -> Edges:
    """Each node reads two of all the earlier ones."""
    nodes = np.arange(1, n).repeat(2)
    return _join((np.random.default_rng(0).integers(nodes), nodes))


def local(n: int) -> Edges:
    """Each node reads two of the fifty before it."""
    nodes = np.arange(1, n).repeat(2)
    return _join((nodes - 1 - np.random.default_rng(0).integers(np.minimum(nodes, 50)), nodes))


def training(n: int) -> Edges:
    """A residual forward pass, two gradients per layer, and all updates last."""
    layers = n // 4
    forward = np.arange(layers)
    backward = layers + 2 * forward
    weights, updates, saved = backward + 1, 3 * layers + forward, forward[::-1]
    incoming = np.r_[layers - 1, backward[:-1]]
    return _join(
        (forward[:-1], forward[1:]),
        (forward[:-3:3], forward[3::3]),
        (incoming, backward),
        (saved, backward),
        (incoming, weights),
        (saved, weights),
        (weights, updates),
    )


SHAPES: dict[str, Callable[[int], Edges]] = {
    shape.__name__: shape for shape in (chain, fan, random, local, training)
}
