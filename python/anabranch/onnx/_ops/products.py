"""Matrix products and determinants."""

import math

import numpy as np

from anabranch.onnx._ops.lowering import Context, Tensor, lowers
from anabranch.onnx._ops.tensors import (
    cast,
    copy,
    full,
    inexact,
    positions,
    repeat,
    require_alike,
    require_fit,
    require_rank,
    widened,
)


@lowers("MatMul")
def _matrix_product(context: Context, a: Tensor, b: Tensor) -> Tensor:
    require_alike(a, b)
    return np.matmul(a, b)


@lowers("Gemm")
def _general_product(
    context: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_alike(a, b, c)
    if context.opset < 29:
        require_rank("A", a, 2)
    require_rank("B", b, 2)
    result = np.matmul(widened(a.mT if transA and a.ndim > 1 else a), widened(b.T if transB else b))
    require_fit("C", c, result.shape)
    result = _scaled(result, alpha)
    return cast(result if c is None or beta == 0 else result + _scaled(c, beta), a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and float(factor).is_integer() and abs(factor) < 2**63:
        return x * np.int64(factor).astype(x.dtype)
    return inexact(x) * factor


@lowers("Einsum")
def _einsum(context: Context, *inputs: Tensor, equation: str) -> Tensor:
    require_alike(*inputs)
    return cast(np.einsum(equation.replace(" ", ""), *map(widened, inputs)), inputs[0].dtype)


@lowers("Det")
def _determinant(context: Context, x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"it needs square matrices, not the shape {x.shape}")
    count, size = math.prod(x.shape[:-2]), x.shape[-1]
    matrices = copy(context, cast(x, np.float64)).reshape(count, size, size)
    which, rows = positions(context, count), positions(context, size)

    def eliminate(column: Tensor, product: Tensor) -> Tensor:
        best = np.where(rows >= column, abs(matrices[:, :, column]), -1).argmax(1)
        row = matrices[which, best]
        # The pivot's row is done with, so half of the exchange is enough.
        matrices[which, best] = matrices[:, column].copy()
        pivot = row[:, column]
        factors = matrices[:, :, column] / np.where(pivot == 0, 1, pivot)[:, None]
        matrices[...] -= factors[:, :, None] * row[:, None, :]
        return product * np.where(best == column, pivot, -pivot)

    product = repeat(context, size, eliminate, full(context, [count], 1, np.float64))
    return cast(product, x.dtype).reshape(x.shape[:-2])
