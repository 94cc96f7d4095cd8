"""Replacements as passes propose them. Rust makes those that keep the graph whole."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from anabranch import ops
from anabranch._native import scopes as native
from anabranch.graph import Graph, Node, Port
from anabranch.report import ScopeFusion

OWN_NAME = ""
"""The node of a body that has this name takes the replacement's own."""


class RefusedError(Exception):
    """The message says why, in a clause that calls the replacement "it"."""


class Body(NamedTuple):
    graph: Graph
    inputs: Sequence[Port]
    """What each of its inputs is to read."""
    outputs: Sequence[tuple[Port, int]]
    """Old values, each with the output that stands for it."""


class Proposal(NamedTuple):
    name: str
    nodes: Sequence[Node]
    body: Body | str
    """Or why the pass itself refuses."""


def one_node(op: str, inputs: int, attributes: Mapping[str, Any], outputs: int = 1) -> Graph:
    """The body that is one op. The op's declaration, if it has one, gives it its outputs."""
    graph = Graph()
    node = graph.add(
        op,
        [graph.input() for _ in range(inputs)],
        name=OWN_NAME,
        attributes=attributes,
        outputs=None if (declared := ops.find(op)) else outputs,
    )
    graph.outputs = [node[at] for at in range(declared.outputs if declared else outputs)]
    return graph


def scope_of(node: Node) -> dict[str, str]:
    """The attributes that keep a new node in the scope of an old one whose name it takes."""
    scope = node.attributes.get("scope")
    return {"scope": scope} if isinstance(scope, str) else {}


def apply(graph: Graph, pass_name: str, proposals: Iterable[Proposal]) -> list[ScopeFusion]:
    """Where two clash, the earlier wins."""
    proposals = list(proposals)
    members = [tuple([node.name for node in it.nodes]) for it in proposals]
    fields = [
        (
            name,
            [it._id for it in nodes],
            body.graph._model,
            [(it._id, it.index) for it in body.inputs],
            [((it._id, it.index), index) for it, index in body.outputs],
        )
        for name, nodes, body in proposals
        if isinstance(body, Body)
    ]
    verdicts = iter(native.fuse(graph._model, fields, ops.table()) if fields else ())
    return [
        ScopeFusion(
            pass_name=pass_name,
            name=it.name,
            nodes=nodes,
            refusal=next(verdicts) if isinstance(it.body, Body) else it.body,
        )
        for it, nodes in zip(proposals, members, strict=True)
    ]
