"""Turns partitions into submodules, and calls them in an order that keeps every effect."""

import copy
import heapq
import operator
from collections.abc import Iterable, Sequence
from itertools import count, pairwise

import numpy as np
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.utils import lift_subgraph_as_module

from anabranch._native import contraction
from anabranch.errors import error
from anabranch.torch._dependencies import Dependencies, as_edges


def schedule(
    module: GraphModule, partitions: Sequence[Iterable[Node]]
) -> list[tuple[int | None, list[Node]]]:
    """The steps in run order: a piece of a partition with its position, or one node with None.

    A partition is a single piece unless that would close a cycle.
    """
    graph = Dependencies(module)
    owners: dict[int, int] = {}
    pairs: list[tuple[int, int]] = []
    for position, partition in enumerate(partitions):
        members = sorted(_number(graph, node) for node in partition)
        for member in members:
            if owners.setdefault(member, position) != position:
                raise error(ValueError, f"node '{graph.nodes[member]}' is in two partitions")
        pairs += pairwise(members)
    names = contraction.contract(len(graph.nodes), graph.edges, as_edges(pairs))
    # A step is named by its last node, and of those that are ready the lowest runs first.
    last = np.zeros_like(names)
    np.maximum.at(last, names, np.arange(len(names)))
    steps: dict[int, list[Node]] = {}
    for node, step in zip(graph.nodes, last[names].tolist(), strict=True):
        steps.setdefault(step, []).append(node)
    waits = dict.fromkeys(steps, 0)
    successors: dict[int, list[int]] = {}
    edges = last[names][graph.edges]
    for earlier, later in edges[edges[:, 0] != edges[:, 1]].tolist():
        successors.setdefault(earlier, []).append(later)
        waits[later] += 1
    ready, order = sorted(step for step, left in waits.items() if not left), []
    while ready:
        step = heapq.heappop(ready)
        order.append((owners.get(step), steps[step]))
        for later in successors.get(step, ()):
            waits[later] -= 1
            if not waits[later]:
                heapq.heappush(ready, later)
    return order


def _number(graph: Dependencies, node: Node) -> int:
    if node not in graph.numbers:
        raise error(ValueError, f"node '{node}' is not in the module's graph")
    if node.op in ("placeholder", "output"):
        raise error(ValueError, f"the {node.op} '{node}' cannot be in a partition")
    return graph.numbers[node]


def fuse(module: GraphModule, partitions: Sequence[Iterable[Node]], prefix: str) -> GraphModule:
    graph = Graph()
    graph._codegen = module.graph._codegen
    copies: dict[Node, Node] = {}
    bodies: dict[str, GraphModule] = {}
    spare_numbers = count(len(partitions))
    for position, nodes in schedule(module, partitions):
        if position is None:
            copies[nodes[0]] = graph.node_copy(nodes[0], copies.__getitem__)
            continue
        name = f"{prefix}{position}"
        while name in bodies or hasattr(module, name):
            name = f"{prefix}{next(spare_numbers)}"
        body, inputs, outputs = _extract(nodes)
        bodies[name] = lift_subgraph_as_module(module, body, class_name=name)[0]
        call = graph.call_module(name, tuple(copies[it] for it in inputs))
        for at, output in enumerate(outputs):
            is_whole = len(outputs) == 1
            copies[output] = call if is_whole else graph.call_function(operator.getitem, (call, at))
            copies[output].meta.update(output.meta)
        if len(outputs) > 1:
            call.meta["val"] = tuple(it.meta.get("val") for it in outputs)
    module.graph = graph
    # Only now, since setting a graph generates the code of all submodules again.
    for name, body in bodies.items():
        module.add_submodule(name, body)
    return module


def _extract(nodes: Sequence[Node]) -> tuple[Graph, list[Node], list[Node]]:
    """A graph of these nodes, what it takes from the others, and what they take from it."""
    graph, members = Graph(), set(nodes)
    copies: dict[Node, Node] = {}
    inputs = []

    def operand(node: Node) -> Node:
        if node not in copies:
            inputs.append(node)
            copies[node] = graph.placeholder(node.name, type_expr=node.type)
            copies[node].meta = copy.copy(node.meta)
        return copies[node]

    for node in nodes:
        copies[node] = graph.node_copy(node, operand)
    outputs = [node for node in nodes if not members.issuperset(node.users)]
    results = tuple(copies[it] for it in outputs)
    graph.output(results[0] if len(results) == 1 else results)
    return graph, inputs, outputs
