"""The nodes of a graph that have to run, as plain data that no later edit can reach."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anabranch import ops
from anabranch._native.ops import OpTable
from anabranch.errors import error
from anabranch.graph import Graph, Node, Port
from anabranch.graph.node import Dimension
from anabranch.ops.declaration import Array
from anabranch.ops.registry import STRUCTURAL
from anabranch.ops.user import RegisteredOp, registered
from anabranch.partition.offers import unplaceable
from anabranch.program.foreign import OP, Foreign, Write

Slot = int
"""Numbers a value. Subgraphs share the numbering, so a capture needs nothing more."""


class Type(NamedTuple):
    shape: tuple[Dimension, ...] | None
    dtype: np.dtype[Any] | None


@dataclass(frozen=True, slots=True)
class Step:
    op: str
    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    types: tuple[Type, ...]
    """Those that the graph gives its outputs."""
    meaning: "ops.Declaration | RegisteredOp | Foreign | Array | Mapping[str, Block] | list[Type]"
    """An op, a partition, a constant, the subgraphs by role, or an undeclared op's results."""
    attributes: Mapping[str, Any]
    writes: bool
    """Whether it, or a step inside it, changes a variable or a feed."""
    stream: str | None

    @property
    def location(self) -> str:
        return f"node '{self.name}'"


@dataclass(frozen=True)
class Block:
    inputs: tuple[Slot, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    writes: bool


class Input(NamedTuple):
    name: str
    type: Type
    is_needed: bool


@dataclass
class Snapshot:
    name: str
    table: OpTable
    """The declarations as they were, for the rules of the built-in ops."""
    inputs: list[Input]
    block: Block = field(init=False)
    """Its inputs are those that are needed."""
    variables: dict[Slot, Array] = field(default_factory=dict)
    undeclared: list[Step] = field(default_factory=list)
    size: int = 0


def snapshot(graph: Graph, foreign: Sequence[Foreign] = ()) -> Snapshot:
    """The graph must be verified. `foreign` has the partitions that its nodes call."""
    needed = needed_nodes(graph)
    inputs = [Input(it.name, Type(it.shape, it.dtype), it in needed) for it in graph.inputs]
    result = Snapshot(graph.name, ops.table(), inputs, size=len(needed))
    reader = _Reader(result, needed, foreign)
    feeds = [node for node in graph.inputs if node in needed]
    slots = reader.number(feeds)
    reader.mutable.update(slots)
    result.block = reader.block(graph, slots)
    if not reader.can_be_planned:
        raise unknown_ops(result.undeclared)
    return result


def target_effects(graph: Graph) -> bool:
    """Make targets of the nodes that `prune` keeps for their effects. True if it has targets."""

    def has_effects(node: Node) -> bool:
        inside = [target_effects(it) for it in node.subgraphs.values()]
        op = ops.find(node.op)
        return any(inside) or (op is not None and (bool(op.writes) or not op.pure))

    graph.targets = targets = (*graph.targets, *filter(has_effects, graph))
    return bool(targets)


def needed_nodes(graph: Graph) -> set[Node]:
    def roots(graph: Graph) -> Iterable[Port | None]:
        return *graph.outputs, *graph.targets

    needed: set[Node] = set()
    pending = list(roots(graph))
    while pending:
        if (port := pending.pop()) is not None and (node := port.node) not in needed:
            needed.add(node)
            pending += *node.inputs, *node.after
            pending += (it for inner in node.subgraphs.values() for it in roots(inner))
    return needed


class _Reader:
    def __init__(self, result: Snapshot, needed: set[Node], foreign: Sequence[Foreign]) -> None:
        self._result, self._needed, self._foreign = result, needed, foreign
        self.can_be_planned = True
        self._slots: dict[Port | None, Slot] = {}
        self.mutable: set[Slot] = set()

    def number(self, ports: Iterable[Port]) -> tuple[Slot, ...]:
        return tuple([self._slots.setdefault(port, len(self._slots)) for port in ports])

    def _read(self, ports: Iterable[Port | None]) -> tuple[Slot, ...]:
        return tuple([self._slots[port] for port in ports if port is not None])

    def block(self, graph: Graph, inputs: tuple[Slot, ...]) -> Block:
        steps = []
        for node in graph.sorted():
            if node not in self._needed or (op := node.op) in ("Data", "NoOp"):
                continue
            if op == "Variable":
                (slot,) = self.number([node])
                self._result.variables[slot] = np.asarray(node.value)
                self.mutable.add(slot)
            else:
                steps.append(self._step(node, op))
        writes = any(step.writes for step in steps)
        return Block(inputs, tuple(steps), self._read(graph.outputs), writes)

    def _step(self, node: Node, op: str) -> Step:
        inputs, given = self._read(node.inputs), dict(node.attributes)
        ports = node.outputs
        types = tuple([Type(port.shape, port.dtype) for port in ports])
        meaning: Any
        attributes, writes = {}, False
        if op in ("Const", "Dead"):
            meaning = given["value"] if op == "Const" else {}
        elif op in ("If", "While"):
            meaning = {role: self._subgraph(it, op, inputs) for role, it in node.subgraphs.items()}
            attributes, writes = given, any(block.writes for block in meaning.values())
            if op == "If" and type(given.get("group", 0)) is not int:
                raise error(TypeError, "its group must be an integer", f"node '{node.name}'")
        elif op == OP and self._foreign:
            meaning = self._foreign[given["number"]]
            writes = self._check_writes(inputs, meaning.writes)
        elif (declaration := ops.find(op)) is None:
            meaning = list(types)
            self.can_be_planned &= op not in STRUCTURAL and all(map(is_complete, meaning))
        else:
            meaning = registered(op) or declaration
            attributes = {it: given[it] for it in given if declaration.takes(it)}
            written = {at: Write(op, node.name, at) for at in declaration.writes}
            writes = self._check_writes(inputs, written)
        label = given.get("stream")
        stream = label if isinstance(label, str) else None
        step = Step(
            op, node.name, inputs, self.number(ports), types, meaning, attributes, writes, stream
        )
        if isinstance(meaning, list):
            self._result.undeclared.append(step)
        return step

    def _check_writes(self, inputs: tuple[Slot, ...], writes: Mapping[int, Write]) -> bool:
        """Returns whether there are any."""
        for position, write in writes.items():
            if inputs[position] not in self.mutable:
                raise write.refusal()
        return bool(writes)

    def _subgraph(self, graph: Graph, op: str, operands: tuple[Slot, ...]) -> Block:
        if op == "While":
            return self.block(graph, self.number(graph.inputs))
        # A branch's inputs are other names for the operands, so it can be handed a variable.
        self._slots.update(zip(graph.inputs, operands[1:], strict=False))
        return self.block(graph, ())


def is_complete(declared: Type) -> bool:
    return declared.dtype is not None and declared.shape is not None and None not in declared.shape


def unknown_ops(steps: Sequence[Step]) -> Exception:
    """One error for all the steps that no engine runs."""
    causes = {op: _why_unknown(op) for op in dict.fromkeys(step.op for step in steps)}
    return unplaceable({step.name: causes[step.op] for step in steps})


def _why_unknown(op: str) -> str:
    if op in STRUCTURAL:
        return f"no engine runs {op} nodes"
    close = difflib.get_close_matches(op.lower(), ops.names(), 1)
    advice = f"did you mean '{close[0]}'?" if close else "declare it with register_op"
    return f"the op '{op}' is unknown: {advice}"
