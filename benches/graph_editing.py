"""Measure ab.Graph on a million nodes, beside rustworkx's topological sort alone."""

import time
from collections.abc import Callable

import numpy as np
import rustworkx

import anabranch as ab
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

NODES = 1_000_000
EDITS = 20_000


def chain() -> np.ndarray:
    later = np.arange(1, NODES)
    return np.stack([later - 1, later], axis=1)


def network() -> np.ndarray:
    """Each node reads two of the hundred before it."""
    later = np.repeat(np.arange(1, NODES), 2)
    back = np.random.default_rng(0).integers(1, 101, len(later))
    return np.stack([np.maximum(later - back, 0), later], axis=1)


def build_and_sort(edges: np.ndarray) -> None:
    graph = ab.Graph()
    graph.add_many(NODES, "A", edges)
    graph.sort("dfs")


def compare(edges: np.ndarray) -> dict[str, float]:
    peer = rustworkx.PyDiGraph()
    peer.add_nodes_from(range(NODES))
    peer.add_edges_from_no_data(list(map(tuple, edges.tolist())))
    calls = {
        "anabranch": lambda: build_and_sort(edges),
        "rustworkx": lambda: rustworkx.topological_sort(peer),
    }
    return time_interleaved(calls)


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_large_graph() -> dict[str, float]:
    graph = ab.Graph()
    nodes = graph.add_many(NODES, ["Data"] + ["negative"] * (NODES - 1), chain())
    nodes[0].declare(shape=("n", 3), dtype="float32")
    seconds = {"Infer all types": once(graph.infer), "Write as text": once(graph.__str__)}
    text = str(graph)
    seconds["Parse the text"] = once(lambda: ab.Graph.parse(text))
    names = [node.name for node in nodes[1 :: NODES // EDITS]]
    adding = once(lambda: [graph.add("negative", [nodes[-1]]) for _ in names])
    graph.infer()
    removing = once(lambda: [(graph.remove(name), graph.infer()) for name in names])
    return seconds | {
        "Add one node": adding / EDITS,
        "Remove one node by name, and infer again": removing / EDITS,
    }


def main() -> None:
    results = {shape.__name__: compare(shape()) for shape in (chain, network)}
    print_table(
        ("A million nodes", "Build, sort and drop", "rustworkx's sort alone"),
        ((name, *map(format_seconds, seconds.values())) for name, seconds in results.items()),
    )
    print_table(
        ("On a chain of a million nodes", "Time"),
        ((name, format_seconds(seconds)) for name, seconds in measure_large_graph().items()),
    )
    print_targets(
        Target(
            f"Building and sorting a {name} takes less than rustworkx's sort",
            format_ratio(seconds["anabranch"] / seconds["rustworkx"]),
            seconds["anabranch"] < seconds["rustworkx"],
        )
        for name, seconds in results.items()
    )


if __name__ == "__main__":
    main()
