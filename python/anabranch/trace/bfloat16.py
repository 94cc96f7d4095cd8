"""Which operations on bfloat16, the dtype of `ml_dtypes`, become nodes. Only a GPU has it.

NumPy does not count it among its floats, so code that asks for a dtype's kind would silently go
wrong. It therefore reaches only the implementations listed here, and other calls fall back. So do
all of NumPy's own: unlike CuPy, it sums in bfloat16, and gives float32 for `clip` and `matmul`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from anabranch import ops
from anabranch.trace.arrays import operators
from anabranch.trace.record import current
from anabranch.trace.values import Attribute, Method, TracedArray

_FUNCTIONS = """array asarray asanyarray ascontiguousarray asfortranarray copy copyto astype
    empty zeros ones full empty_like zeros_like ones_like full_like
    reshape ravel transpose swapaxes matrix_transpose moveaxis squeeze expand_dims broadcast_to flip
    concatenate stack hstack vstack split array_split roll tile repeat tril triu take
    take_along_axis shape ndim size where clip dot tensordot
    sum prod max min amax amin any all cumsum cumprod mean var std argmax argmin"""
_METHODS = """copy astype fill reshape ravel flatten transpose swapaxes squeeze repeat take clip dot
    sum prod max min any all cumsum cumprod mean var std argmax argmin"""
_RECORDED = {
    *(getattr(np, name) for name in _FUNCTIONS.split()),
    *map(Method, _METHODS.split()),
    *map(Attribute, ("T", "mT", "real", "strides", "itemsize", "nbytes")),
    *(operator.getitem, operator.setitem, *operators.UFUNCS),
}


_is_admitted = ContextVar("is_admitted", default=False)


@contextmanager
def admitted() -> Iterator[None]:
    """For the ops of a graph, which see to their own meaning."""
    token = _is_admitted.set(True)
    try:
        yield
    finally:
        _is_admitted.reset(token)


def declines(function: Callable[..., Any], operands: Iterable[object]) -> bool:
    if not any(map(_is_bfloat16, operands)) or function is float or _is_admitted.get():
        return False
    ufunc = getattr(function, "__self__", function)
    # The IR has the loops that float16 has, and `ml_dtypes` one more.
    is_declared = isinstance(ufunc, np.ufunc) and ufunc is not np.float_power
    return current().on_cupy is None or not (is_declared or function in _RECORDED)


def _is_bfloat16(operand: object) -> bool:
    """Whether it is such an array, or names the dtype."""
    if isinstance(operand, TracedArray):
        operand = operand.dtype
    if isinstance(operand, np.dtype):
        return ops.is_bfloat16(operand)
    name = operand.__name__ if type(operand) is type else operand
    return type(name) is str and name == "bfloat16"
