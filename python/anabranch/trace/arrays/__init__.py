"""The core of NumPy, recorded as nodes. `functions` builds the rest from it."""

from anabranch.trace.arrays import (
    convolution,
    creation,
    indexing,
    masks,
    maths,
    matmul,
    reductions,
    shapes,
)

__all__ = [
    "convolution",
    "creation",
    "indexing",
    "masks",
    "maths",
    "matmul",
    "reductions",
    "shapes",
]
