"""What CuPy's functions and kernels are inside the sandbox."""

import functools
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from anabranch import devices
from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL
from anabranch.trace.gpu import kernels
from anabranch.trace.gpu.inputs import require_device
from anabranch.trace.gpu.twins import CuPyFunction, numpy_twins
from anabranch.trace.record import current
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.sandbox.plainness import UNKNOWN
from anabranch.trace.values import Method, Traced, apply, is_on_device

StandIn = Callable[[Any], Any]

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_FUNCTIONS: WeakValueDictionary[int, "_Function"] = WeakValueDictionary()
"""By the identity of their originals, so that `is` gives the same answer for both."""


def stand_in(value: Any, trusted: StandIn) -> Any:
    """For what CuPy defines. A function is trusted if `trusted` knows its NumPy twin."""
    found = _FUNCTIONS.get(id(value)) or _new_stand_in(value, trusted)
    return _FUNCTIONS.setdefault(id(value), found) if isinstance(found, _Function) else found


def _new_stand_in(value: Any, trusted: StandIn) -> Any:
    cupy = devices.cupy()
    if value is cupy.ndarray:
        return value
    if value is cupy.get_array_module:
        return _array_module_getter(trusted)
    if value is cupy.asnumpy:
        return _asnumpy
    if value is cupy.from_dlpack:
        return _Function(CuPyFunction("from_dlpack", cupy.asarray, np.asarray))
    if kernels.is_kernel(value):
        return _Function(CuPyFunction(value.name, value, None))
    twin = numpy_twins().get(id(value))
    if twin is None or trusted(twin) is UNKNOWN:
        if type(value) is not cupy.ufunc:
            return UNKNOWN
        special = sys.modules.get("cupyx.scipy.special")
        name = next((it for it in SCIPY_SPECIAL if getattr(special, it, None) is value), value.name)
        return _Function(CuPyFunction(name, value, None))
    if not callable(twin):
        return _Grid(CuPyFunction("a grid", value.__getitem__, twin.__getitem__))
    return _Function(CuPyFunction(twin.__name__, value, twin))


class _Function:
    def __init__(self, function: CuPyFunction) -> None:
        self._function, self.__name__ = function, function.__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        require_device(current())
        return apply(self._function, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = self._function
        if name not in _UFUNC_METHODS or not isinstance(function.twin, np.ufunc):
            current().refuse(f"it uses {function.__name__}.{name}, which cannot be recorded")
        members = getattr(function.original, name), getattr(function.twin, name)
        return _Function(CuPyFunction(f"{function.__name__}.{name}", *members))


class _Grid(_Function):
    __getitem__ = _Function.__call__


@functools.cache
def _array_module_getter(trusted: StandIn) -> Callable[..., Any]:
    def get_array_module(*values: Any) -> Any:
        for value in values:
            # It could be a sparse matrix, or of a subclass.
            if type(value) is Proxy and "cupy" in repr(outside_of(value).kind.__mro__):
                outside_of(value).refuse("asks for the array module of")
        return trusted(devices.cupy() if any(map(is_on_device, values)) else np)

    return get_array_module


def _asnumpy(a: Any, stream: Any = None, order: str = "C", out: Any = None, **options: Any) -> Any:
    if type(a) is Proxy:
        a = _Function(CuPyFunction("asarray", devices.cupy().asarray, np.asarray))(a)
    if out is not None or (isinstance(a, Traced) and is_on_device(a)):
        return apply(Method("get"), a, stream, order, out, **options)
    return apply(np.asarray, a, order=order)
