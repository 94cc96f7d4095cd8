"""Plain Python loops under anabranch and under Numba's njit, after checking that they agree."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import anabranch as ab
from benches.contenders import agrees, in_place
from benches.suite.loops import LOOPS
from benches.suite.program import SIZES, Program
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved


class Measurement(NamedTuple):
    name: str
    seconds: dict[str, float]
    first_calls: dict[str, float]
    """By size, each in a new process with an empty cache."""

    @property
    def speedup(self) -> float:
        return self.seconds["numba"] / self.seconds["anabranch"]


def time_calls(program: Program, threads: int | None, with_numpy: bool) -> dict[str, float]:
    import numba

    functions = {
        "anabranch": ab.jit(program.function, strict=True, threads=threads),
        "numba": numba.njit(program.function),
    }
    # Plain Python takes minutes over the large sizes, where the two compilers check each other.
    for size in SIZES:
        plain = {"numpy": program.function} if with_numpy or size == "small" else {}
        calls = {
            name: in_place(program, function, program.arguments(size))
            for name, function in (functions | plain).items()
        }
        *others, expected = (call() for call in calls.values())
        if not all(agrees(*pair) for it in others for pair in zip(it, expected, strict=True)):
            raise SystemExit(f"the answers differ on {program.name} ({size})")
    return time_interleaved(calls, rounds=1 if with_numpy else 3)


def time_first_call(name: str, size: str) -> float:
    """Tracing, planning, loading LLVM and compiling: the first call less the second."""
    arguments, function = LOOPS[name].arguments(size), ab.jit(LOOPS[name].function, strict=True)
    marks = [time.perf_counter()]
    for _ in range(2):
        function(*arguments)
        marks.append(time.perf_counter())
    first, second = np.diff(marks)
    return float(first - second)


def first_call_in_new_process(name: str, size: str) -> float:
    code = f"from benches.loops import *; print(time_first_call({name!r}, {size!r}))"
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"ANABRANCH_CACHE_DIR": folder}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def targets(measurements: list[Measurement]) -> Iterator[Target]:
    mean = statistics.geometric_mean(it.speedup for it in measurements)
    yield Target("Level with Numba in geometric mean", format_ratio(mean), mean >= 1)
    worst = min(measurements, key=lambda it: it.speedup)
    measured = f"{format_ratio(worst.speedup)} ({worst.name})"
    yield Target("No program under half of Numba's speed", measured, worst.speedup >= 0.5)
    if measurements[0].first_calls:
        small, large = (
            statistics.median(it.first_calls[at] for it in measurements) for at in SIZES
        )
        yield Target("The median first call: under 0.5 s", format_seconds(large), large < 0.5)
        growth = large / small
        yield Target("Large over small sizes: under 1.5x", format_ratio(growth), growth < 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=LOOPS, default=LOOPS, metavar="NAME", help=", ".join(LOOPS)
    )
    parser.add_argument("--threads", type=int, help="anabranch's; Numba's njit uses one")
    parser.add_argument("--numpy", action="store_true", help="also time plain Python, slowly")
    parser.add_argument("--no-first-calls", action="store_true")
    options = parser.parse_args()
    sizes = () if options.no_first_calls else SIZES
    contenders = ["anabranch", "numba", *["numpy"] * options.numpy]
    measurements: list[Measurement] = []

    def rows() -> Iterator[list[str]]:
        for name in options.only:
            seconds = time_calls(LOOPS[name], options.threads, options.numpy)
            first_calls = {size: first_call_in_new_process(name, size) for size in sizes}
            measurements.append(Measurement(name, seconds, first_calls))
            times = [*map(seconds.__getitem__, contenders), *first_calls.values()]
            yield [name, format_ratio(measurements[-1].speedup), *map(format_seconds, times)]

    print_table(
        ["Program", "vs numba", *contenders, *(f"First call, {it}" for it in sizes)], rows()
    )
    print_targets(targets(measurements))


if __name__ == "__main__":
    main()
