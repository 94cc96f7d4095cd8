"""Pickles by name what a decorator has put in the place of a function."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from anabranch import _pickles
from anabranch.concurrency import cached_property

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MAIN = "__main__"
_DOTTED_NAMES = 4
"""The first protocol that has them."""


class Decorated:
    """It has taken over the name by which pickle would find the function, so it goes by that name.

    But another process may have another `__main__`. There it goes as a twin of the function, which
    pickle finds by a name of its own, and which cloudpickle sends whole. So pickles hold the
    names `_twin` and `_decorate`, which may not change.
    """

    __wrapped__: Callable[..., Any]

    def _decorator(self) -> Callable[[Any], Any]:
        """Makes one like it of a function."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        name, plain = getattr(self, "__qualname__", ""), self.__wrapped__
        if _find(self.__module__, name) is not self:
            return self._decorator(), (plain,)
        if self.__module__ != _MAIN or type(plain) is not FunctionType or protocol < _DOTTED_NAMES:
            return name
        twin = self._twin
        twin.__code__, twin.__dict__ = plain.__code__, plain.__dict__
        twin.__defaults__, twin.__kwdefaults__ = plain.__defaults__, plain.__kwdefaults__
        self._decorate.__defaults__ = (self._decorator(),)
        return _pickles.reduced("function of main", twin, name, self._decorate)

    @cached_property
    def _twin(self) -> FunctionType:
        plain: Any = self.__wrapped__
        twin = FunctionType(
            plain.__code__, plain.__globals__, plain.__name__, None, plain.__closure__
        )
        twin.__doc__, twin.__annotations__ = plain.__doc__, plain.__annotations__
        return self._as_member(twin, "_twin")

    @cached_property
    def _decorate(self) -> Any:
        """Hides the options from pickle, which needs none and would refuse a lambda among them."""
        return self._as_member(lambda function, decorator: decorator(function), "_decorate")

    def _as_member(self, function: _Function, name: str) -> _Function:
        function.__module__, function.__qualname__ = _MAIN, f"{vars(self)['__qualname__']}.{name}"
        return function


def _find(module: str, name: str) -> Any:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def unpickled(twin: FunctionType, name: str, decorate: Callable[[Any], Any]) -> Any:
    found = _find(_MAIN, name)
    if isinstance(found, Decorated) and vars(found).get("_twin") is twin:
        return found
    twin.__qualname__ = name
    return decorate(twin)
