"""bfloat16 as torch has it on a GPU: an op computes in float32, and rounds its results once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from torch.fx.node import map_aggregate

from anabranch.ops import is_bfloat16
from anabranch.torch._aten.values import Result, Value, require

_FLOAT32 = np.dtype(np.float32)
_AS_THEY_ARE = frozenset(
    "cat stack flip embedding index_select gather index mm bmm mv dot addmm baddbmm addmv".split()  # noqa: SIM905
)
"""In float32 they would copy their operands, and products would not use the tensor cores."""
_COMPARING = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "threshold_backward"))


def is_available(device: Any) -> bool:
    return device.type == "cuda" and find_spec("ml_dtypes") is not None


def apply(
    op: Any,
    mapping: Callable[..., Any],
    types: Mapping[int, Result],
    args: Any,
    kwargs: Any,
) -> Any:
    """Calls the mapping of an op that is no view, with or without bfloat16."""
    leaves: list[Any] = []
    map_aggregate((args, kwargs), leaves.append)
    dtypes = {it.dtype for it in (*leaves, *types.values()) if isinstance(it, Value | Result)}
    if not any(map(is_bfloat16, dtypes)):
        return mapping(types[0], *args, **kwargs)
    name = op.overloadpacket.__name__
    if name in _AS_THEY_ARE:
        return mapping(types[0], *args, **kwargs)
    if name in _COMPARING:
        require(all(map(_is_exact, leaves)), "it may round what it compares to bfloat16")
    args, kwargs = map_aggregate((args, kwargs), _widened)
    first = replace(types[0], dtype=_FLOAT32) if is_bfloat16(types[0].dtype) else types[0]
    found = mapping(first, *args, **kwargs)
    values = [found] if isinstance(found, Value) else list(found)
    for at, expected in types.items():
        if is_bfloat16(expected.dtype) and 0 <= at < len(values):
            values[at] = values[at].cast(expected.dtype)
    return values[0] if isinstance(found, Value) else values


def _widened(operand: Any) -> Any:
    is_narrow = isinstance(operand, Value) and is_bfloat16(operand.dtype)
    return operand.cast(_FLOAT32) if is_narrow else operand


def _is_exact(operand: Any) -> bool:
    if isinstance(operand, Value):
        return is_bfloat16(operand.dtype)
    with np.errstate(over="ignore"):
        return bool(float(np.float32(operand).astype("bfloat16")) == operand)
