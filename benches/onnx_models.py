"""Real ONNX models beside ONNX Runtime with all its optimisations, both on two threads.

    python -m benches.onnx_models [--rounds N] [--only speed|loading] [--profile] [CASE ...]

It needs Linux, the models that `make test-onnx` puts in ANABRANCH_MODELS, and Silero VAD in
ANABRANCH_CORPUS. Those that are missing are left out.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import anabranch as ab
from benches.onnx_cases import CASES, THREADS, Case, Start, session
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

SIDES = ("anabranch", "onnxruntime")
TOLERANCE = 1e-4
"""Relative to the largest element of each output."""
MOST_ARENA, MOST_LOADING, MOST_NEW_SHAPE = 1.05, 2.0, 0.05
PROFILED_RUNS = 20


def megabytes(size: float) -> str:
    return f"{size / 1e6:.3g} MB"


def speed(name: str, case: Case, rounds: int, targets: list[Target]) -> list[str]:
    program, peer, feeds = ab.compile(case.path, threads=THREADS), session(case.path), case.feeds
    calls = dict(
        zip(SIDES, (partial(program.run, feeds), partial(peer.run, None, feeds)), strict=True)
    )
    for ours, theirs in zip(*(call() for call in calls.values()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * np.abs(theirs).max())
    ours, theirs = time_interleaved(calls, rounds=rounds, seconds=0.2).values()
    report, ratio = program.explain(feeds), ours / theirs
    arena = report.arena_bytes / report.lower_bound_bytes
    goal = f"{name}: time at most {case.most} (aim {case.aim})"
    targets.append(Target(goal, format_ratio(ratio), ratio <= case.most))
    targets.append(Target(f"{name}: arena within 5%", f"{arena:.3f}", arena <= MOST_ARENA))
    if case.most_kernels:
        goal = f"{name}: at most {case.most_kernels} kernels"
        targets.append(Target(goal, str(report.kernels), report.kernels <= case.most_kernels))
    times = format_seconds(ours), format_seconds(theirs), format_ratio(ratio)
    return [name, *times, str(report.kernels), megabytes(report.arena_bytes), f"{arena:.3f}"]


def start(side: str, name: str) -> Start:
    command = [sys.executable, "-m", "benches.onnx_cases", side, name]
    return Start(*json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def loading(name: str, rounds: int, targets: list[Target]) -> list[str]:
    start(SIDES[0], name)  # Warms the caches of kernels and of files.
    turns = [[start(side, name) for side in SIDES] for _ in range(rounds)]
    ours, theirs = (
        Start(*map(statistics.median, zip(*side, strict=True))) for side in zip(*turns, strict=True)
    )
    wait, memory = ours.first_result / theirs.first_result, ours.peak_bytes / theirs.peak_bytes
    goal = f"{name}: first result in at most twice the time"
    targets.append(Target(goal, format_ratio(wait), wait <= MOST_LOADING))
    targets.append(Target(f"{name}: peak memory no higher", format_ratio(memory), memory <= 1))
    return [
        name,
        f"{format_seconds(ours.loaded)} / {format_seconds(theirs.loaded)}",
        f"{format_seconds(ours.first_result)} / {format_seconds(theirs.first_result)}",
        format_ratio(wait),
        f"{megabytes(ours.peak_bytes)} / {megabytes(theirs.peak_bytes)}",
        format_ratio(memory),
    ]


def new_shapes(case: Case, targets: list[Target]) -> None:
    program, times = ab.compile(case.path, threads=THREADS), []
    for shape in [(batch, length) for batch in (1, 2, 3) for length in range(20, 28)]:
        started = time.perf_counter()
        program.explain({name: np.ones(shape, np.int64) for name in case.feeds})
        times.append(time.perf_counter() - started)
    median = statistics.median(times)
    goal = "minilm: a plan for a new shape in under 50 ms"
    targets.append(Target(goal, format_seconds(median), median < MOST_NEW_SHAPE))


def peer_profile(case: Case) -> Counter[str]:
    """The seconds in each of ONNX Runtime's kernels, in the order in which they run."""
    with tempfile.TemporaryDirectory() as folder:
        peer = session(case.path, profile=Path(folder, "profile"))
        for _ in range(PROFILED_RUNS):
            peer.run(None, case.feeds)
        events = json.loads(Path(peer.end_profiling()).read_text())
    samples: dict[str, list[float]] = {}
    for event in events:
        if (node := event["name"].removesuffix("_kernel_time")) != event["name"]:
            samples.setdefault(f"{event['args']['op_name']} {node}", []).append(event["dur"] / 1e6)
    return Counter({label: statistics.median(times) for label, times in samples.items()})


def profiles(case: Case) -> Iterator[tuple[str, Counter[str]]]:
    profile = ab.compile(case.path, threads=THREADS).profile(case.feeds, runs=PROFILED_RUNS)
    ours = Counter[str]()
    for name, where, seconds in zip(profile.names, profile.locations, profile.seconds, strict=True):
        ours[f"{name} {where}"] += seconds
    yield SIDES[0], ours
    yield SIDES[1], peer_profile(case)


def print_profiles(name: str, case: Case) -> None:
    for side, kernels in profiles(case):
        rows = [*kernels.items(), ("in all", kernels.total())]
        print_table((f"{name} on {side}", "µs"), ((it, f"{1e6 * took:.0f}") for it, took in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "loading"])
    parser.add_argument("--profile", action="store_true", help="print both sides' kernels instead")
    options = parser.parse_args()
    if unknown := [it for it in options.cases if it not in CASES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    cases = {name: CASES[name] for name in options.cases or CASES}
    for name in [name for name, case in cases.items() if not case.path.is_file()]:
        print(f"{name} is left out: there is no {cases.pop(name).path}\n")
    if options.profile:
        for name, case in cases.items():
            print_profiles(name, case)
        return
    targets: list[Target] = []
    if options.only != "loading":
        print_table(
            ("Case", "anabranch", "ONNX Runtime", "Ratio", "Kernels", "Arena", "Over its bound"),
            (speed(name, case, options.rounds, targets) for name, case in cases.items()),
        )
    if options.only != "speed":
        print_table(
            ("Ours / ONNX Runtime's", "Loaded", "First result", "Ratio", "Peak memory", "Ratio"),
            (loading(name, options.rounds, targets) for name in cases),
        )
        if "minilm-16" in cases:
            new_shapes(cases["minilm-16"], targets)
    print_targets(targets)


if __name__ == "__main__":
    main()
