"""ONNX's ops, decomposed into NumPy calls that have kernels. Importing a family registers it."""

from anabranch.onnx._ops import (  # noqa: F401
    activations,
    attention,
    convolution,
    elementwise,
    indexing,
    losses,
    normalisation,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    shapes,
    signals,
)
from anabranch.onnx._ops.lowering import DeclinedError, Lowering, find, names

__all__ = ["DeclinedError", "Lowering", "find", "names"]
