"""The reference engine: one node at a time, in NumPy.

It defines what each node means. It is the oracle of the tests, the fallback for nodes that have no
kernel, and the evaluator for constants.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ops import DECLARATIONS

Array = np.ndarray[Any, Any]


class FailedCheckError(Exception):
    """A check or an index failed. `bound` is the index's number and the extent it had to fit."""

    def __init__(self, bound: tuple[int, int] | None = None, culprit: int = 0) -> None:
        self.bound, self.culprit = bound, culprit


def literal(dtype: str, data: bytes) -> Array:
    return np.frombuffer(data, dtype).reshape(())


def evaluate(op: str, literals: list[tuple[str, bytes]], dtype: str) -> bytes:
    result = np.empty((), dtype)
    run("elementwise", op, 0, [literal(*fields) for fields in literals], [result])
    return result.tobytes()


@np.errstate(all="ignore")
def run(
    kind: str, op: str | None, attribute: int, inputs: Sequence[Array], outputs: Sequence[Array]
) -> None:
    """Run a node, given as to `Graph.add_node` but with arrays for views and literals."""
    function: Any = DECLARATIONS[op].reference if op else None
    if kind == "check":
        if not inputs[0].all():
            raise FailedCheckError
        return
    (out,) = outputs
    match kind:
        case "copy":
            out[...] = inputs[0]
        case "count":
            out[...] = np.arange(out.size).reshape(out.shape)
        case "elementwise":
            function(*inputs, out=out)
        case "reduce":
            axes = tuple(axis for axis in range(out.ndim) if attribute >> axis & 1)
            first = tuple(0 if axis in axes else slice(None) for axis in range(out.ndim))
            out[first] = function.reduce(inputs[0], axes, out.dtype, initial=inputs[1][()])
        case "scan":
            out[...] = function.accumulate(inputs[0], attribute, out.dtype)
        case "gather":
            out[...] = inputs[0][_subscripts(inputs[0], inputs[1:])]
        case "scatter":
            _scatter(function, inputs[0], _subscripts(out, inputs[1:]), out)
        case "matmul":
            np.matmul(inputs[0], inputs[1], out=out)
        case _:
            raise AssertionError(f"no reference for {kind}")


def _subscripts(indexed: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    domain = indexed.shape[: indexed.ndim - len(indices)]
    for which, (index, extent) in enumerate(
        zip(indices, indexed.shape[len(domain) :], strict=True)
    ):
        if (outside := index[(index < -extent) | (index >= extent)]).size:
            raise FailedCheckError((which, extent), int(outside[0]))
    return (*np.indices(domain, sparse=True), *indices)


def _scatter(function: Any, values: Array, subscripts: tuple[Array, ...], target: Array) -> None:
    # Flat operands are visited in order, whatever their strides were.
    *flat, values = (array.flatten() for array in np.broadcast_arrays(*subscripts, values))
    if function is None:
        target[tuple(flat)] = values
    else:
        function.at(target, tuple(flat), values)
