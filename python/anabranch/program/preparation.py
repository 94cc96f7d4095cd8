"""Takes a graph as it was written to the one that is planned."""

from collections.abc import Iterable
from typing import NamedTuple

from anabranch import _native
from anabranch._native.limits import MOST_COMPILED_NODES
from anabranch.errors import error
from anabranch.graph import Graph
from anabranch.partition import Engine
from anabranch.partition.offers import is_undeclared
from anabranch.program.delegation import Delegation, delegate
from anabranch.program.operators import LoadOperators
from anabranch.program.steps import needed_nodes, target_effects
from anabranch.scopes._passes import Selection

_BYTES_PER_NODE = 2048


class Prepared(NamedTuple):
    portable: Graph
    """What files and pickles hold. It has the folded weights, so the old ones can be freed."""
    delegation: Delegation
    definition: Graph | None
    """What `check=True` runs node by node."""


def prepare(
    model: Graph,
    passes: Selection,
    engines: Iterable[Engine | str] | None,
    operators: LoadOperators,
    check: bool,
) -> Prepared:
    count = _native.model.total_node_count(model._model, model._id)
    if count > MOST_COMPILED_NODES:
        most = f"at most {MOST_COMPILED_NODES:,} nodes"
        raise error(ValueError, f"a program may have {most}, not {count:,}")
    _native.require_room(count * _BYTES_PER_NODE, "compile this graph")
    portable = passes.rewritten(model)
    if portable is not model:
        _keep_interface(model, portable)
    delegation = delegate(_runnable(portable), engines, operators)
    definition = None
    if check:
        # The earliest form that can run, so that the passes and the engines are checked too.
        forms = map(_runnable, (model, portable))
        definition = next(filter(_is_defined, forms), None) or delegation.graph.copy()
    passes.make_composites(delegation.graph)
    delegation.summary.scope_fusions = passes.fusions
    return Prepared(model.copy() if portable is model else portable, delegation, definition)


def output_names(graph: Graph) -> list[str]:
    """For an ONNX model its own, and otherwise those of the nodes."""
    given = graph.attributes.get("output_names")
    if isinstance(given, tuple) and len(given) == len(graph.outputs):
        return [*map(str, given)]
    ports = (it for it in graph.outputs if it is not None)
    return [it.node.name + f":{it.index}" * (it.index > 0) for it in ports]


def _runnable(model: Graph) -> Graph:
    graph = model.raised()
    graph.verify()
    target_effects(graph)
    return graph


def _is_defined(graph: Graph) -> bool:
    return not any(is_undeclared(node.op) for node in needed_nodes(graph))


def _keep_interface(model: Graph, rewritten: Graph) -> None:
    """A program takes the same feeds and names its outputs alike, whichever passes have run."""

    def fed(graph: Graph) -> set[str]:
        needed = needed_nodes(runnable := _runnable(graph))
        return {it.name for it in runnable.inputs if it in needed}

    dropped = fed(model) - fed(rewritten)
    rewritten.targets = (*rewritten.targets, *(it for it in rewritten.inputs if it.name in dropped))
    if (names := output_names(model)) != output_names(rewritten):
        rewritten.attributes["output_names"] = names
