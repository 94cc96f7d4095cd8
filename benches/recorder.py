"""Measure the recorder's cost per op: recording, planning and replaying."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import anabranch as ab
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

OPS = 10_000
PLANNED_OPS = 100_000
DASK_OPS = 500

Declarations = list[tuple[list[object], list[object]]]


def nothing(*_: object) -> None:
    pass


def chain(buffers: list[object]) -> Declarations:
    return [([buffers[i - 1]] if i else [], [buffers[i]]) for i in range(len(buffers))]


def record(recorder: ab.Recorder, declarations: Declarations) -> ab.Recorder:
    recorder.reset()
    for reads, writes in declarations:
        recorder.add(nothing, reads=reads, writes=writes)
    return recorder


def measure_recording() -> dict[str, float]:
    """Return the time of one `add` with a read and a write, freeing it later included."""
    recorder = ab.Recorder()
    kinds = {
        "arrays": [np.zeros(8) for _ in range(OPS)],
        "columns": list(np.zeros((4, OPS)).T),
        "blocks": [recorder.block(8) for _ in range(OPS)],
        "keys": [f"key {i}" for i in range(OPS)],
    }
    calls = {kind: partial(record, recorder, chain(it)) for kind, it in kinds.items()}
    return {kind: seconds / OPS for kind, seconds in time_interleaved(calls).items()}


def measure_replay() -> dict[str, float]:
    recorder = ab.Recorder()
    record(recorder, chain([recorder.block(8) for _ in range(OPS)])).run()
    x = np.zeros(8)

    def call_directly() -> None:
        for _ in range(OPS):
            nothing(x, x)

    seconds = time_interleaved({"replay": recorder.run, "call": call_directly})
    return {name: total / OPS for name, total in seconds.items()}


def measure_dask() -> float | None:
    try:
        from dask.threaded import get
    except ImportError:
        return None
    graph = {f"t{i}": (nothing, f"t{i - 1}") for i in range(1, DASK_OPS)} | {"t0": (nothing,)}
    return time_interleaved({"dask": lambda: get(graph, f"t{DASK_OPS - 1}")})["dask"] / DASK_OPS


def measure_planning() -> dict[str, float]:
    n, half = PLANNED_OPS, PLANNED_OPS // 2
    x = np.zeros((4, n))
    row = x[0]
    shapes: dict[str, Callable[[ab.Recorder], Declarations]] = {
        "a chain of blocks": lambda recorder: chain([recorder.block(8) for _ in range(n)]),
        "writers of columns": lambda _: [([], [column]) for column in x.T],
        "readers of one array, then a writer": lambda _: [([x], [])] * (n - 1) + [([], [x])],
        "writers of columns, then readers of all": lambda _: (
            [([], [column]) for column in x.T[:half]] + [([x], [])] * half
        ),
        "`x[:i]` read and `x[i]` written": lambda _: [([row[:i]], [row[i, ...]]) for i in range(n)],
    }
    seconds = {}
    for name, declare in shapes.items():
        recorder = ab.Recorder()
        record(recorder, declare(recorder))
        start = time.perf_counter()
        recorder.plan()
        seconds[name] = time.perf_counter() - start
    return seconds


def main() -> None:
    recording, replay = measure_recording(), measure_replay()
    targets = [
        Target(f"Recording an op on {kind}: under 2 µs", format_seconds(seconds), seconds < 2e-6)
        for kind, seconds in recording.items()
    ]
    # The direct loop has a cost of its own, so the whole replay is held against the target.
    whole = replay["replay"]
    targets.append(Target("Replay, call included: under 1 µs", format_seconds(whole), whole < 1e-6))
    print_targets(targets)
    peers = {"The same call in a plain loop": replay["call"]}
    if (dask := measure_dask()) is not None:
        peers["Dask's threaded scheduler"] = dask
    print_table(
        ["For comparison", "Time per op", "Against replay"],
        ([name, format_seconds(it), format_ratio(it / whole)] for name, it in peers.items()),
    )
    print_table(
        [f"Planning {PLANNED_OPS:,} ops", "Time"],
        ([name, format_seconds(seconds)] for name, seconds in measure_planning().items()),
    )


if __name__ == "__main__":
    main()
