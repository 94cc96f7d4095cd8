"""The reference engine: one node at a time, in NumPy, as its declaration defines it.

It is the oracle of the tests, the fallback for nodes that have no kernel, and the evaluator for
constants.
"""

from collections.abc import Sequence

import numpy as np

from anabranch.ops import BUILT_IN
from anabranch.ops.declaration import Array
from anabranch.ops.primitives import FailedCheckError

__all__ = ["FailedCheckError", "evaluate", "literal", "run"]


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
    function = BUILT_IN[op].loop if op else None
    BUILT_IN[f"ir.{kind}"].reference(function, attribute, inputs, *outputs)
