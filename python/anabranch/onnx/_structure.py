"""The structure of a model's messages: their names, their nesting and an order that can run."""

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto

from anabranch.errors import error


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}

    def fresh(self, name: str) -> str:
        fresh = name
        while fresh in self._taken:
            self._taken[name] += 1
            fresh = f"{name}_{self._taken[name]}"
        self._taken[fresh] = 0
        return fresh


def sorted_nodes(given: Sequence[NodeProto]) -> list[NodeProto]:
    """As they stand, but with each node pulled in front of the first that needs it."""
    nodes, makers = list(given), {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise error(ValueError, f"the value '{name}' is made twice", describe(node))
            makers[name] = position
    is_done: dict[int, bool] = {}
    order = []
    for root in range(len(nodes)):
        stack = [] if root in is_done else [(root, _reads(nodes[root]))]
        while stack:
            position, names = stack[-1]
            is_done[position] = False
            pending = (
                it for it in map(makers.get, names) if it is not None and not is_done.get(it)
            )
            if (source := next(pending, None)) is None:
                is_done[stack.pop()[0]] = True
                order.append(nodes[position])
            elif source in is_done:
                raise error(ValueError, "it is part of a cycle", describe(nodes[source]))
            else:
                stack.append((source, _reads(nodes[source])))
    return order


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (it.g for it in node.attribute if it.HasField("g"))


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def describe(node: NodeProto) -> str:
    return f"node '{node.name or next(iter(node.output), node.op_type)}'"


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {it.name for it in (*graph.input, *graph.initializer)}
        own.update(it.values.name for it in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)
        yield from (it.name for it in graph.output if it.name not in own)
