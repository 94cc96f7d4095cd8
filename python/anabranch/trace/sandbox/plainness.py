"""Which values can pass into the sandbox as they are, and whose code is the user's."""

import enum
import sysconfig
from types import FunctionType
from typing import Any

import numpy as np

from anabranch.trace import scalars

UNKNOWN: Any = object()
"""In place of a stand-in, for a value that is not trusted."""
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_plain_value(value: object) -> bool:
    """Whether it is immutable, compares by value, and has no methods of the user's."""
    if type(value) in (tuple, frozenset):
        return all(map(is_plain_value, value))  # type: ignore[call-overload]
    simple = type(value) in (type(None), bool, int, str, bytes, range, np.bool)
    return (
        simple
        or isinstance(value, np.dtype)
        or (isinstance(value, enum.Enum) and is_plain_enum(type(value)))
    )


def compares_by_value(value: object) -> bool:
    return isinstance(value, slice | frozenset)


def is_plain_named_tuple(kind: type) -> bool:
    """Whether it is a named tuple with nothing in its class that could change or run."""
    if not (issubclass(kind, tuple) and hasattr(kind, "_fields") and adds_no_code(kind)):
        return False
    public = {name for name in dir(kind) if not name.startswith("_")}
    defaults = tuple(getattr(kind, "_field_defaults", {}).values())
    return public <= {*kind._fields, *dir(tuple)} and is_immutable(defaults)


def is_plain_enum(kind: type) -> bool:
    return (
        issubclass(kind, enum.Enum)
        and adds_no_code(kind)
        and all(is_immutable(member.value) for member in kind)
    )


def is_immutable(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_immutable, value))
    return scalars.is_number(value) or is_plain_value(value)


def adds_no_code(kind: type) -> bool:
    """Methods of an object that is passed in as it is would run outside the sandbox."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions = (getattr(it, "fget", None) or getattr(it, "__func__", it) for it in members)
    return not any(isinstance(it, FunctionType) and is_user_code(it) for it in functions)


def is_user_code(function: FunctionType) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    file = function.__globals__.get("__file__") or ""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    # `contextlib` only drives the user's code, so it has to run where that does.
    return package == "contextlib" or not (
        is_standard
        or package in ("numpy", "scipy", "cupy", "anabranch")
        or package.startswith("namedtuple_")
    )
