"""What the built-in ops mean on bfloat16: they compute in float32, and round their result once.

NumPy's functions would not do as they are. They sum in bfloat16, and some of them give float32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch._native.ops import OpTable
from anabranch.ops import Declaration, is_bfloat16
from anabranch.ops.declaration import Function

_MOVING_KINDS = ("view", "gather", "scatter")
_EXACT = ("cast", "nextafter", "zeros_like", "ones_like")
_JOINS = ("concatenate", "stack")


def is_involved(values: Sequence[Any]) -> bool:
    return any(
        isinstance(it := getattr(value, "dtype", value), np.dtype) and is_bfloat16(it)
        for value in values
    )


def apply(
    table: OpTable,
    op: Declaration,
    function: Function,
    inputs: Sequence[Any],
    attributes: dict[str, Any],
    *,
    on_device: bool = False,
) -> Any:
    """Calls the op's reference or kernel. A device's products sum in float32 by themselves."""
    [(name, _)] = table.infer(op.name, [(it.dtype.name, it.shape) for it in inputs], attributes)
    is_uniform = all(is_bfloat16(it.dtype) for it in inputs)
    if (
        op.writes
        or op.kind in _MOVING_KINDS
        or op.name in _EXACT
        or (is_uniform and (op.name in _JOINS or (on_device and op.kind == "matmul")))
    ):
        return function(*inputs, **attributes)
    wide = (it.astype(np.float32) if is_bfloat16(it.dtype) else it for it in inputs)
    return function(*wide, **attributes).astype(name)
