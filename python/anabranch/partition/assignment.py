"""Gives each node of one graph an engine and a partition, and can say why they differ."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from anabranch import ops
from anabranch._native import partition as native
from anabranch.errors import error
from anabranch.graph import Graph, Node
from anabranch.partition.engine import HOST
from anabranch.partition.offers import Market, Offer, unplaceable

WITHDRAWN = "{node} was withdrawn from {engine}"
TOO_SMALL = "{node} would be in a partition below the min_size of {engine}"
SNAPSHOT = "{node} is a view that must keep its values across a write"
GROUPED = "{node} must stay together with a node that {engine} does not get"
HOPS_NAMED = 12


class Assignment:
    """Nodes are numbered by their place in `nodes`, which leaves out the data-like ones.

    A unit is a group, or a node that is in none. All its nodes have the same engine.
    """

    def __init__(self, graph: Graph, market: Market, offers: dict[str, Offer]) -> None:
        self._market = market
        self._survey = native.Survey(graph._model, graph._id, _regions(graph), ops.table())
        self.data = graph._store.nodes(self._survey.data)
        self.nodes = graph._store.nodes(self._survey.working)
        self.offers = [offers[node.name] for node in self.nodes]
        self._members = self._form_units()
        self._units = np.empty(len(self.nodes), np.int64)
        self._units[[at for it in self._members for at in it]] = np.repeat(
            np.arange(len(self._members)), [len(it) for it in self._members]
        )
        for at in self._survey.snapshots:
            if not isinstance(self.offers[at].terms[market.host], str):
                others = (it for it in range(len(market.engines)) if it != market.host)
                self._bar(int(self._units[at]), others, SNAPSHOT)
        self.engines: list[int] = []
        self.numbers: list[int] = []
        self.broken_groups: dict[str, str] = {}
        self._assign(range(len(self._members)))

    def withdraw(self, nodes: Sequence[int]) -> None:
        """Place these nodes on other engines. The rest keep theirs."""
        units = {int(self._units[at]): self.engines[at] for at in nodes}
        stuck = [at for at in nodes if self._choices(int(self._units[at])) == [self.engines[at]]]
        if stuck:
            raise unplaceable({self.nodes[at].name: "no other engine can have it" for at in stuck})
        for unit, engine in units.items():
            self._bar(unit, [engine], WITHDRAWN)
        self._assign(units)

    def reasons(self, edges: Sequence[tuple[int, int]]) -> list[str]:
        """Why each edge leads from one partition to another."""
        ends = [(self.numbers[before], self.numbers[after]) for before, after in edges]
        alike = dict.fromkeys(
            pair for pair, (a, b) in zip(ends, edges, strict=True) if self._kind(a) == self._kind(b)
        )
        detours = dict(zip(alike, self._survey.detours(self.numbers, list(alike)), strict=True))
        sizes = np.bincount(np.array(self.numbers, np.int64))
        return [
            self._why_apart(edge[0], detours[pair], sizes[pair[0]] + sizes[pair[1]])
            if pair in detours
            else self._why_unlike(*edge)
            for edge, pair in zip(edges, ends, strict=True)
        ]

    def _why_unlike(self, before: int, after: int) -> str:
        first, second = self.engines[before], self.engines[after]
        a, b = self.nodes[before], self.nodes[after]
        if first == second:
            x, y = (self.offers[at].stream for at in (before, after))
            return f"'{a.name}' has the stream label {x!r}, and '{b.name}' has {y!r}"
        x, y = self._market.engines[first].name, self._market.engines[second].name
        return (
            self._market.explain(b, self.offers[after], first)
            or self._market.explain(a, self.offers[before], second)
            or f"the cost is least with '{a.name}' on {x} and '{b.name}' on {y}"
        )

    def _why_apart(self, node: int, detour: list[tuple[int, int]], size: int) -> str:
        engine = self._market.engines[self.engines[node]]
        if detour:
            path, last = "", None
            for before, after in detour[:HOPS_NAMED]:
                start = "" if before == last else f", {self.nodes[before].name}"
                path, last = f"{path}{start} -> {self.nodes[after].name}", after
            more = ", ..." if len(detour) > HOPS_NAMED else ""
            return f"as one partition, the path {path[2:]}{more} would close a cycle"
        if engine.max_size is not None and size > engine.max_size:
            return f"together they would exceed the max_size of {engine.name}"
        return "the bounded search could not rule out that one partition would close a cycle"

    def _kind(self, node: int) -> tuple[int, str | None]:
        return self.engines[node], self.offers[node].stream

    def _form_units(self) -> list[list[int]]:
        units: dict[int | str, list[int]] = {}
        for at, offer in enumerate(self.offers):
            units.setdefault(at if offer.group is None else offer.group, []).append(at)
        refused: dict[str, str] = {}
        for group, members in units.items():
            if len(members) == 1:
                continue
            if len({self.offers[at].stream for at in members}) > 1:
                raise error(ValueError, f"the group {group!r} has several stream labels")
            for engine in range(len(self._market.engines)):
                most = self._market.engines[engine].max_size or math.inf
                terms = [self.offers[at].terms for at in members]
                if len(members) > most or any(isinstance(it[engine], str) for it in terms):
                    for row in (it for it in terms if not isinstance(it[engine], str)):
                        row[engine] = GROUPED
            if all(isinstance(term, str) for term in self.offers[members[0]].terms):
                why = f"no one engine takes the whole group {group!r}"
                refused |= {self.nodes[at].name: why for at in members}
        if refused:
            raise unplaceable(refused)
        return list(units.values())

    def _choices(self, unit: int) -> list[int]:
        terms = self.offers[self._members[unit][0]].terms
        return [engine for engine, term in enumerate(terms) if not isinstance(term, str)]

    def _bar(self, unit: int, engines: Iterable[int], reason: str) -> None:
        for engine in set(engines).intersection(self._choices(unit)):
            for at in self._members[unit]:
                self.offers[at].terms[engine] = reason

    def _assign(self, movable: Iterable[int]) -> None:
        """Partitions that are too small are given up. Those that are not then stay together, so
        only nodes that have lost an engine can make a new small one, and there are few rounds.
        """
        engines = self._market.engines
        labels = list(dict.fromkeys(it.group for it in self.offers if it.group is not None))
        numbered: dict[str | None, int] = {label: at for at, label in enumerate(labels)}
        groups = np.array([numbered.get(it.group, -1) for it in self.offers], np.int64)
        self.broken_groups = {}
        while True:
            self._place(movable)
            for group in np.unique(groups[(groups >= 0) & (groups < len(labels))]):
                self.broken_groups.pop(labels[group], None)
            for group, obstacle in self._cut(groups):
                if group < len(labels):
                    self.broken_groups[labels[group]] = self._why_broken(obstacle)
            numbers = np.array(self.numbers, np.int64)
            least = np.array([engine.min_size for engine in engines])[self.engines]
            is_small = np.bincount(numbers)[numbers] < least
            small = {int(self._units[at]): int(at) for at in np.flatnonzero(is_small)}
            stuck = {
                self.numbers[at] for unit, at in small.items() if len(self._choices(unit)) == 1
            }
            movable = [unit for unit, at in small.items() if self.numbers[at] not in stuck]
            if not movable:
                return
            for unit in movable:
                self._bar(unit, [self.engines[small[unit]]], TOO_SMALL)
            is_settled = (least > 1) & ~np.isin(self._units, movable)
            groups = np.where(
                is_settled, len(labels) + numbers, np.where(groups < len(labels), groups, -1)
            )

    def _why_broken(self, obstacle: int | None) -> str:
        if obstacle is None:
            return "with the nodes between its own, it would exceed max_size"
        return f"it would close a cycle through '{self.nodes[obstacle].name}'"

    def _place(self, movable: Iterable[int]) -> None:
        engines = self._market.engines
        rows = [[math.inf if isinstance(it, str) else it for it in o.terms] for o in self.offers]
        costs = np.zeros((len(self._members), len(engines)))
        np.add.at(costs, self._units, np.array(rows).reshape(-1, len(engines)))
        if self.engines:
            is_open = np.zeros(costs.shape, bool)
            is_open[self._units, self.engines] = is_open[list(movable)] = True
            costs[~is_open] = math.inf
        rates = dict.fromkeys((engine.device for engine in engines), 0.0)
        for engine in (it for it in engines if it.device != HOST):
            rates[engine.device] = max(rates[engine.device], float(engine.transfer_cost))
        if any(rates.values()):
            devices = np.array([list(rates).index(engine.device) for engine in engines])
            least = np.column_stack([costs[:, devices == at].min(1) for at in range(len(rates))])
            host = list(rates).index(HOST)
            chosen = self._survey.place(least, self._units, list(rates.values()), host)
            costs[np.array(chosen)[:, None] != devices] = math.inf
        self.engines = costs.argmin(1)[self._units].tolist()

    def _cut(self, groups: NDArray[np.int64]) -> list[tuple[int, int | None]]:
        known: dict[tuple[int, str | None], int] = {}
        kinds = [known.setdefault(self._kind(at), len(known)) for at in range(len(self.nodes))]
        engines = (self._market.engines[engine] for engine, _ in known)
        rules = [(engine.max_size, engine.connected) for engine in engines]
        self.numbers, broken = self._survey.cut(kinds, rules, groups)
        return broken


def _regions(graph: Graph) -> dict[int, int]:
    """A number for each Variable node, which is the same where their bytes may overlap."""

    def bounds(node: Node) -> tuple[int, int]:
        array: Any = node.value
        return byte_bounds(array)

    regions, region, reach = {}, 0, 0
    for (low, high), node in sorted(
        (bounds(it), it._id) for it in graph.nodes("Variable", recursive=True)
    ):
        region += low >= reach
        regions[node], reach = region, max(reach, high)
    return regions
