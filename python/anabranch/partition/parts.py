"""One partition, and the two forms of its graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anabranch.errors import error
from anabranch.graph import Graph, Node, Port
from anabranch.partition.engine import Engine
from anabranch.partition.offers import label

if TYPE_CHECKING:
    from anabranch.partition.partitioning import Partitioning

PLACEHOLDER, END, PAIR = "PlaceHolder", "End", "pair"


class Partition:
    """Nodes with one engine and one stream label, which need only partitions of lower rank."""

    __module__ = "anabranch.types"

    def __init__(
        self, rank: int, engine: Engine | None, stream: str | None, nodes: list[str], graph: Graph
    ) -> None:
        self.rank, self.stream = rank, stream
        self.engine = engine
        """None for rank 0, which holds the inputs, constants and variables."""
        self.nodes = tuple(nodes)
        """Their names in the whole graph, in order."""
        self.subgraphs: dict[tuple[str, str], Partitioning] = {}
        """By owner and role, for the control flow that is left to the cpu engine."""
        self._graph = graph
        self._entries: dict[int, Port] = {}
        """By pair, the values of the whole graph that arrive, but for constants."""
        self._exits: dict[Port, list[int]] = {}
        """The values that leave, each with its pairs."""

    @property
    def graph(self) -> Graph:
        """The nodes between their PlaceHolders and Ends. It may be edited."""
        return self._graph

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the values that `standalone()` takes."""
        return tuple(map(value_name, self._entries.values()))

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(map(value_name, self._exits))

    def standalone(self) -> Graph:
        """An ordinary graph, with its own constants, inputs and outputs, and without pins."""
        graph = self._assembled().copy()
        placeholders, ends = _by_pair(graph, PLACEHOLDER), _by_pair(graph, END)
        pairs = [pairs[0] for pairs in self._exits.values()]
        if lost := [it for it in pairs if it not in ends or not any(ends[it].inputs)]:
            raise error(ValueError, f"partition {self.rank} has lost the End of pair {lost[0]}")
        graph.outputs = [ends[pair].inputs[0] for pair in pairs]
        graph.targets = dict.fromkeys(it.node for end in ends.values() for it in end.after)
        for end in ends.values():
            graph.remove(end)
        sources = [graph.input(None, it.shape, it.dtype) for it in self._entries.values()]
        replacements = dict(zip(self._entries, sources, strict=True))
        for pair, placeholder in placeholders.items():
            if "value" in placeholder.attributes:
                sources.append(graph.constant(placeholder.attributes["value"]))
                replacements[pair] = sources[-1]
            if pair in replacements:
                name = placeholder.name
                graph.replace(placeholder, replacements[pair])
                replacements[pair].name = name
            else:
                graph.remove(placeholder)
        for source in reversed(sources):
            graph.move_to_front(source)
        for node in graph.nodes(recursive=True):
            if label(node, "engine") is not None:
                del node.attributes["engine"]
        return graph

    def __repr__(self) -> str:
        engine = "data" if self.engine is None else self.engine.name
        return f"<partition {self.rank} ({engine}) with {len(self.nodes)} nodes>"

    def _rewrite(self) -> None:
        engine: Any = self.engine
        if engine is not None and engine.rewrite(self._graph) is not None:
            raise TypeError("rewrite must edit the graph in place, and return None")

    def _assembled(self) -> Graph:
        """The graph, with the subgraphs that their own partitions merge into."""
        if not self.subgraphs:
            return self._graph
        graph = self._graph.copy()
        for inner in self.subgraphs.values():
            if inner._source._store is not self._graph._store:
                raise error(
                    ValueError, f"partition {self.rank} has subgraphs, so cannot be swapped"
                )
            inner._merge_into(graph)
        return graph


def value_name(port: Port) -> str:
    return port.name if port.index else port.node.name


def _by_pair(graph: Graph, op: str) -> dict[int, Node]:
    return {node.attributes[PAIR]: node for node in graph.nodes(op) if PAIR in node.attributes}
