"""The one private function that pickles hold: `anabranch._pickles.restore`.

It may never move, and must go on reading every version of every kind. Every other function or class
that a pickle names is public. A change to what a kind holds raises `VERSION`, so that older
releases refuse it. These private attributes must stay too: `_twin` and `_decorate` of a decorated
function, `Report._details` and `Profile._spans`.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, Literal, TypeVar

from anabranch.concurrency import ProcessLock

VERSION = 1

Kind = Literal["error", "function", "function of main", "graph", "outline", "program"]
T = TypeVar("T")


def reduced(kind: Kind, *contents: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """What `__reduce__` returns."""
    return restore, (VERSION, kind, *contents)


def restore(version: int, kind: Kind, *contents: Any) -> Any:
    from anabranch.errors import error

    if version > VERSION:
        newest = f"this release of anabranch reads up to version {VERSION}: upgrade it"
        raise error(ValueError, f"the pickle has format version {version}, and {newest}")
    read: Callable[..., Any]
    match kind:
        case "error":
            read = error
        case "function":
            from anabranch.function_copies import unpickled as read
        case "function of main":
            from anabranch.decorated import unpickled as read
        case "graph":
            from anabranch.graph import Graph

            read = Graph.parse
        case "outline":
            from anabranch.report.sections import unpickled as read
        case "program":
            from anabranch.compiling import unpickled as read
        case _:
            raise error(ValueError, f"the pickle is damaged: it holds a {kind!r}")
    return read(*contents)


class Shared(Generic[T]):
    """What the copies in one process share, such as plans. Only the latest entries are kept."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, ProcessLock()
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock():
            entry = self._entries[key] = self._entries.pop(key) if key in self._entries else make()
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        return entry
