"""Jitted functions that have been unpickled. All copies of one in a process share its plans.

A worker of Dask's unpickles the function again for every task. The copies have state of their own,
so the shared plans take the function as an argument, and test it like any other.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from anabranch.function import JittedFunction, jit
from anabranch.trace.compiler import describe
from anabranch.trace.registry import records_calls_of

if TYPE_CHECKING:
    from anabranch.trace.sandbox import Sandbox

_MOST_FUNCTIONS = 64

_shared: OrderedDict[object, Any] = OrderedDict()
_lock = threading.Lock()


class _Caller:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


@records_calls_of(_Caller)
def _record(_: "Sandbox", __: _Caller, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Copy(functools.partial[Any]):
    _options: dict[str, Any]
    __wrapped__: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        if name not in ("explain", "cache_info", "cache_clear", "profile"):
            raise AttributeError(name)
        member = getattr(self.func, name)
        return member if name.startswith("cache") else MethodType(member, self.__wrapped__)

    __get__ = JittedFunction.__get__
    __repr__ = JittedFunction.__repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return function, (self.__wrapped__, self._options)


def function(plain: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """Pickles name this function and hold `jit`'s keywords, so neither may change."""
    name, location = describe(plain)
    key = name, location, *options.items()
    with _lock:
        shared = _shared[key] = _shared.pop(key, None) or jit(_Caller(name), **options)
        if len(_shared) > _MOST_FUNCTIONS:
            _shared.popitem(last=False)
    if not isinstance(shared, JittedFunction):
        return plain
    copy = _Copy(shared, plain)
    functools.update_wrapper(copy, plain, updated=())
    copy._options = options
    return copy
