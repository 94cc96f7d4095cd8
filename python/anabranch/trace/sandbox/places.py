"""Attributes, items, globals and closure variables, as things that a loop can carry."""

import operator
from collections.abc import Iterator
from types import CellType
from typing import Any

from anabranch.trace.sandbox.namespace import Namespace
from anabranch.trace.sandbox.objects import Proxy, outside_of


class Place:
    """It is read and written like a cell."""

    def __init__(self, holder: Any, key: Any, is_outside: bool) -> None:
        self._holder, self._key, self.is_outside = holder, key, is_outside

    @property
    def name(self) -> str:
        if type(self._holder) is Proxy:
            return f"{outside_of(self._holder).name}.{self._key}"
        if type(self._holder) is CellType:
            return "a closure variable"
        return str(self._key) if type(self._holder) is Namespace else f"the item {self._key!r}"

    @property
    def cell_contents(self) -> Any:
        is_attribute = type(self._holder) in (Proxy, CellType)
        return (getattr if is_attribute else operator.getitem)(self._holder, self._key)

    @cell_contents.setter
    def cell_contents(self, value: Any) -> None:
        _store(self._holder, self._key, value)


def table(holder: Any) -> dict[Any, Any] | None:
    """What an object holds by key. Of an object or a module, only what has been assigned."""
    kind = type(holder)
    if kind is Proxy:
        return dict(outside_of(holder).assigned)
    if kind is Namespace:
        return holder.assigned()  # type: ignore[no-any-return]
    if kind is CellType:
        try:
            return {"cell_contents": holder.cell_contents}
        except ValueError:
            return {}
    return dict(holder) if kind is dict else dict(enumerate(holder)) if kind is list else None


def take_back(holder: Any, before: dict[Any, Any], is_outside: bool) -> Iterator[Place]:
    """Undo the assignments to places that already had a value. Other changes stay."""
    now = table(holder) or {}
    if list(now)[: len(before)] != list(before) or (
        type(holder) is list and len(now) != len(before)
    ):
        return
    for key, value in now.items():
        if key in before:
            if value is before[key]:
                continue
            _store(holder, key, before[key])
        elif type(holder) is Proxy and outside_of(holder).stores(key):
            del outside_of(holder).assigned[key]
        elif type(holder) is Namespace and holder.had(key):
            del holder[key]
        else:
            continue
        yield Place(holder, key, is_outside)


def _store(holder: Any, key: Any, value: Any) -> None:
    if type(holder) is CellType:
        holder.cell_contents = value
    else:
        (outside_of(holder).assigned if type(holder) is Proxy else holder)[key] = value
