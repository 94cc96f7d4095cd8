"""Arrays on a CUDA device. Nothing here imports CuPy until it is sure to be needed."""

import functools
import importlib
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from anabranch.errors import error

_DLPACK_CUDA = (2, 13)
"""DLPack's codes for the memory of a CUDA device, and for managed memory."""


def cupy() -> Any:
    try:
        return sys.modules.get("cupy") or importlib.import_module("cupy")
    except ImportError as cause:
        message = "arrays on a CUDA device need CuPy: pip install 'anabranch[cuda]'"
        raise error(ImportError, message) from cause


@functools.cache
def driver() -> Any:
    return importlib.import_module("anabranch.engines.cuda.driver")


def number(device: object) -> int | None:
    """That of a CUDA device's name, or None for the CPU."""
    if isinstance(device, str) and device == "cpu":
        return None
    if not (isinstance(device, str) and (match := re.fullmatch(r"cuda(?::(\d{1,4}))?", device))):
        raise error(ValueError, f'device must be "cpu", "cuda" or like "cuda:1", not {device!r}')
    try:
        return int(cupy().cuda.Device(match[1] and int(match[1])).id)
    except RuntimeError:
        return int(driver().current_ordinal())  # This says what is missing.


def entered(device: int | None) -> AbstractContextManager[Any]:
    """Makes a device the current one."""
    is_current = device is None or device == driver().current_ordinal()
    return nullcontext() if is_current else cupy().cuda.Device(device)


def is_cupy(value: object) -> bool:
    """Whether it is a CuPy array, and of no subclass."""
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array on a CUDA device."""
    kind = type(value)
    if is_cupy(value) or isinstance(value, np.ndarray | type):
        return False
    if hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    # Asking the object itself could run a `__getattr__`, or wait for a stream.
    own = vars(value) if kind.__dictoffset__ else ()
    return hasattr(kind, "__cuda_array_interface__") or "__cuda_array_interface__" in own


def is_on_device(value: object) -> bool:
    return is_cupy(value) or is_foreign(value)


def as_cupy(foreign: Any) -> Any:
    """The same memory, ready for CuPy's current stream. Only DLPack does that without waiting."""
    if hasattr(type(foreign), "__dlpack__"):
        return cupy().from_dlpack(foreign)
    return cupy().asarray(foreign)


def address(array: Any) -> int:
    """Of the first element of a NumPy or a CuPy array."""
    return int(array.data.ptr if is_cupy(array) else array.ctypes.data)


def to_host(value: Any) -> Any:
    """A NumPy copy of a CuPy array, once the current stream has filled it. Else the value."""
    return driver().connect(value.data.device_id).download(value) if is_cupy(value) else value


def to_device(value: Any) -> Any:
    """A copy of a numeric NumPy array on the current device. Anything else is returned as it is."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
        return value
    return driver().connect(driver().current_ordinal()).upload(value)


def assign(target: Any, source: Any) -> None:
    """`target[...] = source`, wherever each of the two is."""
    target[...] = to_device(source) if is_cupy(target) else to_host(source)


def view(
    dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], owner: Any, offset: int
) -> Any:
    """A CuPy array that starts `offset` bytes from the first element of another."""
    return cupy().ndarray(shape, dtype, owner.data + offset if owner.size else owner.data, strides)
