"""Asks every engine once about every node of a graph and its subgraphs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from anabranch import ops
from anabranch._native import model as native
from anabranch.errors import error
from anabranch.graph import Graph, Node
from anabranch.ops.engines import REGISTERED
from anabranch.ops.registry import STRUCTURAL, is_standard
from anabranch.partition.engine import BUILT_IN, CPU, Engine, blame, is_cost, resolve

SOURCES = ("Data", "Const", "Variable")
NODES_NAMED = 1000
"""By the error for nodes that no engine takes. Its `.nodes` has them all."""

# Why an engine does not get a node, as templates.
UNSUPPORTED = "{engine} does not support {node}"
NOT_ASKED = "{engine} was not asked for {node}"
PINNED = "{node} is pinned to {pin}"
INSIDE = "{engine} cannot take all that is inside {node}"


@dataclass(slots=True)
class Offer:
    terms: list[float | str]
    """For each engine its cost, or why it does not get the node."""
    pin: str | None = None
    stream: str | None = None
    group: str | None = None
    subgraphs: dict[str, dict[str, "Offer"]] = field(default_factory=dict)


def label(node: Node, key: str) -> str | None:
    """An attribute that is meant for the partitioner, unless the op has one of that name."""
    (value,) = native.attribute(node._store.model, node._id, key) or (None,)
    if value is None or key == "stream":
        return value if isinstance(value, str) else None
    if (op := ops.find(node.op)) is not None and (key in op.defaults or key in op.required):
        return None
    if not isinstance(value, str):
        raise error(TypeError, f"the attribute '{key}' must be a string", f"node '{node.name}'")
    return value


def is_undeclared(op: str) -> bool:
    return ops.find(op) is None and op not in STRUCTURAL and not is_standard(op)


class Market:
    """The engines in order of preference. Those after `asked` are only registered."""

    def __init__(self, engines: Iterable[Engine | str] | None, *, lenient: bool = False) -> None:
        """If `lenient`, the cpu engine is left with the undeclared ops that nobody takes."""
        self.engines = resolve(() if engines is None else engines)
        self.asked, self._is_open, self._is_lenient = len(self.engines), engines is None, lenient
        names = {engine.name for engine in self.engines}
        self.engines += (it for name, it in sorted(REGISTERED.items()) if name not in names)
        self.host = self.engines.index(CPU)

    def offers(self, graph: Graph) -> dict[str, Offer]:
        """By the nodes' names. All the nodes that no engine takes are named in one error."""
        offers = self._graph(graph)
        if refused := self._refused(graph, offers, ""):
            raise unplaceable(refused)
        return offers

    def explain(self, node: Node, offer: Offer, engine: int) -> str | None:
        if isinstance(term := offer.terms[engine], str):
            name, described = self.engines[engine].name, f"'{node.name}' ({node.op})"
            return term.format(engine=name, node=described, pin=offer.pin)
        return None

    def _graph(self, graph: Graph) -> dict[str, Offer]:
        return {node.name: self._node(node) for node in graph}

    def _node(self, node: Node) -> Offer:
        if (op := node.op) in SOURCES:
            return Offer([0.0 if engine is CPU else UNSUPPORTED for engine in self.engines])
        offer = Offer([], label(node, "engine"), label(node, "stream"), label(node, "together"))
        offer.subgraphs = {role: self._graph(it) for role, it in node.subgraphs.items()}
        is_free = self._is_open and is_undeclared(op)
        for at, engine in enumerate(self.engines):
            if offer.pin not in (None, engine.name):
                offer.terms.append(PINNED)
            elif at >= self.asked and offer.pin is None and not is_free:
                offer.terms.append(NOT_ASKED)
            elif offer.subgraphs and engine is not CPU and not self._takes_inside(at, node, offer):
                offer.terms.append(INSIDE)
            else:
                offer.terms.append(_ask(engine, node))
        if self._is_lenient and is_free and offer.pin is None and is_refused(offer):
            offer.terms[self.host] = 0.0
        return offer

    def _takes_inside(self, at: int, owner: Node, offer: Offer) -> bool:
        """A variable in there would be hidden from the plan."""
        for role, graph in owner.subgraphs.items():
            for node in graph:
                inner = offer.subgraphs[role][node.name]
                term = inner.terms[at]
                if term == NOT_ASKED or (term == INSIDE and at >= self.asked):
                    is_open = not inner.subgraphs or self._takes_inside(at, node, inner)
                    term = _ask(self.engines[at], node) if is_open else INSIDE
                if isinstance(term, str) and node.op not in ("Data", "Const"):
                    return False
        return True

    def _refused(self, graph: Graph, offers: dict[str, Offer], path: str) -> dict[str, str]:
        refused = {}
        for name, offer in offers.items():
            if is_refused(offer):
                refused[path + name] = self._why_refused(graph[name], offer)
            for role, inner in offer.subgraphs.items():
                refused |= self._refused(
                    graph[name].subgraphs[role], inner, f"{path}{name}.{role}."
                )
        return refused

    def _why_refused(self, node: Node, offer: Offer) -> str:
        names = [engine.name for engine in self.engines]
        if offer.pin in names:
            return f"it is pinned, but {self.explain(node, offer, names.index(offer.pin))}"
        if offer.pin is not None:
            return f"it is pinned to {offer.pin!r}, but the engines are {names}"
        asked = [it for it, term in zip(names, offer.terms, strict=True) if term != NOT_ASKED]
        others = "".join(f", nor does {it} support it" for it in asked if it not in BUILT_IN)
        cause = "is not declared" if is_undeclared(node.op) else "has no built-in engine"
        return f"the op '{node.op}' {cause}{others}"


def is_refused(offer: Offer) -> bool:
    return all(isinstance(term, str) for term in offer.terms)


def unplaceable(refused: dict[str, str]) -> Exception:
    lines: Sequence[str] = [f"\n  node '{name}': {why}" for name, why in refused.items()]
    more = f"\n  and {len(lines) - NODES_NAMED} more" if len(lines) > NODES_NAMED else ""
    count = f"{len(lines)} nodes" if len(lines) > 1 else "1 node"
    message = f"no engine takes {count}:{''.join(lines[:NODES_NAMED])}{more}"
    failure = error(NotImplementedError, message)
    vars(failure)["nodes"] = list(refused)
    return failure


def _ask(engine: Engine, node: Node) -> float | str:
    try:
        if not engine.supports(node):
            return UNSUPPORTED
        cost = engine.cost(node)
        if cost == math.inf:
            return UNSUPPORTED
        if not is_cost(cost):
            raise ValueError(f"its cost must be a number, at least 0, not {cost!r}")
    except Exception as cause:
        raise blame(cause, f"engine '{engine.name}', asked about node '{node.name}'") from cause
    return float(cost)
