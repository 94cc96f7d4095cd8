"""The source that travels in the pickle of a function which another process cannot import."""

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from anabranch.decorated import Decorated
from anabranch.trace.conversion import source

_HOLDERS = (MethodType, functools.partial, staticmethod, classmethod, property, tuple, list, dict)


def excerpts_for(function: Callable[..., Any]) -> list[str]:
    """Without them, the loops and branches of a notebook's function would stay Python's."""
    found = (source.excerpt(it.__code__) for it in _nameless_functions(function))
    return sorted({*filter(None, found)})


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
        elif isinstance(it, Decorated):
            continue  # Its own pickle has its source.
        elif isinstance(it, _HOLDERS) or _is_nameless(type(it)):
            pending += *filter(gc.is_tracked, gc.get_referents(it)), type(it)


def _is_nameless(it: FunctionType | type) -> bool:
    return it.__module__ == "__main__" or it.__module__ not in sys.modules or "<" in it.__qualname__
