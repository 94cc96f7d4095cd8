"""Hands parts of a graph to other engines, and puts one node in the place of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anabranch import ops
from anabranch._native.model import holds
from anabranch.graph import Graph, Node, Port
from anabranch.ops.engines import REGISTERED
from anabranch.partition import Engine, Partition, Partitioning
from anabranch.partition.engine import HOST, REFERENCE, BuiltIn, blamed_on
from anabranch.partition.offers import Market, is_undeclared, label
from anabranch.partition.partitioning import location, partition_among
from anabranch.partition.parts import END, PAIR, PLACEHOLDER
from anabranch.program.evaluation import Evaluation
from anabranch.program.foreign import OP, Foreign, Write
from anabranch.program.operators import LoadOperators
from anabranch.program.steps import needed_nodes, snapshot
from anabranch.report import Boundary, Fallback, Report, ScopeFusion


@dataclass
class Summary:
    """What the report tells of the graph before it is planned."""

    partitions: int = 0
    boundaries: list[Boundary] = field(default_factory=list)
    broken_groups: dict[str, str] = field(default_factory=dict)
    pinned: list[Fallback] = field(default_factory=list)
    scope_fusions: list[ScopeFusion] = field(default_factory=list)

    def amend(self, report: Report) -> Report:
        """To the plan, a partition is a call like any fallback, and adjacent calls are one run."""
        return replace(
            report,
            partitions=self.partitions or report.partitions,
            fallbacks=[*(it for it in report.fallbacks if it.op != OP), *self.pinned],
            boundaries=[*self.boundaries, *report.boundaries],
            broken_groups=dict(self.broken_groups),
            scope_fusions=list(self.scope_fusions),
        )


@dataclass
class Delegation:
    graph: Graph
    """What is left for the plan."""
    foreign: list[Foreign] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)


def delegate(
    graph: Graph, engines: Iterable[Engine | str] | None, operators: LoadOperators
) -> Delegation:
    """The graph is verified, and may lose the nodes that need not run."""
    if engines is None and not any(map(_may_be_foreign, graph.nodes(recursive=True))):
        return Delegation(graph)
    market = Market(engines, lenient=True)
    graph.sort()
    needed = needed_nodes(graph)
    for node in reversed(graph.nodes(recursive=True)):
        # Constants go with their last user, and an input may stay unused.
        if node not in needed and holds(graph._model, node._id) and node.op != "Data":
            node.graph.remove(node)
    whole = partition_among(graph, market, market.offers(graph))
    result = Delegation(graph)
    summary = result.summary
    for path, partitioning in whole._walk():
        crossings = (it for it in partitioning.boundaries if it.producer)
        summary.boundaries += (replace(it, value=path + it.value) for it in crossings)
        summary.broken_groups |= {path + it: why for it, why in partitioning.broken_groups.items()}
        _Collapser(partitioning, path, operators, result).collapse()
    if result.foreign:
        result.graph = whole.merge()
        summary.partitions = sum(len(it.partitions) - 1 for _, it in whole._walk())
    return result


def _may_be_foreign(node: Node) -> bool:
    return label(node, "engine") is not None or (bool(REGISTERED) and is_undeclared(node.op))


class _Collapser:
    def __init__(
        self, partitioning: Partitioning, path: str, operators: LoadOperators, result: Delegation
    ) -> None:
        self._partitioning, self._path, self._result = partitioning, path, result
        self._operators = operators
        self._retained: dict[int, int] = {}
        """For each pair that stays on its device, the producer's output."""

    def collapse(self) -> None:
        for partition in self._partitioning.partitions:
            if partition.engine is not None and self._is_opaque(partition):
                foreign = self._compile(partition, partition.engine)
                self._result.foreign.append(foreign)

    def _is_opaque(self, partition: Partition) -> bool:
        """The plan itself takes ops without a kernel to the reference engine, but no others."""
        if partition.engine is not REFERENCE:
            return not isinstance(partition.engine, BuiltIn)
        nodes = [partition.graph[name] for name in partition.nodes]
        reasons = [_why_reference(node) for node in nodes]
        if set(reasons) == {_NO_KERNEL}:
            return False
        for node, reason in zip(nodes, reasons, strict=True):
            place = f"node '{self._path}{node.name}'"
            self._result.summary.pinned.append(Fallback(op=node.op, reason=reason, location=place))
        return True

    def _compile(self, partition: Partition, engine: Engine) -> Foreign:
        place = location(self._path, partition)
        original, boundary = partition.standalone(), partition.graph.copy()
        with blamed_on(place):
            partition._rewrite()
            graph = partition.standalone()
            is_ours = engine is REFERENCE
            function = _reference(graph, self._operators) if is_ours else engine.compile(graph)
            if not callable(function):
                raise TypeError(f"compile must return a function, not {type(function).__name__}")
        exported, retained = [], []
        for output, pairs in enumerate(partition._exits.values()):
            staying = [pair for pair in pairs if self._stays_on(engine.device, pair)]
            self._retained |= dict.fromkeys(staying, output)
            retained += [output] * bool(staying)
            exported += [output] * (len(staying) < len(pairs))
        entries = enumerate(partition._entries)
        foreign = Foreign(
            engine,
            place,
            function,
            original,
            ops.table(),
            partition.outputs,
            {at: self._retained[pair] for at, pair in entries if pair in self._retained},
            _writes(original),
            exported,
            retained,
        )
        partition.graph.swap(self._one_node(partition, boundary, foreign))
        return foreign

    def _stays_on(self, device: str, pair: int) -> bool:
        consumer = self._partitioning._pairs[pair].consumer
        engine = None if consumer is None else self._partitioning.partitions[consumer].engine
        return device != HOST and engine is not None and engine.device == device

    def _one_node(self, partition: Partition, old: Graph, foreign: Foreign) -> Graph:
        """The same PlaceHolders and Ends as `old` has, around a call of `foreign`."""
        graph = Graph()
        arriving = {
            pair: graph.add(PLACEHOLDER, attributes={PAIR: pair})
            for pair in (node.attributes[PAIR] for node in old.nodes(PLACEHOLDER))
        }
        inputs = [arriving.pop(pair) for pair in partition._entries]
        attributes = {"number": len(self._result.foreign)}
        count = len(foreign.exported)
        call = graph.add(
            OP, inputs, attributes=attributes, after=arriving.values(), outputs=count + 1
        )
        exits = list(partition._exits.items())
        leaving = {pair: call[count] for _, pairs in exits for pair in pairs}
        for index, (value, pairs) in enumerate(exits[output] for output in foreign.exported):
            call[index].declare(shape=value.shape, dtype=value.dtype)
            leaving |= {pair: call[index] for pair in pairs if pair not in self._retained}
        for pair in (node.attributes[PAIR] for node in old.nodes(END)):
            reads = [leaving[pair]] if pair in leaving else []
            graph.add(END, reads, attributes={PAIR: pair}, after=[] if reads else [call])
        return graph


_NO_KERNEL = "it has no kernel"


def _why_reference(node: Node) -> str:
    op = ops.find(node.op)
    if op is not None and "cpu" not in op.kernels:
        return _NO_KERNEL
    return (
        "it is pinned to the reference engine" if label(node, "engine") else "it was placed there"
    )


def _reference(graph: Graph, operators: LoadOperators) -> Callable[..., Sequence[Any]]:
    steps = snapshot(graph, operators)
    needed = [it.is_needed for it in steps.inputs]

    def run(*arrays: Any) -> list[Any]:
        feeds = [array for array, is_needed in zip(arrays, needed, strict=True) if is_needed]
        return Evaluation(steps, feeds, ()).run(None)

    return run


def _writes(graph: Graph) -> dict[int, Write]:
    """The inputs that ops change in place. A branch's inputs are other names for its operands."""
    positions: dict[Port | None, int] = {node: at for at, node in enumerate(graph.inputs)}
    writes = {}
    for node in graph.nodes(recursive=True):
        if node.op == "If":
            for branch in node.subgraphs.values():
                names = zip(branch.inputs, node.inputs[1:], strict=False)
                positions |= {
                    inner: positions[outer] for inner, outer in names if outer in positions
                }
        for position in op.writes if (op := ops.find(node.op)) else ():
            write = Write(node.op, node.name, position)
            if node.inputs[position] not in positions:
                raise write.refusal()
            writes[positions[node.inputs[position]]] = write
    return writes
