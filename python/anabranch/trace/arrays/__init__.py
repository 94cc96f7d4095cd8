"""The core of NumPy, recorded as nodes. `functions` builds the rest from it."""

from anabranch.trace.arrays import creation, indexing, matmul, reductions, shapes

__all__ = ["creation", "indexing", "matmul", "reductions", "shapes"]
