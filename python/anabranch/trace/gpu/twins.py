"""Which NumPy function means the same as which of CuPy's."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.trace.arrays import operators
from anabranch.trace.probe import Arguments
from anabranch.trace.values import Attribute, Method

_MODULES = {"numpy": "cupy", "numpy.linalg": "cupy.linalg", "numpy.fft": "cupy.fft"}
_WRAPS_BY_DEFAULT = (np.put, Method("put"), np.ravel_multi_index)
_UFUNCS_WITH_METHODS = (np.add, np.multiply)


class CuPyFunction:
    """What is recorded for a call of one of CuPy's functions, which always runs on the device."""

    def __init__(self, name: str, original: Any, twin: Callable[..., Any] | None) -> None:
        self.__name__, self.original, self.twin = name, original, twin

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.original(*args, **kwargs)


def _cupy_module(numpy_name: str) -> Any:
    return functools.reduce(getattr, _MODULES[numpy_name].split(".")[1:], devices.cupy())


@functools.cache
def numpy_twins() -> dict[int, Any]:
    """By the identity of a CuPy function or grid, the member of NumPy with its name."""
    twins: dict[int, Any] = {}
    for home in (np, np.linalg, np.fft):
        for name, member in vars(_cupy_module(home.__name__)).items():
            twin = vars(home).get(name)
            is_function = callable(member) and not isinstance(member, type)
            is_grid = name in ("r_", "c_", "mgrid", "ogrid")
            if name[0] != "_" and twin is not None and twin is not member:
                twins.update({id(member): twin} if is_function or is_grid else {})
    return twins


def cupy_twin(function: Any) -> Callable[..., Any] | None:
    """What does the job of a NumPy function, method or operator on CuPy arrays."""
    cupy = devices.cupy()
    if isinstance(function, Method | Attribute):
        return function if hasattr(cupy.ndarray, function.name) else None
    if function in operators.UFUNCS or function in (operator.getitem, operator.setitem, divmod):
        return function  # type: ignore[no-any-return]
    name = getattr(function, "__name__", "")
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        has_it = name == "outer" or owner in _UFUNCS_WITH_METHODS
        return getattr(cupy_twin(owner), name, None) if has_it else None
    home = getattr(function, "__module__", None)
    twin = vars(_cupy_module(home)).get(name) if home in _MODULES else None
    return None if twin is function else twin


def in_numpy_terms(function: Any, original: Any, arguments: Arguments) -> Arguments:
    """Arguments of CuPy's `original` that mean the same to both it and NumPy's `function`.

    The two may name a required parameter differently, and order the optional ones differently.
    """
    args, kwargs = arguments
    theirs, ours = _signature(original), _signature(function)
    if theirs is None or ours is None or isinstance(function, np.ufunc):
        return arguments
    try:
        bound = theirs.bind(*args, **kwargs)
    except TypeError:
        return arguments  # NumPy may take more than CuPy does.
    if function in _WRAPS_BY_DEFAULT:
        bound.arguments.setdefault("mode", "wrap")
    parameters = theirs.parameters
    if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters.values()):
        return bound.args, bound.kwargs
    given = {
        name: value
        for name, value in bound.arguments.items()
        if name != "blocking" and not (value is None is parameters[name].default)
    }
    leading = []
    for name, other in zip(parameters, ours.parameters, strict=False):
        is_required = parameters[name].default is inspect.Parameter.empty
        if name not in given or not (is_required or name == other):
            break
        if ours.parameters[other].kind is inspect.Parameter.KEYWORD_ONLY:
            break
        leading.append(given.pop(name))
    return tuple(leading), given


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    if isinstance(function, Method):
        function = getattr(np.ndarray, function.name, None)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None
