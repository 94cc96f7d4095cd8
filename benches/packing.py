"""Measure `ab.plan.pack` against its lower bound and greedy by size, and time `ab.plan.check`."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import anabranch as ab
from benches.tables import Target, format_seconds, print_table, print_targets

Lifetimes = tuple[np.ndarray, np.ndarray, np.ndarray]

CAPACITY = 1_048_576
FAMILIES = ("short", "medium", "heavy", "skips", "training")


def family(name: str, n: int, seed: int = 0) -> Lifetimes:
    rng = np.random.default_rng(seed)
    index, scattered = np.arange(n), rng.integers(0, n, n)
    any_size = rng.integers(1, 1 << 20, n)
    tensors = rng.integers(1, 5, n) << rng.integers(10, 18, n)
    soon = index + rng.integers(2, 5, n)
    saved = (index < n // 2) & (rng.random(n) < 0.5)
    return {
        "short": (scattered, scattered + rng.integers(1, 21, n), any_size),
        "medium": (scattered, scattered + rng.integers(1, 1001, n), any_size),
        "heavy": (scattered, rng.integers(scattered, n) + 1, any_size),
        "skips": (index, soon + rng.integers(0, 60, n) * (rng.random(n) < 0.1), tensors),
        "training": (index, np.where(saved, n - index + rng.integers(0, 6, n), soon), tensors),
    }[name]


def greedy_by_size(lower: np.ndarray, upper: np.ndarray, sizes: np.ndarray, *, best: bool) -> int:
    """The textbook heuristic, with first fit or best fit. Returns the arena's size."""
    order = np.argsort(-sizes, kind="stable")
    lower, upper, sizes = lower[order], upper[order], sizes[order]
    offsets = np.zeros_like(sizes)
    for i, size in enumerate(sizes):
        live = np.flatnonzero((lower[:i] < upper[i]) & (lower[i] < upper[:i]))
        live = live[np.argsort(offsets[live])]
        tops = np.maximum.accumulate(np.append(0, offsets[live] + sizes[live]))
        gaps = offsets[live] - tops[:-1]
        fits = np.flatnonzero(gaps >= size)
        offsets[i] = tops[fits[np.argmin(gaps[fits]) if best else 0] if len(fits) else -1]
    return int((offsets + sizes).max(initial=0))


def better_greedy(lifetimes: Lifetimes) -> int:
    return min(greedy_by_size(*lifetimes, best=best) for best in (False, True))


def corpus() -> dict[str, Lifetimes]:
    """Empty unless ANABRANCH_CORPUS is set."""
    root = os.environ.get("ANABRANCH_CORPUS")
    paths = sorted(Path(root, "packing").glob("*.csv")) if root else []
    columns = {"delimiter": ",", "skiprows": 1, "usecols": (1, 2, 3), "dtype": np.int64}
    return {path.name[0]: tuple(np.loadtxt(path, **columns).T) for path in paths}


def timed(function: Callable, *args: object, **kwargs: object) -> tuple:
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def measure_default() -> Iterator[Target]:
    rows, ratios, times = [], [], []
    for name in FAMILIES:
        small = family(name, 10_000)
        (layout, seconds), greedy = timed(ab.plan.pack, *small), better_greedy(small)
        ratios.append(layout.size / greedy)
        row = [name, f"{greedy / layout.lower_bound:.3f}"]
        for n in (10_000, 50_000, 1_000_000):
            layout, seconds = timed(ab.plan.pack, *family(name, n))
            row.append(f"{layout.size / layout.lower_bound:.3f} in {format_seconds(seconds)}")
            times += [seconds] if n == 50_000 else []
        rows.append(row)
    print_table(["Lifetimes", "Greedy, 10,000", "10,000", "50,000", "1,000,000"], rows)
    yield Target("No larger than greedy by size", f"{max(ratios):.3f}", max(ratios) <= 1)
    yield Target("50,000 buffers in under 2 s", format_seconds(max(times)), max(times) < 2)


def measure_search(instances: dict[str, Lifetimes]) -> Iterator[Target]:
    rows, ratios, fitted = [], [], 0
    for name, lifetimes in instances.items():
        layout, seconds = timed(ab.plan.pack, *lifetimes, time_limit=3)
        longer = layout if layout.size <= CAPACITY else ab.plan.pack(*lifetimes, time_limit=10)
        fitted += longer.size <= CAPACITY
        ratios.append(layout.size / layout.lower_bound)
        sizes = better_greedy(lifetimes), ab.plan.pack(*lifetimes).size, layout.size
        shown = [f"{size / layout.lower_bound:.3f}" for size in sizes]
        rows.append([name, *shown, format_seconds(seconds)])
    print_table(["Instance", "Greedy", "Default", "3 s limit", "Took"], rows)
    mean = np.mean(ratios)
    yield Target("Mean at most 1.05 of the bound in 3 s", f"{mean:.3f}", mean <= 1.05)
    yield Target("All fit in 1,048,576 in 10 s", f"{fitted} of {len(rows)}", fitted == len(rows))


def measure_check(n: int) -> list[str]:
    """A layered graph on 64 streams with reused memory, and shuffled writes into one buffer."""
    rng = np.random.default_rng(0)
    nodes = np.arange(64, n)
    sources = nodes[:, None] // 64 * 64 - rng.integers(1, 65, (len(nodes), 2))
    edges = np.column_stack([sources.ravel(), nodes.repeat(2)])
    sizes = rng.integers(1, 1000, n)
    plan = ab.plan.schedule(n, edges, sizes, max_streams=64)
    accesses = {"reads": [[]] * 64 + sources.tolist(), "writes": [[op] for op in range(n)]}
    _, layered = timed(
        ab.plan.check, plan.streams, plan.events, sizes=sizes, offsets=plan.offsets, **accesses
    )
    writes = [[(0, at, at + 1)] for at in rng.permutation(n).tolist()]
    streams = [np.arange(first, n, 64) for first in range(64)]
    _, scattered = timed(ab.plan.check, streams, writes=writes, sizes=[n])
    return [f"{n:,}", format_seconds(layered), format_seconds(scattered)]


def main() -> None:
    targets = list(measure_default())
    if instances := corpus():
        targets += measure_search(instances)
    else:
        print("The search is not measured, since ANABRANCH_CORPUS is not set.\n")
    header = ["Ops checked", "Layered graph", "Writes into one buffer"]
    print_table(header, map(measure_check, (100_000, 1_000_000)))
    print_targets(targets)


if __name__ == "__main__":
    main()
