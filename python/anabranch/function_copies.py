"""Jitted functions that have been unpickled. All copies of one in a process share its plans.

A worker of Dask's unpickles the function again for every task. The copies have state of their own,
so the shared plans take the function as an argument, and test it like any other.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from anabranch import _pickles
from anabranch.decorated import Decorated
from anabranch.function import JittedFunction, jit, unpickler
from anabranch.naming import describe
from anabranch.trace.conversion import source
from anabranch.trace.registry import records_calls_of

if TYPE_CHECKING:
    from anabranch.trace.sandbox import Sandbox

_shared: _pickles.Shared[Any] = _pickles.Shared(most=64)


class _Caller:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


@records_calls_of(_Caller)
def _record(_: "Sandbox", __: _Caller, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Copy(functools.partial[Any], Decorated):
    _options: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in ("explain", "cache_info", "cache_clear", "profile"):
            raise AttributeError(name)
        member = getattr(self.func, name)
        return member if name.startswith("cache") else MethodType(member, self.__wrapped__)

    __get__ = JittedFunction.__get__
    __repr__ = JittedFunction.__repr__

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return unpickler(self.__wrapped__, self._options), (self.__wrapped__,)


def unpickled(options: dict[str, Any], excerpts: list[str], plain: Callable[..., Any]) -> Any:
    """`options` are keywords of `jit`."""
    source.receive(excerpts)
    name, location = describe(plain)
    shared = _shared.get((name, location, *options.items()), lambda: jit(_Caller(name), **options))
    if not isinstance(shared, JittedFunction):
        return plain
    copy = _Copy(shared, plain)
    functools.update_wrapper(copy, plain, updated=())
    copy._options = options
    return copy
