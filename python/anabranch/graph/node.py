"""Handles to nodes and their outputs. They hold ids only; the graph itself lives in Rust."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from anabranch import ops
from anabranch._native import model as native
from anabranch.errors import error
from anabranch.graph import arguments
from anabranch.graph.attributes import Attributes

if TYPE_CHECKING:
    from anabranch.graph.graph import Graph

Dimension: TypeAlias = int | str | None
Value: TypeAlias = "Port | str"
Fields: TypeAlias = tuple[int, int | None]
"""A node and one of its ports, or None for its control port."""


class Store:
    """A model, and the one `Graph` object that stands for each of its graphs."""

    __slots__ = ("_graph_class", "graphs", "model")

    def __init__(self, model: native.Model, graph_class: type[Graph]) -> None:
        self.model, self._graph_class = model, graph_class
        self.graphs: WeakValueDictionary[int, Graph] = WeakValueDictionary()

    def graph(self, graph: int) -> Graph:
        found = self.graphs.get(graph)
        return object.__new__(self._graph_class)._attach(self, graph) if found is None else found

    def copy_of(self, graph: Graph) -> native.Model:
        """Of the user's graph, which may be in any store."""
        if not isinstance(graph, self._graph_class):
            raise error(TypeError, f"expected a Graph, not {type(graph).__name__}")
        return graph.copy()._store.model

    def port(self, fields: Fields) -> Port:
        node, index = fields
        return Node(self, node) if index is None else Port(self, node, index)

    def nodes(self, ids: Iterable[int]) -> tuple[Node, ...]:
        return tuple([Node(self, node) for node in ids])

    def source(self, graph: int, value: Value) -> Fields:
        """A whole node gives its control port. Names are looked up from `graph` outwards."""
        if isinstance(value, Port):
            if value._store is not self:
                raise error(ValueError, f"{value!r} belongs to another graph")
            return value._id, None if isinstance(value, Node) else value._index
        if isinstance(value, str):
            return native.resolve(self.model, graph, value)
        raise error(TypeError, f"expected a node, a port or a name, not {type(value).__name__}")

    def value(self, graph: int, value: Value) -> Fields:
        node, index = self.source(graph, value)
        return node, index or 0

    def inputs(self, graph: int, values: Iterable[Value | None]) -> list[Fields | None]:
        each = arguments.several(values, "inputs and outputs")
        return [None if value is None else self.value(graph, value) for value in each]

    def after(self, graph: int, sources: Iterable[Value]) -> list[Fields]:
        each = [sources] if isinstance(sources, Port) else arguments.several(sources, "after")
        return [self.source(graph, source) for source in each]


class Port:
    """An output of a node. Its shape and dtype are inferred when they are asked for."""

    __module__ = "anabranch.types"

    __slots__ = ("_id", "_index", "_store")

    def __init__(self, store: Store, node: int, index: int = 0) -> None:
        self._store, self._id, self._index = store, node, index

    @property
    def node(self) -> Node:
        return Node(self._store, self._id)

    @property
    def index(self) -> int:
        return self._index

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self._index}"

    @property
    def graph(self) -> Graph:
        return self._store.graph(self._graph)

    @property
    def shape(self) -> tuple[Dimension, ...] | None:
        """Numbers, expressions such as "2*n + 1" and Nones; None if the rank is unknown."""
        return native.type_of(self._store.model, (self._id, self._index), ops.table())[0]

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return native.type_of(self._store.model, (self._id, self._index), ops.table())[1]

    @property
    def consumers(self) -> tuple[tuple[Node, int], ...]:
        """Each node that reads this value and at which input, in link order."""
        found = native.consumers(self._store.model, (self._id, self._index))
        return tuple([(Node(self._store, node), index) for node, index in found])

    def declare(
        self, *, shape: Sequence[Dimension] | None = None, dtype: DTypeLike | None = None
    ) -> None:
        """Say what is known of this value. Inference adds to it, and fails if it disagrees."""
        native.declare_type(self._store.model, (self._id, self._index), shape, dtype, ops.table())

    @property
    def _graph(self) -> int:
        return native.graph_of(self._store.model, self._id)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Port):
            return NotImplemented
        return (self._store, self._id, self._index) == (other._store, other._id, other._index)

    def __hash__(self) -> int:
        return hash((self._id, self._index))

    def __repr__(self) -> str:
        is_there = native.holds(self._store.model, self._id)
        return f"<{type(self).__name__} {repr(self.name) if is_there else '(removed)'}>"


class Node(Port):
    """A node, which also stands for its output 0. `node[i]` is output i."""

    __module__ = "anabranch.types"

    __slots__ = ()

    @property
    def name(self) -> str:
        return native.name(self._store.model, self._id)

    @name.setter
    def name(self, name: str) -> None:
        native.rename(self._store.model, self._id, name)

    @property
    def op(self) -> str:
        return native.op(self._store.model, self._id)

    @property
    def attributes(self) -> MutableMapping[str, Any]:
        return Attributes(self._store.model, self._id)

    @property
    def value(self) -> NDArray[Any] | None:
        """A variable's own array, or a constant's read-only one."""
        if self.op == "Const":
            return self.attributes.get("value")
        return native.variable(self._store.model, self._id)

    @property
    def inputs(self) -> tuple[Port | None, ...]:
        """What each input reads, or None where it is not connected."""
        ports = native.inputs(self._store.model, self._id)
        return tuple([None if port is None else self._store.port(port) for port in ports])

    @inputs.setter
    def inputs(self, values: Iterable[Value | None]) -> None:
        native.set_inputs(self._store.model, self._id, self._store.inputs(self._graph, values))

    @property
    def after(self) -> tuple[Port, ...]:
        """The nodes, or single outputs, that this node waits for without reading them."""
        return tuple(map(self._store.port, native.after(self._store.model, self._id)))

    @after.setter
    def after(self, sources: Iterable[Value]) -> None:
        native.set_after(self._store.model, self._id, self._store.after(self._graph, sources))

    @property
    def outputs(self) -> tuple[Port, ...]:
        count = native.output_count(self._store.model, self._id, ops.table())
        return tuple([Port(self._store, self._id, index) for index in range(count)])

    @property
    def predecessors(self) -> tuple[Node, ...]:
        """The nodes that it reads or waits for, and those that its subgraphs capture."""
        found = native.neighbours(self._store.model, self._id, False)
        return self._store.nodes(dict.fromkeys(found))

    @property
    def successors(self) -> tuple[Node, ...]:
        """The nodes of its own graph that have it as a predecessor, in link order."""
        found = native.neighbours(self._store.model, self._id, True)
        return self._store.nodes(dict.fromkeys(found))

    @property
    def subgraphs(self) -> Mapping[str, Graph]:
        """By role, in the order in which they were added."""
        graphs = map(self._store.graph, native.subgraphs(self._store.model, self._id))
        return {graph.name: graph for graph in graphs}

    def connect(self, index: int, value: Value | None) -> None:
        """Make one input read `value`, or nothing. The index after the last adds an input."""
        source = None if value is None else self._store.value(self._graph, value)
        target = self._id, arguments.index(index, "an input", 2**31)
        native.connect(self._store.model, source, target)

    def wait_for(self, source: Value) -> None:
        """Add one control edge."""
        native.add_control(self._store.model, self._store.source(self._graph, source), self._id)

    def add_subgraph(self, role: str, like: Graph | None = None) -> Graph:
        """Hang a subgraph on this node: an empty one, or a copy of `like`."""
        source = None if like is None else self._store.copy_of(like)
        return self._store.graph(native.add_subgraph(self._store.model, self._id, role, source))

    def declare_layouts(
        self, *, inputs: Iterable[str | None] = (), outputs: Iterable[str | None] = ()
    ) -> None:
        """Say which layout, such as "NCHW", each port has. None leaves one to inference."""
        sides = [list(arguments.several(side, "layouts")) for side in (inputs, outputs)]
        native.declare_layouts(self._store.model, self._id, sides[0], sides[1])

    def __getitem__(self, index: int) -> Port:
        index = arguments.index(index, "an output")
        native.check_output(self._store.model, (self._id, index))
        return Port(self._store, self._id, index)

    def __iter__(self) -> Iterator[Port]:
        return iter(self.outputs)


class NodeRange(Sequence[Node]):
    """Nodes that were added together. A handle is made only when it is asked for."""

    __slots__ = ("_ids", "_store")

    def __init__(self, store: Store, ids: range) -> None:
        self._store, self._ids = store, ids

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | Sequence[Node]:
        if isinstance(index, slice):
            return NodeRange(self._store, self._ids[index])
        try:
            return Node(self._store, self._ids[index])
        except (IndexError, TypeError) as cause:
            raise error(type(cause), f"there is no node {index!r} among {len(self)}") from None
