"""Types and ufuncs that are being called are swapped for functions that know the stand-ins.

Anywhere else they stay themselves, so that `dtype=float` and `kind is np.float32` keep working.
"""

from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from anabranch.ops import DTYPE_CODES
from anabranch.trace.conversion.choices import boolean
from anabranch.trace.conversion.iteration import budgeted
from anabranch.trace.conversion.sequences import known_length
from anabranch.trace.frames import is_callee, is_users, starts_a_full_loop, user_frames
from anabranch.trace.record import current
from anabranch.trace.refusals import Raises
from anabranch.trace.sandbox import introspection
from anabranch.trace.sandbox.plainness import adds_no_code
from anabranch.trace.sites import Site
from anabranch.trace.values import Traced, apply

_NUMBER_TYPES = {int, float, complex, *(np.dtype(code).type for code in DTYPE_CODES)}
_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")


def in_position(value: Any, frame: FrameType) -> Any:
    """What a frame that is loading the value gets."""
    may_be_swapped = type(value) in (type, np.ufunc) and is_users(frame) and is_callee(frame)
    if may_be_swapped and value is range:
        return _Callee(value, _range)
    return _as_callee(value) if may_be_swapped else value


def _as_callee(value: Any) -> Any:
    if type(value) not in (type, np.ufunc):
        return value
    if value is type:
        return _Callee(value, introspection.type_)
    if value is bool:
        return _Callee(value, boolean)
    if value is map:
        return _Callee(value, _map)
    if value in _NUMBER_TYPES or type(value) is np.ufunc:
        return _Callee(value, partial(_convert, value))
    if issubclass(value, BaseException) and not adds_no_code(value):
        return _Callee(value, partial(_raise, value))
    return value


class _Callee:
    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self._original, self._call = original, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._original, name)
        is_method = type(self._original) is np.ufunc and name in _UFUNC_METHODS
        return partial(apply, member) if is_method else member


def _range(*args: Any, **kwargs: Any) -> Any:
    """A loop without source that goes straight through it can be given up on early."""
    items, frame = range(*args, **kwargs), next(user_frames())
    if not starts_a_full_loop(frame):
        return items
    site = Site(frame.f_code.co_filename, frame.f_lineno, 0, "for")
    return budgeted(site, iter(items), known_length(items))


def _map(function: Any, /, *iterables: Any, **options: Any) -> Any:
    return map(_as_callee(function), *iterables, **options)


def _convert(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a number type or a ufunc. Given a sequence it makes an array, which has to be traced."""
    if any(isinstance(it, Traced | list | tuple | range) for it in args):
        return apply(function, *args, **kwargs)
    return function(*args, **kwargs)


def _raise(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    # Its constructor would run outside the sandbox, and then again in plain Python.
    current().refuse(f"it raises {kind.__name__}", Raises)
