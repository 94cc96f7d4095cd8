"""The planners on large graphs, and beside dask and rustworkx: `python -m benches.planners`."""

import functools
import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import anabranch as ab
from benches.shapes import SHAPES, Edges
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

MILLION = 1_000_000


def schedule_once(shape: str, n: int, max_streams: Any) -> tuple[float, int, int, float]:
    """Return seconds, the process's peak bytes, streams, and the arena over its lower bound."""
    edges, random = SHAPES[shape](n), np.random.default_rng(1)
    sizes, costs = 1024 << random.integers(8, size=n), random.uniform(1e3, 1e5, n)
    start = time.perf_counter()
    plan = ab.plan.schedule(
        n, edges, sizes, costs=costs, event_cost=2e3, max_streams=max_streams, threads=4
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, peak, len(plan.streams), plan.size / plan.lower_bound


def schedule_rows(targets: list[Target]) -> Iterator[list[str]]:
    # A process for each run keeps their peaks apart.
    context = multiprocessing.get_context("spawn")
    for n, limit in ((100_000, 1.0), (MILLION, 15.0)):
        slowest, largest = 0.0, 0
        for shape in SHAPES:
            for max_streams in (1, "auto"):
                with ProcessPoolExecutor(1, context) as pool:
                    run = pool.submit(schedule_once, shape, n, max_streams)
                    seconds, peak, streams, ratio = run.result()
                slowest, largest = max(slowest, seconds), max(largest, peak)
                measured = [format_seconds(seconds), f"{peak / 1e6:.0f} MB", format_ratio(ratio)]
                yield [shape, f"{n:,}", f"{max_streams}: {streams}", *measured]
        goal = f"Schedule {n:,} nodes in {limit:g} s and 1 GB"
        worst = f"{format_seconds(slowest)}, {largest / 1e6:.0f} MB"
        targets.append(Target(goal, worst, slowest < limit and largest < 1e9))


def dask_graphs() -> Iterator[tuple[str, int, Edges]]:
    """The shapes above, and array programs as dask itself cuts them into about 10,000 tasks."""
    import dask.array as da
    from dask.core import get_deps

    for name, shape in SHAPES.items():
        yield name, 10_000, shape(10_000)

    def data(*blocks: int) -> Any:
        return da.random.default_rng(blocks).random([2 * it for it in blocks], chunks=2)

    x, u, v = data(50, 50), data(800, 2), data(800, 2) + 1
    groups = [x[2 * start :: 8] for start in range(4)]
    programs = {
        "tree sum": data(4000).sum(split_every=2),
        "standardise": ((x - x.mean(axis=0)) / x.std(axis=0)).sum(),
        "three means": da.stack([(u * u).mean(), (v * v).mean(), (u * v).mean()]),
        "anomalies": da.concatenate([it - it.mean(axis=0) for it in groups]).mean(axis=0),
        "transpose": (x + x.T).sum(axis=0),
        "matmul": data(16, 16) @ data(16, 17),
        "overlap": data(30, 30).map_overlap(np.negative, depth=1, boundary="periodic").sum(),
        "cumsum": x.cumsum(axis=0).sum(axis=1),
    }
    for name, array in programs.items():
        dependencies, _ = get_deps(dict(array.__dask_graph__()))
        number = {key: at for at, key in enumerate(dependencies)}
        edges = [(number[it], number[key]) for key in number for it in dependencies[key]]
        yield name, len(number), np.array(sorted(edges))


def dask_rows(targets: list[Target]) -> Iterator[list[str]]:
    from dask.order import diagnostics, order

    ratios, higher = [], []
    for name, n, edges in dask_graphs():
        reads: list[list[str]] = [[] for _ in range(n)]
        for before, after in edges.tolist():
            reads[after].append(f"task-{before:06}")
        graph = {f"task-{node:06}": (max, *reads[node]) for node in range(n)}
        calls = {
            "ours": functools.partial(ab.plan.order, n, edges, np.ones(n, int)),
            "dask": functools.partial(order, graph),
        }
        ours, theirs = time_interleaved(calls, rounds=3).values()
        places = {f"task-{node:06}": at for at, node in enumerate(calls["ours"]())}
        peaks = [max(diagnostics(graph, o=it)[1]) for it in (places, order(graph))]
        ratios.append(theirs / ours)
        higher += [name] if peaks[0] > peaks[1] else []
        yield [name, f"{n:,}", format_seconds(ours), format_ratio(ratios[-1]), *map(str, peaks)]
    least = min(ratios)
    targets.append(Target("Order 50x as fast as dask", f"{least:.0f}x or more", least >= 50))
    targets.append(Target("No peak above dask's", ", ".join(higher) or "none", not higher))


def million_rows(targets: list[Target]) -> Iterator[list[str]]:
    import rustworkx

    times = []
    for name, shape in SHAPES.items():
        edges, random = shape(MILLION), np.random.default_rng(1)
        graph = rustworkx.PyDiGraph()
        graph.extend_from_edge_list(list(map(tuple, edges.tolist())))
        partition = functools.partial(ab.plan.partition, MILLION, edges)
        calls = {
            "sort": functools.partial(ab.plan.toposort, MILLION, edges),
            "rustworkx": functools.partial(rustworkx.topological_sort, graph),
            "two": functools.partial(partition, random.integers(2, size=MILLION)),
            "four": functools.partial(partition, random.integers(4, size=MILLION)),
        }
        times.append(list(time_interleaved(calls, rounds=3).values()))
        yield [name, *map(format_seconds, times[-1])]
    ours, theirs, two, four = np.transpose(times)
    least = min(theirs / ours)
    targets += [
        Target("Build and sort faster than rustworkx sorts", format_ratio(least), least > 1),
        Target("Partition for two engines in 1 s", format_seconds(max(two)), max(two) < 1),
        Target("Partition for four engines in 5 s", format_seconds(max(four)), max(four) < 5),
    ]


def main() -> None:
    targets: list[Target] = []
    header = ["Graph", "Nodes", "Streams", "schedule", "Peak of the process", "Arena / bound"]
    print_table(header, schedule_rows(targets))
    header = ["Graph", "Nodes", "order", "Speed-up over dask", "Live results", "With dask"]
    print_table(header, dask_rows(targets))
    header = ["A million nodes", "toposort", "rustworkx", "Two engines", "Four engines"]
    print_table(header, million_rows(targets))
    print_targets(targets)


if __name__ == "__main__":
    main()
