"""`Partitioning`: a graph split among engines, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from anabranch import ops
from anabranch._native import partition as native
from anabranch.errors import error
from anabranch.graph import Graph, Node, Port, arguments
from anabranch.graph.graph import ROOT, checked, root_of
from anabranch.partition.assignment import Assignment
from anabranch.partition.engine import CPU, HOST, BuiltIn, Engine, blamed_on
from anabranch.partition.offers import Market, Offer
from anabranch.partition.parts import END, PLACEHOLDER, Partition, value_name
from anabranch.report import Boundary


class Pair(NamedTuple):
    source: Port
    user: int
    """The id of the first node to need it."""
    is_control: bool
    producer: int | None
    """None for what comes from around a subgraph."""
    consumer: int | None
    """None for an output or a target."""


class Partitioning:
    """A copy of a graph, placed on engines and split into partitions.

    Args:
        engines: Engines or their registered names, in order of preference at equal cost. The
            built-in ones follow. Without it, registered engines take the undeclared ops.

    A node's string attributes `engine`, `stream` and `together` pin it to an engine, give it a
    stream label, and put it in a group that must be in one partition.
    """

    __module__ = "anabranch"

    partitions: tuple[Partition, ...]
    """In an order in which they can run."""

    def __init__(self, graph: Graph, engines: Iterable[Engine | str] | None = None) -> None:
        source, market = checked(graph).copy(), Market(engines)
        source.verify()
        if source.nodes(PLACEHOLDER) or source.nodes(END):
            cause = "the graph has PlaceHolder or End nodes: merge first, or take its standalone()"
            raise error(ValueError, cause)
        self._start(source, market, market.offers(source))

    @property
    def placement(self) -> dict[str, str | None]:
        """The name of each node's engine. Inputs, constants and variables have none."""
        return {name: _name(it) for it in self.partitions for name in it.nodes}

    @property
    def broken_groups(self) -> dict[str, str]:
        """The groups that could not be kept together, each with the reason."""
        return dict(self._assignment.broken_groups)

    @property
    def boundaries(self) -> list[Boundary]:
        """One for each value or control edge and each partition that needs it from another."""
        found, pairs = self._assignment, self._pairs
        numbers = {node._id: at for at, node in enumerate(found.nodes)}
        edges = {
            at: (numbers[pair.source._id], numbers[pair.user])
            for at, pair in enumerate(pairs)
            if pair.producer and pair.consumer
        }
        reasons = dict(zip(edges, found.reasons(list(edges.values())), strict=True))
        return [
            self._boundary(at, pair.producer, pair.consumer, reasons.get(at))
            for at, pair in enumerate(pairs)
            if pair.producer is not None and pair.consumer is not None
        ]

    def withdraw(self, nodes: Iterable[Node | str]) -> None:
        """Take nodes from their engines, with their groups, and split the graph anew.

        Other nodes keep their engines, unless that leaves them in too small a partition. Edits to
        the partitions' graphs are lost.
        """
        numbers = {node._id: at for at, node in enumerate(self._assignment.nodes)}
        each = [nodes] if isinstance(nodes, Node) else arguments.several(nodes, "the nodes")
        found = [self._source[it.name if isinstance(it, Node) else it] for it in each]
        for node in found:
            if node._id not in numbers:
                raise error(ValueError, f"node '{node.name}' is on no engine")
        self._assignment.withdraw([numbers[node._id] for node in found])
        self._split_up()

    def rewrite(self) -> None:
        """Let each engine rewrite its partitions, those of subgraphs too."""
        for path, partitioning in self._walk():
            for partition in partitioning.partitions:
                with blamed_on(location(path, partition)):
                    partition._rewrite()

    def merge(self) -> Graph:
        """One graph of all partitions as they are now. If none was edited, it equals the first.

        A node that was added to a partition is pinned to its engine and gets its stream label.
        """
        whole = self._source._store.graph(ROOT).copy()
        self._merge_into(whole)
        merged = whole if self._source._id == ROOT else whole._store.graph(self._source._id).copy()
        merged.verify()
        return merged

    def __repr__(self) -> str:
        return f"<partitioning of {self._source.name!r} into {len(self.partitions)}>"

    def _start(self, source: Graph, market: Market, offers: dict[str, Offer]) -> Self:
        self._source, self._market = source, market
        self._assignment = Assignment(source, market, offers)
        self._split_up()
        return self

    def _split_up(self) -> None:
        source, found = self._source, self._assignment
        members: list[list[int]] = [[] for _ in range(max(found.numbers, default=-1) + 1)]
        for at, number in enumerate(found.numbers):
            members[number].append(at)
        nodes = [found.data, *([found.nodes[at] for at in it] for it in members)]
        ids = [[node._id for node in it] for it in nodes]
        self._split, models = native.split(source._model, source._id, ids, ops.table())
        engines = [None, *(self._market.engines[found.engines[it[0]]] for it in members)]
        streams = [None, *(found.offers[it[0]].stream for it in members)]
        self.partitions = tuple(
            Partition(rank, engines[rank], streams[rank], [it.name for it in nodes[rank]], graph)
            for rank, graph in enumerate(map(root_of, models))
        )
        self._pairs = [
            Pair(source._store.port(fields[0]), *fields[1:])
            for fields in self._split.pairs(source._model)
        ]
        for at, pair in enumerate(self._pairs):
            if pair.producer is not None and not pair.is_control:
                self.partitions[pair.producer]._exits.setdefault(pair.source, []).append(at)
            if pair.consumer is not None and not pair.is_control and not _is_constant(pair.source):
                self.partitions[pair.consumer]._entries[at] = pair.source
        for node, offer, number in zip(found.nodes, found.offers, found.numbers, strict=True):
            if offer.subgraphs and (partition := self.partitions[number + 1]).engine is CPU:
                for role, graph in partition.graph[node.name].subgraphs.items():
                    inner = partition_among(graph, self._market, offer.subgraphs[role])
                    partition.subgraphs[node.name, role] = inner

    def _boundary(self, at: int, producer: int, consumer: int, reason: str | None) -> Boundary:
        source, _, is_control, _, _ = self._pairs[at]
        ends = self.partitions[producer], self.partitions[consumer]
        first, second = (HOST if it.engine is None else it.engine.device for it in ends)
        is_copied = first != second and not is_control and not _is_constant(source)
        return Boundary(
            pair=at,
            value=value_name(source),
            is_control=is_control,
            producer=producer,
            consumer=consumer,
            engines=(_name(ends[0]), _name(ends[1])),
            copy=(first, second) if is_copied else None,
            reason=reason or "inputs, constants and variables belong to no engine",
        )

    def _walk(self, path: str = "") -> Iterator[tuple[str, Partitioning]]:
        """This and those of all subgraphs, each with the prefix for its names."""
        yield path, self
        for partition in self.partitions:
            for (owner, role), inner in partition.subgraphs.items():
                yield from inner._walk(f"{path}{owner}.{role}.")

    def _merge_into(self, whole: Graph) -> None:
        """`whole` is a copy of the graph that holds the source."""

        def labels(partition: Partition) -> dict[str, str]:
            engine = None if isinstance(partition.engine, BuiltIn) else _name(partition)
            found = {"engine": engine, "stream": partition.stream}
            return {key: value for key, value in found.items() if value is not None}

        parts = [(it._assembled()._model, labels(it)) for it in self.partitions]
        self._split.merge(whole._model, self._source._model, parts)


def partition_among(graph: Graph, market: Market, offers: dict[str, Offer]) -> Partitioning:
    """Of a verified graph that nobody else edits."""
    return object.__new__(Partitioning)._start(graph, market, offers)


def location(path: str, partition: Partition) -> str:
    """For errors."""
    shown = ", ".join(partition.nodes[:3]) + (", ..." if len(partition.nodes) > 3 else "")
    return f"engine '{_name(partition)}', partition {path}{partition.rank} ({shown})"


def _name(partition: Partition) -> str | None:
    return None if partition.engine is None else partition.engine.name


def _is_constant(port: Port) -> bool:
    return port.node.op in ("Const", PLACEHOLDER) and "value" in port.node.attributes
