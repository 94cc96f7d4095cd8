"""Puts NumPy's arrays against guard pages, in a process that has preloaded `guard_pages.c`.

As a plugin of pytest's, it does so for every test.
"""

import ctypes

import numpy as np
from numpy.lib.array_utils import byte_bounds

from agreement import address, owner

_SET_HANDLER = 304
"""The place of PyDataMem_SetHandler in NumPy's C API, which never changes."""
_CAPSULE_NAME = b"mem_handler"


def _function(where, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)(where)


def install():
    """For the calling thread."""
    python, pointer, text, anything = (
        ctypes.pythonapi,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.py_object,
    )
    wrap = _function(("PyCapsule_New", python), anything, pointer, text, pointer)
    unwrap = _function(("PyCapsule_GetPointer", python), ctypes.POINTER(pointer), anything, text)
    table = unwrap(np._core._multiarray_umath._ARRAY_API, None)
    handler = ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(None), "handler"))
    _function(table[_SET_HANDLER], anything, anything)(wrap(handler, _CAPSULE_NAME, None))


def aligned_blocks():
    """How many the executor, or anyone else, has been given."""
    return ctypes.c_size_t.in_dll(ctypes.CDLL(None), "aligned_blocks").value


def tightened(arguments):
    """Each array in memory that ends where its elements do, unless it shares that with another."""
    owners = [id(owner(it)) for it in arguments if isinstance(it, np.ndarray)]
    return [
        tight(it) if isinstance(it, np.ndarray) and owners.count(id(owner(it))) == 1 else it
        for it in arguments
    ]


def tight(array):
    if not array.size:
        return array
    low, high = byte_bounds(array)
    memory = np.frombuffer(ctypes.string_at(low, high - low), np.uint8).copy()
    result = np.ndarray(array.shape, array.dtype, memory, address(array) - low, array.strides)
    result.flags.writeable = array.flags.writeable
    return result


def pytest_configure():
    install()
