"""The partitioner on large graphs: `python -m benches.partition`."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import anabranch as ab
from anabranch.graph import Node
from benches.shapes import SHAPES
from benches.tables import Target, format_seconds, print_table, print_targets

MILLION = 1_000_000
GRAPH_NODES = 100_000


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def constraints(n: int) -> dict[str, dict[str, Any]]:
    random, nodes = np.random.default_rng(1), np.arange(n)
    one, withdrawn = np.zeros(n, int), np.flatnonzero(random.random(n) < 0.1)
    # Groups of two whose members are three apart, so that many have nodes in between.
    groups = np.where(np.isin(nodes % 10, (0, 3)), nodes // 10, -1)
    return {
        "two engines": {"engines": random.integers(2, size=n)},
        "four engines": {"engines": random.integers(4, size=n)},
        "withdraw": {"engines": one, "withdraw": withdrawn},
        "connected": {"engines": one, "withdraw": withdrawn, "connected": True},
        "sizes": {"engines": one, "withdraw": withdrawn, "min_size": 3, "max_size": 50},
        "groups": {"engines": one, "withdraw": withdrawn, "groups": groups},
    }


def array_rows(times: dict[str, list[float]]) -> Iterator[list[str]]:
    options = constraints(MILLION)
    for name, shape in SHAPES.items():
        partition = functools.partial(ab.plan.partition, MILLION, shape(MILLION))
        for case, given in options.items():
            times.setdefault(case, []).append(timed(functools.partial(partition, **given))[0])
        yield [name, *(format_seconds(it[-1]) for it in times.values())]


class Accelerator(ab.Engine):
    name, device, transfer_cost = "accelerator", "card", 1.0

    def supports(self, node: Node) -> bool:
        return node.op == "Fast"

    def cost(self, node: Node) -> float:
        return super().cost(node) / 4


class Host(ab.Engine):
    name = "host"

    def supports(self, node: Node) -> bool:
        return True


def graph_rows() -> Iterator[list[str]]:
    for name, shape in SHAPES.items():
        graph = ab.Graph()
        is_fast = np.random.default_rng(1).random(GRAPH_NODES) < 0.9
        graph.add_many(GRAPH_NODES, np.where(is_fast, "Fast", "Slow").tolist(), shape(GRAPH_NODES))
        seconds, split = timed(functools.partial(ab.Partitioning, graph, [Accelerator(), Host()]))
        explaining, boundaries = timed(functools.partial(getattr, split, "boundaries"))
        measured = map(format_seconds, (seconds, explaining, timed(split.merge)[0]))
        yield [name, f"{len(split.partitions):,}", f"{len(boundaries):,}", *measured]


def main() -> None:
    times: dict[str, list[float]] = {}
    print_table([f"{MILLION:,} bare nodes", *constraints(0)], array_rows(times))
    header = ["Partitions", "Boundaries", "Place and split", "Reasons", "Merge"]
    print_table([f"Graph of {GRAPH_NODES:,} nodes", *header], graph_rows())
    print_targets(
        Target(f"A million nodes on {case} in {limit} s", format_seconds(worst), worst < limit)
        for case, limit in (("two engines", 1), ("four engines", 5))
        for worst in [max(times[case])]
    )


if __name__ == "__main__":
    main()
