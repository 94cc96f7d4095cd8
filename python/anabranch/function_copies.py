"""Jitted functions that have been unpickled. All copies of one in a process share its plans.

A worker of Dask's unpickles the function again for every task. The copies have state of their own,
so the shared plans take the function as an argument, and test it like any other.
"""

import functools
import gc
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from anabranch.function import JittedFunction, jit
from anabranch.naming import describe
from anabranch.trace.conversion import source
from anabranch.trace.registry import records_calls_of

if TYPE_CHECKING:
    from anabranch.trace.sandbox import Sandbox

_MOST_FUNCTIONS = 64
_HOLDERS = (MethodType, functools.partial, staticmethod, classmethod, property, tuple, list, dict)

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
        return decorator(self.__wrapped__, self._options), (self.__wrapped__,)


def decorator(plain: Callable[..., Any], options: dict[str, Any]) -> Callable[[Any], Any]:
    """Without its source, the loops and branches of a notebook's function would stay Python's."""
    found = (source.excerpt(it.__code__) for it in _nameless_functions(plain))
    return functools.partial(function, options=options, excerpts=sorted({*filter(None, found)}))


def _nameless_functions(root: object) -> Iterator[FunctionType]:
    """Those that it leads to, and that another process cannot import."""
    pending, seen = [root], {}
    while pending:
        if id(it := pending.pop()) in seen:
            continue
        seen[id(it)] = it
        if isinstance(it, FunctionType):
            if _is_nameless(it):
                yield it
                names = (name for code in source.nested(it.__code__) for name in code.co_names)
                pending += map(it.__globals__.get, names)
                pending += *(it.__defaults__ or ()), *(it.__kwdefaults__ or {}).values()
                pending += gc.get_referents(*it.__closure__ or ())
        elif isinstance(it, type):
            pending += [*vars(it).values(), *it.__bases__] if _is_nameless(it) else ()
        elif isinstance(it, JittedFunction | _Copy):
            continue  # Its own pickle has its source.
        elif isinstance(it, _HOLDERS) or _is_nameless(type(it)):
            pending += *filter(gc.is_tracked, gc.get_referents(it)), type(it)


def _is_nameless(it: FunctionType | type) -> bool:
    return it.__module__ == "__main__" or it.__module__ not in sys.modules or "<" in it.__qualname__


def function(plain: Callable[..., Any], options: dict[str, Any], excerpts: list[str]) -> Any:
    """Pickles name this function and hold `jit`'s keywords, so neither may change."""
    source.receive(excerpts)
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
