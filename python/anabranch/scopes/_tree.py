"""Handles to the scopes of a graph. The tree itself lives in Rust."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from anabranch._native.scopes import ScopeTree
from anabranch.graph import Graph, Node
from anabranch.graph.graph import checked
from anabranch.scopes._patterns import Alternatives, Patterns, alternatives


class _Tree(NamedTuple):
    graph: Graph
    scopes: ScopeTree
    sub_types: Mapping[int, str]


class Scope:
    """The nodes whose scopes begin with one path, as they were when the tree was made."""

    __module__ = "anabranch.types"
    __slots__ = ("_number", "_tree")

    def __init__(self, tree: _Tree, number: int) -> None:
        self._tree, self._number = tree, number

    @property
    def name(self) -> str:
        """Its whole path, such as "encoder/norm_1". The root's is empty."""
        return self._tree.scopes.path(self._number)

    @property
    def last_name(self) -> str:
        """The last part of its path, without the "_1", "_2" and so on that tell copies apart."""
        return self._tree.scopes.last_name(self._number)

    @property
    def sub_type(self) -> str:
        """What a pattern has stamped it with, in the search that found it or a scope above it."""
        return self._tree.sub_types.get(self._number, "")

    @property
    def parent(self) -> Scope | None:
        parent = self._tree.scopes.parent(self._number)
        return None if parent is None else Scope(self._tree, parent)

    @property
    def children(self) -> tuple[Scope, ...]:
        """In the order of their first nodes."""
        return tuple([Scope(self._tree, it) for it in self._tree.scopes.children(self._number)])

    @property
    def op_counts(self) -> dict[str, int]:
        """Of its nodes at any depth."""
        return dict(self._tree.scopes.counts(self._number))

    def nodes(self, *, recursive: bool = False) -> tuple[Node, ...]:
        """Its own in program order. With `recursive`, those of each scope below it follow."""
        ids = self._tree.scopes.nodes(self._number, bool(recursive))
        return self._tree.graph._store.nodes(ids)

    def find(self, patterns: Patterns) -> list[Scope]:
        """The scopes below it that a pass with these patterns would be given."""
        return self._find(alternatives(patterns))

    def _find(self, wanted: Alternatives) -> list[Scope]:
        graph, scopes, _ = self._tree
        found, stamps = scopes.matches(graph._model, self._number, wanted)
        stamped = _Tree(graph, scopes, dict(stamps))
        return [Scope(stamped, it) for it in found]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Scope):
            return NotImplemented
        return self._tree.scopes is other._tree.scopes and self._number == other._number

    def __hash__(self) -> int:
        return self._number

    def __repr__(self) -> str:
        return f"<Scope {self.name!r}>"


def tree(graph: Graph) -> Scope:
    """The root of the graph's scopes. Each subgraph has a tree of its own."""
    return Scope(_Tree(checked(graph), ScopeTree(graph._model, graph._id), {}), 0)
