"""ONNX's ops, decomposed into NumPy calls that have kernels."""

from anabranch.onnx._ops.lowering import DeclinedError, Lowering, Padded, find, names

__all__ = ["DeclinedError", "Lowering", "Padded", "find", "names"]
