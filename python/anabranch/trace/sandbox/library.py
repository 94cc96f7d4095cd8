"""What the sandbox trusts: NumPy, and the pure parts of the standard library.

Their modules are taken to be constant, so reading `np.zeros` costs no test at each call.
"""

import builtins
import collections
import copy
import dataclasses
import enum
import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from anabranch.trace.arrays.operands import type_of
from anabranch.trace.conversion import folds, sequences
from anabranch.trace.record import current
from anabranch.trace.refusals import Foreign
from anabranch.trace.sandbox import callbacks, introspection
from anabranch.trace.sandbox.callees import in_position
from anabranch.trace.sandbox.plainness import (
    UNKNOWN,
    is_immutable,
    is_plain_enum,
    is_plain_named_tuple,
    is_plain_value,
)
from anabranch.trace.values import Scalar, Traced, TracedArray, apply, leaves, length

_TRUSTED_PACKAGES = ("numpy", "cupy", "math", "cmath", "operator", "itertools", "typing")
_NUMPY_MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "numpy.lib.scimath",
)
_IMPURE_NUMPY = """array2string array_repr array_str as_strided asmatrix bmat from_dlpack
    format_float_positional format_float_scientific frombuffer fromfile frompyfunc fromregex
    genfromtxt get_include get_printoptions getbufsize geterr geterrcall info load loadtxt
    may_share_memory nested_iters printoptions save savetxt savez savez_compressed set_printoptions
    setbufsize seterr seterrcall shares_memory show_config show_runtime test""".split()  # noqa: SIM905
_PURE_BUILTINS = """abs ascii bin bool chr complex dict divmod enumerate filter float format
    frozenset hex int iter list map next object oct ord pow range repr reversed
    round set setattr slice sorted str bytes tuple type zip NotImplemented""".split()  # noqa: SIM905
_AS_THEY_ARE = {
    id(value)
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS),
        *(np.dtype, np.ndarray, np.finfo, np.iinfo, np.ndindex, np.s_, np.index_exp, np.ufunc),
        *(functools.partial, functools.reduce, sys.float_info),
        *(collections.deque, collections.defaultdict, collections.OrderedDict),
        *(npt.NDArray, npt.ArrayLike, npt.DTypeLike),
    )
}
_GRIDS = {id(grid) for grid in (np.r_, np.c_, np.mgrid, np.ogrid)}
_JOINABLE = {TracedArray, Scalar, bool, int, float, complex}


def stand_in(value: Any) -> Any:
    """What a trusted value is inside the sandbox, or UNKNOWN."""
    if isinstance(value, ModuleType):
        is_trusted = (
            value.__name__.partition(".")[0] in _TRUSTED_PACKAGES and value.__spec__ is not None
        )
        return _module(value) if is_trusted else UNKNOWN
    if isinstance(value, np.ndarray) or type(value) in (tuple, list, dict):
        return UNKNOWN
    if id(value) in _AS_THEY_ARE or (
        isinstance(value, enum.Enum | frozenset) and is_plain_value(value)
    ):
        return value
    if id(value) in _REPLACEMENTS:
        return _REPLACEMENTS[id(value)]
    if "cupy" in sys.modules and _is_from_cupy(value):
        from anabranch.trace.gpu import library

        return library.stand_in(value, stand_in)
    if id(value) in _GRIDS:
        return _Grid(value)
    if isinstance(value, slice):
        return value if is_plain_value((value.start, value.stop, value.step)) else UNKNOWN
    if isinstance(value, np.ufunc):
        # One that has only object loops, as from `frompyfunc`, calls back into Python.
        return value if any("O" not in loop for loop in value.types) else UNKNOWN
    module = type(value).__module__ if not callable(value) else _module_name(value)
    if module in ("typing", "itertools", "_operator", "operator") and (
        isinstance(value, type) or module == "typing" or _is_exported(value)
    ):
        return value
    if isinstance(value, type):
        return (
            value
            if is_plain_enum(value)
            or issubclass(value, BaseException | np.generic)
            or is_plain_named_tuple(value)
            else UNKNOWN
        )
    is_numpy = module in _NUMPY_MODULES and getattr(value, "__name__", "") not in _IMPURE_NUMPY
    return (
        _recorded(value)
        if (is_numpy or module in ("math", "cmath")) and _is_exported(value)
        else UNKNOWN
    )


def _is_from_cupy(value: object) -> bool:
    is_routine = type(value).__name__.endswith(("function", "function_or_method", "type"))
    home = getattr(value, "__module__", None) if is_routine else type(value).__module__
    return str(home).partition(".")[0] == "cupy"


def _module_name(value: object) -> object:
    # Only for functions and classes, since asking any other object could run the user's code.
    is_routine = isinstance(value, type | FunctionType) or type(value).__module__ in (
        "builtins",
        "numpy",
        "typing",
    )
    return getattr(value, "__module__", None) if is_routine else None


def _is_exported(function: Any) -> bool:
    home = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(home, getattr(function, "__name__", ""), None) is function


@functools.cache
def _recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with its calls recorded even when no argument is traced, as for `np.zeros`."""
    is_numpy = function.__module__ in _NUMPY_MODULES

    def recorded(*args: Any, **kwargs: Any) -> Any:
        if (is_numpy and not isinstance(function, type)) or any(
            isinstance(it, Traced) for it in leaves(args)
        ):
            return current().apply(function, args, kwargs)
        return function(*args, **kwargs)

    recorded.__name__ = function.__name__
    return recorded


@functools.cache
def _module(module: ModuleType) -> object:
    class Module:
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            if name == "__class__":
                return ModuleType
            if name not in members:
                members[name] = _member(module, name)
            return in_position(members[name], sys._getframe(1))

    members: dict[str, Any] = {}
    introspection.ORIGINALS[id(instance := Module())] = module
    return instance


def _member(module: ModuleType, name: str) -> Any:
    value = getattr(module, name)
    if is_immutable(value):
        return value
    trusted = stand_in(value)
    return _Untrusted(f"{module.__name__}.{name}") if trusted is UNKNOWN else trusted


class _Untrusted:
    """A member of a trusted module that may have state or effects, such as `np.random.rand`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        current().refuse(f"it uses {self._name}, which cannot be recorded", Foreign)

    __getattr__ = __getitem__ = __bool__ = __eq__ = __instancecheck__ = __call__
    __hash__ = None  # type: ignore[assignment]


@dataclasses.dataclass(frozen=True)
class _Grid:
    grid: Any

    def __getitem__(self, index: Any) -> Any:
        items = index if type(index) is tuple else (index,)
        is_join = self.grid is np.r_ or self.grid is np.c_
        kinds = {type(it) for it in leaves(items)}
        if is_join and TracedArray in kinds and kinds <= _JOINABLE and not current().speaks_cupy:
            return _joined(items, self.grid is np.c_)
        return apply(self.grid.__getitem__, index)


def _joined(items: tuple[Any, ...], are_columns: bool) -> Any:
    """Python's numbers give way to the arrays' dtypes, as in a ufunc."""
    parts = [it if type_of(it) in (int, float, complex) else apply(np.asarray, it) for it in items]
    dtype = apply(np.result_type, *parts)
    parts = [apply(np.atleast_1d, apply(np.asarray, it, dtype)) for it in parts]
    if are_columns:
        parts = [apply(np.atleast_2d, it).T if it.ndim == 1 else it for it in parts]
    return apply(np.concatenate, parts, -1 if are_columns else 0)


def _errstate(**settings: Any) -> Any:
    if set(settings.values()) - {"ignore", "warn"}:
        current().refuse("it acts on floating-point errors, which kernels do not report")
    return np.errstate(**settings)


def _copy(value: Any) -> Any:
    if not isinstance(value, Traced):
        current().refuse("it copies an object that is not an array")
    return apply(np.copy, value) if value.python_type() is np.ndarray else value


_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(original): replacement
    for original, replacement in (
        (isinstance, introspection.isinstance_),
        (issubclass, introspection.issubclass_),
        (hasattr, introspection.hasattr_),
        (getattr, introspection.getattr_),
        (dataclasses.fields, introspection.fields),
        (callable, introspection.callable_),
        (super, introspection.Super),
        (dataclasses.replace, introspection.replace),
        (sum, folds.total),
        (len, length),
        (max, folds.largest),
        (min, folds.smallest),
        (any, folds.some),
        (all, folds.every),
        (copy.copy, _copy),
        (copy.deepcopy, _copy),
        (np.errstate, _errstate),
        (np.piecewise, callbacks.piecewise),
        (np.ndenumerate, sequences.ndenumerate),
    )
}
