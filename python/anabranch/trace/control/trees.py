"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from anabranch._native.limits import MOST_NESTING
from anabranch.trace.control.paths import disagree
from anabranch.trace.record import current
from anabranch.trace.values import Traced


class Unordered(dict[Any, Any]):
    """A dict whose keys are in an order that depends on a path."""

    def _refuse(self) -> NoReturn:
        current().refuse("it goes through a dict whose order depends on a branch or loop")

    __iter__ = __reversed__ = keys = values = items = popitem = copy = _refuse


@dataclass
class Tree:
    """A value as it was when it was taken apart."""

    value: Any
    name: str
    children: dict[Any, "Tree"] | None
    """None for a leaf."""
    kind: type
    keeps_container: bool = False
    """Whether `build` fills the same list or dict again, instead of making one."""

    @property
    def is_mutable(self) -> bool:
        return self.kind in (list, dict, Unordered)

    def nodes(self) -> Iterator["Tree"]:
        yield self
        for child in (self.children or {}).values():
            yield from child.nodes()

    def leaves(self) -> list["Tree"]:
        return [node for node in self.nodes() if node.children is None]

    def mutable(self) -> list["Tree"]:
        return [node for node in self.nodes() if node.is_mutable]

    def has_changed(self) -> bool:
        """Whether this very container holds other items by now."""
        now, then = _items(self.value), self.children
        assert now is not None and then is not None
        return list(now) != list(then) or any(now[key] is not then[key].value for key in then)

    def restore(self) -> None:
        for node in self.mutable():
            _fill(node.value, {key: it.value for key, it in (node.children or {}).items()})

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.children is None:
            return next(leaves)
        items = {key: child.build(leaves) for key, child in self.children.items()}
        if not issubclass(self.kind, tuple):
            return _fill(self.value if self.keeps_container else self.kind(), items)
        if all(items[key] is child.value for key, child in self.children.items()):
            return self.value
        return tuple.__new__(self.kind, items.values())

    def pair(self, other: "Tree", subject: str | None) -> Iterator[tuple["Tree", "Tree"]]:
        """The nodes of both, in the order of this one. They must have the same structure."""
        if _structure(self) != _structure(other):
            difference = f"{_describe(self)} and {_describe(other)}"
            disagree(TypeError, subject, f"structure: {self.name} is {difference}")
        yield self, other
        for key, child in (self.children or {}).items():
            yield from child.pair((other.children or {})[key], subject)

    def is_ordered_like(self, other: "Tree") -> bool:
        return other.kind is not Unordered and [*(self.children or ())] == [*(other.children or ())]


def take_apart(value: Any, name: str, depth: int = 0) -> Tree:
    if (items := _items(value)) is None:
        return Tree(value, name, None, type(value))
    if depth > MOST_NESTING:
        current().refuse("a branch or loop is given containers that are nested too deeply")
    children = {key: take_apart(it, f"{name}[{key!r}]", depth + 1) for key, it in items.items()}
    return Tree(value, name, children, type(value))


def require_distinct(trees: Sequence[Tree]) -> None:
    if len({id(it.value) for it in trees}) < len(trees):
        current().refuse("a branch or loop has one list or dict in two places")


def watch_as_one(containers: Iterable[Any]) -> None:
    """Plain Python may have these lists or dicts as one object, so none may change while two of
    them are in use.
    """
    record = current()
    # The last one has no other owner, so it shows the count of a container that is out of use.
    unique: list[Any] = [*{id(it): it for it in containers}.values(), []]
    trees = [Tree(it, "", _shallow(it), type(it)) for it in unique]
    del unique

    def watch() -> bool:
        if any(it.has_changed() for it in trees):
            record.refuse("it changes a list or dict that a branch or loop may have handed back")
        *counts, unused = (sys.getrefcount(it.value) for it in trees)
        return sum(count > unused for count in counts) > 1

    record.watches.append(watch)


def _shallow(container: Any) -> dict[Any, Tree]:
    return {key: Tree(it, "", None, type(it)) for key, it in (_items(container) or {}).items()}


def _items(value: Any) -> dict[Any, Any] | None:
    kind = type(value)
    if kind in (dict, Unordered):
        return dict(dict.items(value))
    if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return dict(enumerate(value))
    return None


def _fill(container: Any, items: dict[Any, Any]) -> Any:
    container.clear()
    container.extend(items.values()) if type(container) is list else container.update(items)
    return container


def _structure(tree: Tree) -> tuple[object, Collection[object]]:
    if tree.children is None:
        return tree.value is None, ()
    return dict if tree.kind is Unordered else tree.kind, tree.children.keys()


def _describe(tree: Tree) -> str:
    if tree.children is None:
        is_number = issubclass(tree.kind, Traced | int | float | complex)
        return "None" if tree.value is None else "an array or a number" if is_number else "a value"
    if issubclass(tree.kind, dict):
        return f"a dict with the keys {list(tree.children)}"
    return f"a {tree.kind.__name__} of {len(tree.children)}"
