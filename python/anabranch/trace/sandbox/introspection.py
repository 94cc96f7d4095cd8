"""The built-ins that ask about types, answering for the values that the stand-ins stand for."""

import dataclasses
import sys
from typing import Any

from anabranch.trace.record import current
from anabranch.trace.sandbox.objects import Proxy, outside_of
from anabranch.trace.values import Traced, map_leaves

ORIGINALS: dict[int, object] = {}
"""The trusted modules, by the identity of their stand-ins."""


def _real(value: Any) -> Any:
    return outside_of(value).value if type(value) is Proxy else ORIGINALS.get(id(value), value)


def _type(value: Any) -> type:
    return value.shown_type() if issubclass(type(value), Traced) else type(_real(value))


def type_(value: Any) -> Any:
    return value.__class__ if type(value) is Proxy else _type(value)


def isinstance_(value: Any, classes: Any) -> bool:
    return issubclass_(_type(value), classes)


def issubclass_(kind: Any, classes: Any) -> bool:
    return issubclass(_real(kind), map_leaves(_real, classes))


def hasattr_(value: Any, name: str) -> bool:
    return hasattr(value.shown_type() if isinstance(value, Traced) else value, name)


def getattr_(value: Any, name: str, *default: Any) -> Any:
    if not isinstance(value, Traced):
        return getattr(value, name, *default)
    if name == "__class__":
        return value.shown_type()
    # The stand-in has attributes of its own, which the function must not find.
    if not hasattr_(value, name):
        return getattr(value.shown_type(), name, *default)
    return getattr(value, name)


def callable_(value: Any) -> bool:
    return callable(_real(value))


class Super:
    def __init__(self, *arguments: Any) -> None:
        if not arguments:
            frame = sys._getframe(1)
            arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        after, instance = arguments
        if type(instance) is not Proxy or isinstance(_real(instance), type):
            current().refuse("it uses super() outside an ordinary method")
        self._target = outside_of(instance), _real(after)

    def __getattribute__(self, name: str) -> Any:
        outside, after = object.__getattribute__(self, "_target")
        return outside.inherited(name, after)


def fields(instance: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(_real(instance))


def replace(instance: Any, /, **changes: Any) -> Any:
    kept = {
        it.name: getattr(instance, it.name)
        for it in fields(instance)
        if it.init and it.name not in changes
    }
    return instance.__class__(**kept, **changes)
