"""Constants: folded once for a program, and shared by all its plans."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anabranch.ops.declaration import Array
from anabranch.program.operators import Operator
from anabranch.trace.views import stride_order

_MOST_BROADCAST_ELEMENTS = 2**20
"""Folding on a larger broadcast would spend memory that a kernel does not need."""


def folded(
    operator: Operator, inputs: Sequence[int], constants: Mapping[int, Any]
) -> Sequence[Any] | None:
    """The results, if all inputs are constants."""
    if not all(slot in constants for slot in inputs):
        return None
    arrays = [constants[slot] for slot in inputs]
    if any(
        it is not None and it.size > _MOST_BROADCAST_ELEMENTS and 0 in it.strides for it in arrays
    ):
        return None
    try:
        return operator.fold(arrays)
    except Exception:  # It is an error only if the node runs, and is raised again then.
        return None


def densely(array: Array) -> Array:
    """The distinct elements in C order, with the axes as they lie in memory: a view if it can."""
    distinct = array[tuple([slice(None if stride else 1) for stride in array.strides])]
    return np.ascontiguousarray(distinct.transpose(stride_order(array.strides)))
