"""The nodes of a graph that have to run, as plain data that no later edit can reach."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anabranch import devices, ops
from anabranch._native.ops import OpTable
from anabranch.errors import error
from anabranch.graph import Graph, Node, Port
from anabranch.graph.node import Dimension
from anabranch.ops.declaration import Array
from anabranch.ops.registry import STRUCTURAL, is_standard
from anabranch.ops.user import RegisteredOp, registered
from anabranch.partition.offers import unplaceable
from anabranch.program.composites import COMPOSITES, composite
from anabranch.program.constants import densely, folded
from anabranch.program.foreign import OP, Foreign, Write
from anabranch.program.operators import LoadOperators, Operator

Slot = int
"""Numbers a value. Subgraphs share the numbering, so a capture needs nothing more."""
OMITTED: Slot = -1
"""Holds None, for an optional input."""
DEFAULT = "default"
"""The attribute of an input that has the value for runs that do not feed it."""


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
    meaning: (
        "ops.Declaration | RegisteredOp | Foreign | Operator | Mapping[str, Block] | list[Type]"
    )
    """An op, a partition, the subgraphs by role, or an undeclared op's results."""
    attributes: Mapping[str, Any]
    writes: bool
    """Whether it, or a step inside it, changes a variable or a feed."""
    stream: str | None
    scope: str = ""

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
    convert: Callable[[Any], Any] | None = None
    """Checks the feed of an input that is not a numeric array, and returns its value.
    As a string it is the type."""


@dataclass
class Snapshot:
    name: str
    table: OpTable
    """The declarations as they were, for the rules of the built-in ops."""
    inputs: list[Input]
    block: Block
    """Its inputs are those that are needed."""
    variables: dict[Slot, Array] = field(default_factory=dict)
    constants: dict[Slot, Any] = field(default_factory=lambda: {OMITTED: None})
    dense: dict[int, Array] = field(default_factory=dict)
    """By the id of a constant that is not in C order, the array that all plans hold for it."""
    names: list[str] = field(default_factory=list)
    """By slot."""
    shape_like: set[Slot] = field(default_factory=set)
    """Values that pass between stages, and were found to depend on shapes alone."""
    undeclared: list[Step] = field(default_factory=list)
    size: int = 0

    @property
    def needed_inputs(self) -> list[Input]:
        return [it for it in self.inputs if it.is_needed]


def snapshot(
    graph: Graph,
    operators: LoadOperators,
    foreign: Sequence[Foreign] = (),
    fed: Collection[str] = (),
) -> Snapshot:
    """The graph must be verified. `foreign` has the partitions that its nodes call.

    An input that has a default is a constant, unless `fed` names it.
    """
    needed = needed_nodes(graph)
    result = Snapshot(graph.name, ops.table(), [], Block((), (), (), False), size=len(needed))
    reader, slots = _Reader(result, needed, operators, foreign), list[Slot]()
    for node in graph.inputs:
        is_needed, attributes = node in needed, node.attributes
        if is_needed and DEFAULT in attributes and node.name not in fed:
            is_needed, result.constants[reader.number([node])[0]] = False, attributes[DEFAULT]
        slots += reader.number([node] * is_needed)
        convert = operators().feed_converter(node) if "onnx_type" in attributes else None
        result.inputs.append(Input(node.name, Type(node.shape, node.dtype), is_needed, convert))
    reader.mutable.update(slots)
    result.block = reader.block(graph, tuple(slots))
    if not reader.can_be_planned:
        raise unknown_ops(result.undeclared)
    result.constants = {slot: it for slot, it in result.constants.items() if slot in reader.used}
    arrays = (it for it in result.constants.values() if it is not None)
    result.dense = {id(it): densely(it) for it in arrays if not it.flags.c_contiguous}
    return result


def reads(step: Step) -> Iterator[Slot]:
    """Its inputs, and what its subgraphs capture."""
    yield from step.inputs
    meaning = step.meaning
    blocks = meaning.values() if isinstance(meaning, Mapping) else getattr(meaning, "blocks", ())
    for block in blocks:
        own = {*block.inputs, *(slot for inner in block.steps for slot in inner.outputs)}
        yield from (slot for inner in block.steps for slot in reads(inner) if slot not in own)
        yield from (slot for slot in block.outputs if slot not in own)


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
    def __init__(
        self,
        result: Snapshot,
        needed: set[Node],
        operators: LoadOperators,
        foreign: Sequence[Foreign],
    ) -> None:
        self._result, self._needed, self._foreign = result, needed, foreign
        self._operators = operators
        self.can_be_planned = True
        self._slots: dict[Port | None, Slot] = {None: OMITTED}
        self.used: set[Slot] = set()
        self.mutable: set[Slot] = set()

    def number(self, ports: Iterable[Port]) -> tuple[Slot, ...]:
        names = self._result.names
        first = len(names)
        for port in ports:
            self._slots[port] = len(names)
            names.append(port.name if port.index else port.node.name)
        return tuple(range(first, len(names)))

    def _read(self, ports: Iterable[Port | None]) -> tuple[Slot, ...]:
        return tuple([self._slots[port] for port in ports])

    def block(self, graph: Graph, inputs: tuple[Slot, ...]) -> Block:
        steps = []
        for node in graph.sorted():
            if node not in self._needed or (op := node.op) in ("Data", "NoOp"):
                continue
            if op == "Variable":
                (slot,) = self.number([node])
                state: Any = node.value
                self._result.variables[slot] = (
                    state if devices.is_cupy(state) else np.asarray(state)
                )
                self.mutable.add(slot)
            elif op == "Const":
                self._result.constants[self.number([node])[0]] = node.value
            elif not self._folds(step := self._step(node, op)):
                steps.append(step)
                self.used.update(step.inputs)
        self.used.update(outputs := self._read(graph.outputs))
        return Block(inputs, tuple(steps), outputs, any(step.writes for step in steps))

    def _folds(self, step: Step) -> bool:
        constants = self._result.constants
        if not isinstance(step.meaning, Operator):
            return False
        if (results := folded(step.meaning, step.inputs, constants)) is not None:
            constants.update(zip(step.outputs, results, strict=True))
        return results is not None

    def _step(self, node: Node, op: str) -> Step:
        inputs, given = self._read(node.inputs), dict(node.attributes)
        ports = node.outputs
        types = tuple([Type(port.shape, port.dtype) for port in ports])
        meaning: Any
        attributes, writes = {}, False
        if op == "Dead":
            meaning = {}
        elif op in ("If", "While"):
            meaning = {role: self._subgraph(it, op, inputs) for role, it in node.subgraphs.items()}
            attributes, writes = given, any(block.writes for block in meaning.values())
            if op == "If" and type(given.get("group", 0)) is not int:
                raise error(TypeError, "its group must be an integer", f"node '{node.name}'")
        elif op == OP and self._foreign:
            meaning = self._foreign[given["number"]]
            writes = self._check_writes(inputs, meaning.writes)
        elif op in COMPOSITES:
            meaning = composite(op, given, self._operator)
        elif is_standard(op) and not ops.find(op) and (meaning := self._operator(node, given)):
            writes = any(block.writes for block in meaning.blocks)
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
        scope = given.get("scope")
        scope = scope if isinstance(scope, str) else node.name.rpartition("/")[0].strip("/")
        step = Step(
            op,
            node.name,
            inputs,
            self.number(ports),
            types,
            meaning,
            attributes,
            writes,
            stream,
            scope,
        )
        if isinstance(meaning, list):
            self._result.undeclared.append(step)
        return step

    def _operator(self, node: Node, attributes: Mapping[str, Any]) -> Operator | None:
        graphs = node.subgraphs.items()
        blocks = {role: self.block(it, self.number(it.inputs)) for role, it in graphs}
        return self._operators().operator(node, attributes, blocks)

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
    if is_standard(op):
        return f"the op '{op}' is unknown: ONNX has none of that name in this opset"
    if op.startswith("mpi.") and not ops.find("mpi.all_reduce"):
        return f"the op '{op}' is unknown until anabranch.mpi is imported"
    close = difflib.get_close_matches(op.lower(), ops.names(), 1)
    advice = f"did you mean '{close[0]}'?" if close else "declare it with register_op"
    return f"the op '{op}' is unknown: {advice}"
