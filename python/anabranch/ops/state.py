"""Finds the arrays that an op's reference can reach without being passed them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from anabranch.ops.declaration import DTYPE_NAMES, Array, Declaration


def state_of(op: Declaration) -> list[Array]:
    """The arrays that the reference names, and those in the attributes of objects that it names.

    A function under `jit` may use them too, so they count as the op's operands.
    """
    found: dict[int, Array] = {}
    for value in _named(op.reference):
        is_instance = not isinstance(value, type | ModuleType)
        for it in (value, *(getattr(value, "__dict__", {}).values() if is_instance else ())):
            if type(it) is np.ndarray and it.dtype in DTYPE_NAMES and it.size:
                found[id(it)] = it
    return list(found.values())


def can_change(array: Array) -> bool:
    """The elements of a broadcast array overlap, so no node can be said to write it."""
    return array.flags.writeable and (array.flags.forc or all(array.strides))


def _named(function: Any) -> Iterator[Any]:
    while isinstance(function, partial):
        yield from (*function.args, *function.keywords.values())
        function = function.func
    if isinstance(function, MethodType):
        yield function.__self__
        function = function.__func__
    yield function
    if isinstance(function, FunctionType):
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not yet bound.
                yield cell.cell_contents
        codes = [function.__code__]
        for code in codes:
            codes += (it for it in code.co_consts if isinstance(it, CodeType))
            yield from map(function.__globals__.get, code.co_names)
