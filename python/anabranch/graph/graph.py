"""`Graph`: the methods that build, edit and analyse one graph or subgraph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from anabranch import _pickles, devices, ops
from anabranch._native import model as native
from anabranch._native.limits import MOST_NODES, MOST_OUTPUTS
from anabranch.errors import Error, error
from anabranch.graph import arguments
from anabranch.graph.attributes import Attributes
from anabranch.graph.layouts import LayoutConflict, Layouts
from anabranch.graph.node import Dimension, Node, NodeRange, Port, Store, Value
from anabranch.scoping import with_scope

Order: TypeAlias = Literal["stable", "dfs", "reverse_dfs", "bfs"]

ROOT = 0


class Graph:
    """Named nodes in program order, joined by data and control edges.

    Wherever a node or a port is expected, its name will do: "node" or "node:1".
    """

    __module__ = "anabranch"

    __slots__ = ("__weakref__", "_id", "_model", "_store")

    def __init__(self, name: str = "graph") -> None:
        self._attach(Store(native.Model(name), Graph), ROOT)

    @staticmethod
    def parse(text: str) -> Graph:
        """The graph that `str(graph)` wrote. Its variables are new arrays."""
        return root_of(native.parse(text))

    # Reading

    @property
    def name(self) -> str:
        """For a subgraph, its role."""
        return native.graph_name(self._model, self._id)

    @name.setter
    def name(self, name: str) -> None:
        native.rename_graph(self._model, self._id, name)

    @property
    def attributes(self) -> MutableMapping[str, Any]:
        return Attributes(self._model, self._sink._id)

    @property
    def owner(self) -> Node | None:
        """The node on which a subgraph hangs."""
        owner = native.owner(self._model, self._id)
        return None if owner is None else Node(self._store, owner)

    @property
    def parent(self) -> Graph | None:
        return None if (owner := self.owner) is None else owner.graph

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The Data nodes. Assign to put them in another order."""
        return self._store.nodes(native.graph_inputs(self._model, self._id))

    @inputs.setter
    def inputs(self, nodes: Iterable[Value]) -> None:
        native.set_graph_inputs(self._model, self._id, self._members(nodes))

    @property
    def outputs(self) -> tuple[Port | None, ...]:
        return self._sink.inputs

    @outputs.setter
    def outputs(self, values: Iterable[Value | None]) -> None:
        self._sink.inputs = values

    @property
    def targets(self) -> tuple[Node, ...]:
        """The nodes that must run although they return nothing."""
        return tuple([source.node for source in self._sink.after])

    @targets.setter
    def targets(self, nodes: Iterable[Value]) -> None:
        native.set_targets(self._model, self._id, self._members(nodes))

    @property
    def captures(self) -> tuple[Port, ...]:
        """The outer values that this subgraph, or one below it, reads."""
        return tuple(map(self._store.port, native.captures(self._model, self._id)))

    def nodes(self, op: str | None = None, *, recursive: bool = False) -> tuple[Node, ...]:
        """In program order. With `recursive`, each node is followed by those of its subgraphs."""
        return self._store.nodes(native.nodes(self._model, self._id, op, bool(recursive)))

    def __getitem__(self, name: str) -> Node:
        node = native.find(self._model, self._id, name)
        if node is None:
            raise error(KeyError, f"graph '{self.name}' has no node '{name}'")
        return Node(self._store, node)

    def __contains__(self, node: object) -> bool:
        if isinstance(node, Node) and node._store is self._store:
            return native.holds(self._model, node._id) and node._graph == self._id
        return isinstance(node, str) and native.find(self._model, self._id, node) is not None

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes())

    def __len__(self) -> int:
        return native.node_count(self._model, self._id)

    def __bool__(self) -> bool:
        return True

    # Building

    def add(
        self,
        op: str,
        inputs: Iterable[Value | None] = (),
        *,
        name: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        after: Iterable[Value] = (),
        outputs: int | None = None,
    ) -> Node:
        """Append a node. It waits for the nodes of `after`; `outputs` fixes how many it has."""
        given = {} if attributes is None else arguments.dictionary(attributes, "attributes")
        fields = (
            op,
            name,
            self._store.inputs(self._id, inputs),
            self._store.after(self._id, after),
            with_scope(name, given),
            None
            if outputs is None
            else (arguments.count(outputs, "outputs", MOST_OUTPUTS), None, None),
            None,
        )
        return Node(self._store, native.add(self._model, self._id, fields))

    def input(
        self,
        name: str | None = None,
        shape: Sequence[Dimension] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Node:
        """Append a Data node, as the last input. A dimension is a number, a name or None."""
        outputs = None if shape is None and dtype is None else (1, shape, dtype)
        return self._add_source("Data", name, {}, outputs, None)

    def constant(self, value: ArrayLike, *, name: str | None = None) -> Node:
        """Append a copy of `value`. The `value` of another constant is shared, not copied."""
        attributes = {"value": arguments.array(devices.to_host(value), "a constant")}
        return self._add_source("Const", name, attributes, None, None)

    def variable(self, array: ArrayLike, *, name: str | None = None) -> Node:
        """Append state that runs update in place. Nodes that are given one array share it."""
        if devices.is_cupy(array):
            return self._add_source("Variable", name, {}, None, array)
        plain = arguments.array(array, "a variable")
        state = array if isinstance(array, np.ndarray) else plain
        if not state.flags.writeable or not state.dtype.isnative:
            raise error(ValueError, "a variable must be writeable and in native byte order")
        return self._add_source("Variable", name, {}, None, state)

    def add_many(
        self, count: int, op: str | Iterable[str], edges: ArrayLike = ()
    ) -> Sequence[Node]:
        """Append `count` nodes of one op, or of an op each, numbered from 0.

        Each row `(a, b)` of `edges` makes output 0 of node a the next input of node b.
        """
        count = arguments.count(count, "the number of nodes", MOST_NODES)
        names = [op] if isinstance(op, str) else list(arguments.several(op, "the ops"))
        if len(names) != count and not isinstance(op, str):
            raise error(ValueError, f"{len(names)} ops were given for {count} nodes")
        first = native.add_many(self._model, self._id, count, names, arguments.edge_array(edges))
        nodes = NodeRange(self._store, range(first, first + count))
        for node in nodes if (scope := with_scope(None, {})) else ():
            node.attributes.update(scope)
        return nodes

    # Editing

    def move_to_front(self, node: Value) -> Node:
        """Make the node the first in program order, and return it."""
        return self._move(node, False, None)

    def move_before(self, node: Value, other: Value) -> Node:
        return self._move(node, False, self._member(other))

    def move_after(self, node: Value, other: Value) -> Node:
        return self._move(node, True, self._member(other))

    def redirect(self, old: Value, new: Value) -> None:
        """Make whatever uses the value `old` use `new`, but for the node of `new` itself."""
        old_port, new_port = (self._store.value(self._id, value) for value in (old, new))
        native.redirect(self._model, old_port, new_port)

    def replace(self, old: Value, new: Value | Iterable[Value]) -> None:
        """Remove `old`, and give its users the outputs of a node, or a list of values."""
        node = self._member(old)
        if isinstance(new, Port | str):
            source = self._store.source(self._id, new)
            if source[1] is None:
                return native.replace(self._model, node, source[0])
            new = [new]
        values = [self._store.value(self._id, it) for it in arguments.several(new, "the values")]
        native.replace_by_values(self._model, node, values)

    def isolate(self, node: Value, *, forward: Mapping[int, int] | None = None) -> None:
        """Cut the node's edges. What ran before it still runs before what ran after it.

        `forward` maps an output to the input whose value its users get. By default output 0 gets
        the first input that is not a constant. Users of other outputs are left unconnected.
        """
        pairs = None if forward is None else arguments.pairs(forward, "forward")
        native.isolate(self._model, self._member(node), pairs)

    def remove(self, node: Value, *, forward: Mapping[int, int] | None = None) -> None:
        """Strike the node from the inputs, outputs and targets, isolate it and delete it.

        Its subgraphs go with it, and so do the constants that only it used.
        """
        pairs = None if forward is None else arguments.pairs(forward, "forward")
        native.remove(self._model, self._member(node), pairs)

    def remove_constant_inputs(self, node: Value) -> None:
        """Disconnect the inputs that read constants, and delete the constants left unused."""
        native.remove_constant_inputs(self._model, self._member(node))

    def prune(self) -> int:
        """Delete the nodes that no output, target or declared effect needs; return how many."""
        return native.prune(self._model, self._id, ops.table())

    def adopt(self, nodes: Iterable[Value]) -> None:
        """Move nodes of the parent graph to the end of this subgraph, with their edges."""
        native.adopt(self._model, self._id, (self.parent or self)._members(nodes))

    def remap_inputs(self, mapping: Mapping[int, int]) -> None:
        """Move inputs from old positions to new ones. The others stay."""
        native.remap(self._model, self._id, False, arguments.pairs(mapping, "the mapping"))

    def remap_outputs(self, mapping: Mapping[int, int]) -> None:
        native.remap(self._model, self._id, True, arguments.pairs(mapping, "the mapping"))

    def copy(self) -> Graph:
        """A graph that shares constants and variables with this one. Captures become inputs."""
        return root_of(native.copy(self._model, self._id))

    def raised(self) -> Graph:
        """A copy with If and While nodes in place of Switch, Merge and the other dataflow ops.

        Where there are any, the copy is also pruned.
        """
        whole = self.copy()
        whole.verify()
        raised = native.raised(whole._model, ops.table())
        return whole if raised is None else root_of(raised)

    def swap(self, other: Graph) -> None:
        """Exchange the contents of two whole graphs, or of two subgraphs of one graph."""
        mine, theirs = (self._store, self._id), (checked(other)._store, other._id)
        if (self._id, other._id) != (ROOT, ROOT):
            if self._store is not other._store:
                raise error(ValueError, "a subgraph can swap only with another of the same graph")
            native.swap_subgraphs(self._model, self._id, other._id)
        self._attach(*theirs)
        other._attach(*mine)

    # Analysis

    def sort(self, order: Order = "stable", *, inputs: Iterable[Value] | None = None) -> None:
        """Put the nodes in a topological order, in subgraphs too. `inputs` orders the sources."""
        native.sort(self._model, self._id, order, None if inputs is None else self._members(inputs))

    def sorted(
        self, order: Order = "stable", *, inputs: Iterable[Value] | None = None
    ) -> tuple[Node, ...]:
        """The order that `sort` would give this graph's own nodes."""
        ids = None if inputs is None else self._members(inputs)
        return self._store.nodes(native.sorted(self._model, self._id, order, ids))

    def place_events(self) -> None:
        """Move each Recv before the node that waits for it, each Send behind the one it awaits."""
        native.place_events(self._model, self._id)

    def verify(self, *, allow_isolated: bool = True) -> None:
        """Raise at a cycle, an unconnected input, or a node that its op's rule refuses."""
        native.verify_edges(self._model, self._id, ops.table(), bool(allow_isolated))
        self.infer()

    def infer(self) -> int:
        """Bring shapes and dtypes up to date, and return how many nodes that took."""
        return native.infer(self._model, self._id, ops.table())

    def infer_layouts(
        self, *, default: str | None = None, allow_conflicts: bool = False
    ) -> Layouts:
        """Spread the declared layouts. Inputs of rank 4 or more that get none take `default`."""
        store = self._store
        found, clashes = native.infer_layouts(self._model, ops.table(), default)
        conflicts = tuple(
            LayoutConflict(
                node=Node(store, node),
                side="input" if is_input else "output",
                port=port,
                given=given,
                wanted=wanted,
            )
            for node, is_input, port, given, wanted in clashes
        )
        if conflicts and not allow_conflicts:
            more = f", and {len(conflicts) - 1} more" if len(conflicts) > 1 else ""
            raise error(ValueError, f"layouts conflict: {conflicts[0]}{more}")
        return Layouts(conflicts, {Node(store, node): (ins, outs) for node, ins, outs in found})

    def difference(self, other: Graph, *, ordered: bool = True) -> str | None:
        """The first way in which two graphs differ, or None if they are equal."""
        theirs = checked(other)._model
        return native.difference(self._model, self._id, theirs, other._id, bool(ordered))

    def __eq__(self, other: object) -> bool:
        return self.difference(other) is None if isinstance(other, Graph) else NotImplemented

    def __str__(self) -> str:
        return native.to_text(self._model, self._id)

    def __repr__(self) -> str:
        try:
            return f"<Graph {self.name!r} with {len(self)} nodes>"
        except Error:
            return "<Graph (removed)>"

    def __copy__(self) -> Graph:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickles.reduced("graph", str(self if self._id == ROOT else self.copy()))

    def _attach(self, store: Store, graph: int) -> Self:
        self._store, self._model, self._id = store, store.model, graph
        store.graphs[graph] = self
        return self

    @property
    def _sink(self) -> Node:
        return Node(self._store, native.sink(self._model, self._id))

    def _add_source(self, op: str, name: str | None, given: dict[str, Any], *rest: Any) -> Node:
        fields: Any = (op, name, [], [], with_scope(name, given), *rest)
        return Node(self._store, native.add(self._model, self._id, fields))

    def _member(self, node: Value) -> int:
        found = Node(self._store, self._store.source(self._id, node)[0])
        if found._graph != self._id:
            raise error(ValueError, f"node '{found.name}' is not in graph '{self.name}'")
        return found._id

    def _members(self, nodes: Iterable[Value]) -> list[int]:
        each = [nodes] if isinstance(nodes, Port) else arguments.several(nodes, "the nodes")
        return [self._member(node) for node in each]

    def _move(self, node: Value, behind: bool, other: int | None) -> Node:
        moved = self._member(node)
        native.reposition(self._model, moved, (behind, other))
        return Node(self._store, moved)


def checked(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise error(TypeError, f"expected a Graph, not {type(graph).__name__}")
    return graph


def root_of(model: native.Model) -> Graph:
    return Store(model, Graph).graph(ROOT)
