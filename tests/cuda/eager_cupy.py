"""Lets plain CuPy code run in the simulator, with NumPy doing the arithmetic.

CuPy's own Python code and its views run unchanged. Its kernels are replaced: ufuncs through the
hook that CuPy has for that, and some methods and functions by name. Their work is queued on the
current stream, so it can be captured, except where CuPy would wait or call a library.
"""

import ctypes
import importlib
import operator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from unittest.mock import patch

import cupy
import numpy as np
from simulator.machine import machine, once
from simulator.streams import get_current_stream

from anabranch import devices
from anabranch.spans import byte_span
from anabranch.trace.gpu.twins import numpy_twins
from anabranch.trace.values import leaves, map_leaves

_QUEUED = "sum max min mean var any all argmax copy fill __setitem__".split()  # noqa: SIM905
_WAITING = "sort put argsort nonzero item tobytes __matmul__ dot __bool__ __float__ __int__".split()  # noqa: SIM905
_FUNCTIONS = "zeros zeros_like unique median linalg.solve linalg.inv fft.fft".split()  # noqa: SIM905


def on_host(value):
    """The same memory."""
    if not devices.is_cupy(value):
        return value
    start, size = byte_span(value.shape, value.strides, value.itemsize)
    memory = (ctypes.c_char * size).from_address(value.data.ptr - start) if size else bytearray(1)
    return np.ndarray(value.shape, value.dtype, memory, start, value.strides)


@np.errstate(all="ignore")
def _evaluate(function, arguments, convert=on_host):
    args, kwargs = map_leaves(convert, arguments)
    return function(*args, **kwargs)


def _waiting(function, /, *args, **kwargs):
    get_current_stream().synchronize()
    result = _evaluate(function, (args, kwargs))
    is_array = np.ndarray | np.generic
    return map_leaves(
        lambda it: devices.to_device(np.array(it, order="C")) if isinstance(it, is_array) else it,
        result,
    )


def _queued(function, /, *args, **kwargs):
    """A trial on copies of whatever the memory holds by now gives the type of the result."""
    arguments = args, kwargs
    copies = {id(it): on_host(it).copy("K") for it in leaves(arguments) if devices.is_cupy(it)}
    trial = _evaluate(function, arguments, lambda it: copies.get(id(it), it))
    given = next((it for it in leaves(arguments) if copies.get(id(it), copies) is trial), None)
    is_new = given is None and trial is not None
    result = cupy.ndarray(np.shape(trial), trial.dtype) if is_new else given
    # As in a real launch, only the addresses are kept, and not the arrays.
    lent, target = map_leaves(on_host, arguments), on_host(result)

    def work():
        value = _evaluate(function, lent)
        if is_new:
            target[...] = value

    with machine.lock:
        get_current_stream().submit("KERNEL", once(work))
    return result


def _copy(source, target, _where=True):
    np.copyto(target, source, "unsafe", _where)
    return target


def _ufunc(_, ufunc, /, *args, **kwargs):
    name = ufunc.name.removeprefix("cupyx_scipy_special_").removeprefix("cupy_")
    if any(type(it) is np.ndarray for it in args):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if name in EXTRA:
        return _queued(EXTRA[name], *args, **kwargs)
    home = np if hasattr(np, name) else importlib.import_module("scipy.special")
    return _queued(getattr(home, name), *args, **kwargs)


EXTRA = {"copy": _copy}
"""By name, what stands for the elementwise kernels that NumPy and SciPy lack."""


def _getitem(real, array, index):
    if any(isinstance(it, cupy.ndarray | np.ndarray) for it in leaves(index)):
        return _waiting(operator.getitem, array, index)
    return real(array, index)


def _array(value, dtype=None, copy=True, order="K", **_):
    if interface := getattr(value, "__dict__", {}).get("__cuda_array_interface__"):
        layout = interface["typestr"], interface["shape"], interface["strides"]
        return devices.driver().connect(machine.device).view(value, interface["data"][0], *layout)
    if devices.is_cupy(value):
        return value.astype(dtype or value.dtype, order, copy=bool(copy))
    return devices.to_device(np.array(value, dtype, order=order))


@contextmanager
def eager_cupy():
    with ExitStack() as stack:

        def replace(owner, name, function):
            method = wraps(getattr(owner, name, function))(lambda *a, **k: function(*a, **k))
            stack.enter_context(patch.object(owner, name, method, create=True))

        for names, run in (_QUEUED, _queued), (_WAITING, _waiting):
            for name in names:
                replace(cupy.ndarray, name, partial(run, getattr(np.ndarray, name)))
        for path in _FUNCTIONS:
            *home, name = path.split(".")
            ours, theirs = (getattr(it, home[0]) if home else it for it in (cupy, np))
            replace(ours, name, partial(_waiting, getattr(theirs, name)))
        replace(cupy.ndarray, "__cupy_override_elementwise_kernel__", _ufunc)
        replace(cupy.ndarray, "__getitem__", partial(_getitem, cupy.ndarray.__getitem__))
        replace(cupy.ndarray, "__copy__", lambda it: it.copy())
        replace(cupy.ndarray, "get", lambda it, **_: devices.to_host(it).copy())
        replace(cupy, "array", _array)
        replace(cupy, "asarray", partial(_array, copy=None))
        stack.callback(numpy_twins.cache_clear)
        numpy_twins.cache_clear()
        yield
