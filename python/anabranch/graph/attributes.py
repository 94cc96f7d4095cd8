"""The attributes of a node or a graph, as a mapping."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from anabranch._native import model as native
from anabranch.errors import error


class Attributes(MutableMapping[str, Any]):
    """A live view, sorted by name. Lists come back as tuples, and arrays read-only."""

    __slots__ = ("_id", "_model")

    def __init__(self, model: native.Model, node: int) -> None:
        self._model, self._id = model, node

    def __getitem__(self, key: str) -> Any:
        found = native.attribute(self._model, self._id, key)
        if found is None:
            raise error(KeyError, f"there is no attribute '{key}'")
        return found[0]

    def __setitem__(self, key: str, value: Any) -> None:
        native.set_attribute(self._model, self._id, key, value)

    def __delitem__(self, key: str) -> None:
        if not native.delete_attribute(self._model, self._id, key):
            raise error(KeyError, f"there is no attribute '{key}'")

    def __iter__(self) -> Iterator[str]:
        return iter(native.attribute_names(self._model, self._id))

    def __len__(self) -> int:
        return len(native.attribute_names(self._model, self._id))

    def __repr__(self) -> str:
        return repr(dict(self))
