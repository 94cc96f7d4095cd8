"""Structures that are told by their wiring, in either the built-in ops or ONNX's.

Rust finds the nodes, and the numbers that are part of a formula. A pass then checks attributes and
dtypes, and names the composite op that stands for them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anabranch import ops
from anabranch._native.scopes import Wiring
from anabranch.concurrency import cached_property
from anabranch.graph import Graph, Node, Port
from anabranch.scopes._proposals import Body, Proposal, RefusedError, one_node, scope_of

WIDE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


@dataclass(frozen=True, eq=False)
class Term:
    """`rust/core/src/model/scopes/wiring.rs` says what each kind matches."""

    kind: str
    names: Sequence[str] = ()
    inputs: Sequence["Term"] = ()
    number: float | None = None

    def __or__(self, other: "Term") -> "Term":
        return Term("either", inputs=(self, other))

    def __add__(self, other: "Term") -> "Term":
        return Term("commuting", ("add", "onnx::Add"), (self, other))

    def __mul__(self, other: "Term") -> "Term":
        return Term("commuting", ("multiply", "onnx::Mul"), (self, other))

    def __sub__(self, other: "Term") -> "Term":
        return op("subtract onnx::Sub", self, other)

    def __truediv__(self, other: "Term") -> "Term":
        return op("divide onnx::Div", self, other)

    def __matmul__(self, other: "Term") -> "Term":
        return op("matmul onnx::MatMul", self, other)

    def __pow__(self, exponent: float) -> "Term":
        return op("power onnx::Pow", self, number(exponent))

    def named(self, name: str) -> "Term":
        return Term("named", (name,), (self,))


def op(names: str, *inputs: Term, is_open: bool = False) -> Term:
    """An open one may have further inputs."""
    return Term("open" if is_open else "op", names.split(), inputs)


def operand(name: str) -> Term:
    return Term("any").named(name)


def number(value: float | None = None) -> Term:
    return Term("number", number=value)


def over(numerator: Term, denominator: Term) -> Term:
    inverse = op("reciprocal onnx::Reciprocal", denominator) | number(1) / denominator
    return numerator / denominator | numerator * inverse


class Found(dict[str, Port]):
    """The values that the named terms stand for."""

    def __init__(self, nodes: Sequence[Node], values: Iterable[tuple[str, Port]]) -> None:
        super().__init__(values)
        self.nodes = nodes
        """From the one that yields the result."""
        self.rank: int | None = None
        """The declared rank of the value that is reduced, if the match relies on it."""

    def number(self, name: str) -> float:
        value: Any = self[name].node.value
        if value.dtype.kind == "c":
            raise RefusedError(f"its constant '{self[name].node.name}' is complex")
        return float(value.reshape(()))

    def present(self, **steps: str) -> tuple[list[str], list[Port]]:
        """Of these names and their steps, the steps and the values of those that were matched."""
        names = [it for it in steps if it in self]
        return [steps[it] for it in names], [self[it] for it in names]

    def assumptions(self, inputs: Sequence[Port]) -> dict[str, int]:
        """The attributes by which the composite tests the ranks that the match has relied on."""
        sources = (it for node in self.nodes for it in node.inputs if it and it not in inputs)
        numbers: list[Any] = [it.node.value for it in sources if it.node.op == "Const"]
        least = max((it.ndim for it in numbers if it.dtype.kind == "f"), default=0)
        ranks = {"rank": self.rank, "least_rank": least or None}
        return {name: it for name, it in ranks.items() if it is not None}

    def require_dtype(
        self, ports: Iterable[Port], allowed: Sequence[np.dtype[Any]] = WIDE_FLOATS
    ) -> None:
        """Otherwise the nodes promote or round on the way, as the composite would not."""
        dtypes = [it.dtype for it in (*ports, self.nodes[0])]
        if any(it is None for it in dtypes):
            raise RefusedError("the dtypes of its values are not known")
        if len(set(dtypes)) > 1 or dtypes[0] not in allowed:
            names = " and ".join(sorted({*map(str, dtypes)}))
            raise RefusedError(f"it computes in {names}")


class Composite(NamedTuple):
    op: str
    inputs: Sequence[Port]
    attributes: Mapping[str, Any]
    namesake: Node | None = None
    """The node whose name and scope it takes. By default, the one that yields the result."""


@dataclass(frozen=True)
class WiredPass:
    structure: Term
    composite: Callable[[Found], Composite]
    reports_refusals: bool = True

    @cached_property
    def _wiring(self) -> Wiring:
        places: dict[Term, int] = {}
        fields: list[Any] = []

        def place(term: Term) -> int:
            if term not in places:
                fields.append((term.kind, term.names, [*map(place, term.inputs)], term.number))
                places[term] = len(fields) - 1
            return places[term]

        place(self.structure)
        return Wiring(fields)

    def __call__(self, graph: Graph) -> list[Proposal]:
        """A match comes before the smaller ones inside it, which get their turn if it fails."""
        store, proposals = graph._store, dict[int, Proposal]()
        taken, refused = set[int](), dict[int, int]()
        for ids, values, is_closed in self._wiring.find(graph._model, graph._id, ops.table()):
            if ids[0] in taken or not (is_closed or self.reports_refusals):
                continue
            found = Found(store.nodes(ids), ((name, store.port(it)) for name, it in values))
            proposal = self._proposal(found)
            proposals.pop(refused.get(ids[0], -1), None)
            if is_closed and isinstance(proposal.body, Body):
                taken.update(ids)
            elif self.reports_refusals:
                refused.update(dict.fromkeys(ids, ids[0]))
            else:
                continue
            proposals[ids[0]] = proposal
        return [*reversed(proposals.values())]

    def _proposal(self, found: Found) -> Proposal:
        root, nodes = found.nodes[0], found.nodes[::-1]
        try:
            name, inputs, attributes, namesake = self.composite(found)
        except RefusedError as reason:
            return Proposal(root.name, nodes, str(reason))
        namesake = namesake or root
        attributes = {**attributes, **scope_of(namesake), **found.assumptions(inputs)}
        graph = one_node(name, len(inputs), attributes)
        return Proposal(namesake.name, nodes, Body(graph, inputs, [(root, 0)]))
