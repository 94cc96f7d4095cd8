"""The primitives of the IR, which `rust/core/src/ir/node.rs` describes.

Their references are called as `reference(function, attribute, inputs, *outputs)`, where `function`
is the loop of the scalar function that the node applies.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ops.convolution import contract
from anabranch.ops.declaration import DTYPE_NAMES, Array, Declaration, Signature

Inputs = Sequence[Array]


class FailedCheckError(Exception):
    """A check or an index failed. `bound` is the index's number and the extent it had to fit."""

    def __init__(self, bound: tuple[int, int] | None = None, culprit: int = 0) -> None:
        self.bound, self.culprit = bound, culprit


def _copy(function: None, attribute: int, inputs: Inputs, out: Array) -> None:
    out[...] = inputs[0]


def _count(function: None, attribute: int, inputs: Inputs, out: Array) -> None:
    """A copy from a counter, which has no memory to pass."""
    out[...] = np.arange(out.size).reshape(out.shape)


def _elementwise(function: Any, attribute: int, inputs: Inputs, out: Array) -> None:
    function(*inputs, out=out)


def _reduce(function: Any, mask: int, inputs: Inputs, out: Array) -> None:
    axes = tuple(axis for axis in range(out.ndim) if mask >> axis & 1)
    first = tuple(0 if axis in axes else slice(None) for axis in range(out.ndim))
    out[first] = function.reduce(inputs[0], axes, out.dtype, initial=inputs[1][()])


def _scan(function: Any, axis: int, inputs: Inputs, out: Array) -> None:
    out[...] = function.accumulate(inputs[0], axis, out.dtype)


def _gather(function: None, attribute: int, inputs: Inputs, out: Array) -> None:
    out[...] = inputs[0][_subscripts(inputs[0], inputs[1:])]


def _scatter(function: Any, attribute: int, inputs: Inputs, target: Array) -> None:
    operands = np.broadcast_arrays(*_subscripts(target, inputs[1:]), inputs[0])
    # Flat operands are visited in order, whatever their strides were.
    *flat, values = (array.flatten() for array in operands)
    if function is None:
        target[tuple(flat)] = values
    else:
        function.at(target, tuple(flat), values)


def _subscripts(indexed: Array, indices: Inputs) -> tuple[Array, ...]:
    domain = indexed.shape[: indexed.ndim - len(indices)]
    for which, (index, extent) in enumerate(
        zip(indices, indexed.shape[len(domain) :], strict=True)
    ):
        if (outside := index[(index < -extent) | (index >= extent)]).size:
            raise FailedCheckError((which, extent), int(outside[0]))
    return (*np.indices(domain, sparse=True), *indices)


def _matmul(function: None, attribute: int, inputs: Inputs, out: Array) -> None:
    np.matmul(inputs[0], inputs[1], out=out)


def _convolution(function: None, attribute: int, inputs: Inputs, out: Array) -> None:
    out[...] = contract(*inputs)


def _products() -> list[Signature]:
    return [((name, name), name) for name in dict.fromkeys((*DTYPE_NAMES.values(), "bfloat16"))]


def _check(function: None, attribute: int, inputs: Inputs) -> None:
    if not inputs[0].all():
        raise FailedCheckError


def _call(function: Any, attribute: int, inputs: Inputs, *outputs: Array) -> None:
    function(*inputs, *outputs)


# The cost of a scalar function comes on top. That of indexing is per input.
DECLARATIONS = [
    Declaration("ir.copy", "elementwise", _copy, cost=0),
    Declaration("ir.count", "elementwise", _count, inputs=(0, 0), cost=0),
    Declaration("ir.elementwise", "elementwise", _elementwise, inputs=(1, None), cost=0),
    Declaration("ir.reduce", "reduce", _reduce, inputs=(2, 2), cost=0),
    Declaration("ir.scan", "scan", _scan, inputs=(2, 2), cost=0),
    Declaration("ir.gather", "gather", _gather, inputs=(1, None), cost=6),
    Declaration("ir.scatter", "scatter", _scatter, inputs=(1, None), cost=6),
    Declaration("ir.matmul", "matmul", _matmul, inputs=(2, 2), signatures=_products),
    Declaration("ir.convolution", "matmul", _convolution, inputs=(2, 2), signatures=_products),
    Declaration("ir.check", "reduce", _check, outputs=0),
    Declaration("ir.call", "opaque", _call, inputs=(0, None), pure=False, cost=20),
]
