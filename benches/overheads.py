"""Measure the fixed costs: a call, a kernel's dispatch, and a first call with and without cache."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import anabranch as ab
from benches.tables import Target, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

FRESH_PROCESSES = 3


def at_most(description: str, seconds: float, limit: float) -> Target:
    goal = f"{description}: at most {format_seconds(limit)}"
    return Target(goal, format_seconds(seconds), seconds <= limit)


def scale_and_add(x: np.ndarray, y: np.ndarray, factor: float) -> np.ndarray:
    return factor * x + y


def measure_call() -> dict[str, float]:
    x, y = np.ones(8), np.ones(8)
    jitted = ab.jit(scale_and_add, strict=True)
    jitted(x, y, 0.5)
    calls = {"anabranch": lambda: jitted(x, y, 0.5), "numpy": lambda: scale_and_add(x, y, 0.5)}
    return time_interleaved(calls, batch=1000)


def exchange(x: np.ndarray, y: np.ndarray, steps: int) -> None:
    """Each statement reads the last one's writes at other positions, so no two share a loop."""
    for _ in [None] * steps:  # A loop over a list is unrolled.
        x[1:-1] = y[2:] - y[:-2]
        y[1:-1] = x[2:] - x[:-2]


def measure_dispatch() -> float:
    """Return the time that one more tiny kernel adds to a call, its arithmetic included."""
    x, y = np.zeros(6), np.zeros(6)
    short, long = ab.jit(exchange, strict=True), ab.jit(exchange, strict=True)
    extra_kernels = long.explain(x, y, 500).kernels - short.explain(x, y, 50).kernels
    if extra_kernels < 450:
        raise SystemExit("The chain was fused, so its time says nothing about dispatch")
    calls = {"short": lambda: short(x, y, 50), "long": lambda: long(x, y, 500)}
    for call in calls.values():
        call()
    seconds = time_interleaved(calls, batch=20)
    return (seconds["long"] - seconds["short"]) / extra_kernels


def run_fresh_process(cache_folder: str) -> dict[str, float]:
    output = subprocess.check_output(
        [sys.executable, "-m", "benches.first_call"],
        cwd=Path(__file__).parent.parent,
        env={**os.environ, "ANABRANCH_CACHE_DIR": cache_folder},
    )
    return json.loads(output)


def measure_first_calls() -> tuple[dict[str, float], dict[str, float]]:
    """Return the median times of fresh processes with an empty disk cache, and with a full one."""
    cold, warm = [], []
    for _ in range(FRESH_PROCESSES):
        with tempfile.TemporaryDirectory() as folder:
            cold.append(run_fresh_process(folder))
            warm.append(run_fresh_process(folder))
    return medians(cold), medians(warm)


def medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}


def main() -> None:
    call = measure_call()
    dispatch = measure_dispatch()
    cold, warm = measure_first_calls()
    print_targets(
        [
            at_most("A call on tiny arrays", call["anabranch"], 3e-6),
            at_most("Dispatch of one kernel", dispatch, 30e-9),
            at_most("First call of 100 operations", cold["first call"], 1.0),
            at_most("The same from the disk cache", warm["first call"], 0.1),
        ]
    )
    context = {"The tiny call in NumPy": call["numpy"]}
    context |= {f"`{stage}`": warm[stage] for stage in warm if stage.startswith("import")}
    print_table(["For comparison", "Time"], ([k, format_seconds(v)] for k, v in context.items()))


if __name__ == "__main__":
    main()
