"""What streams cost and where they win: `python -m benches.streams`."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import anabranch as ab
from benches.suite import PROGRAMS
from benches.suite.program import SIZES, Arguments, Array
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

Case = tuple[str, Callable[..., Any], Callable[[], Arguments]]

ITERATIONS = 1000


def running_sums(x: Array, y: Array) -> tuple[Array, Array]:
    """A scan cannot be cut into tasks."""
    return np.cumsum(np.sin(x)), np.cumsum(np.cos(y))


def towers(x: Array, left: Array, right: Array) -> Array:
    """Two chains of layers, each of which may be too small to share."""
    a = b = x
    for _ in range(16):
        a, b = np.tanh(a @ left), np.tanh(b @ right)
    return a + b


def two_rods(u: Array, v: Array) -> None:
    for rod in (u, v):
        for _ in range(40):
            rod[1:-1] = 0.5 * (rod[2:] + rod[:-2])


def two_loops(x: Array, y: Array) -> tuple[Array, Array]:
    def settle(start: Array) -> Array:
        return ab.fori_loop(0, 200, lambda _, state: np.cos(state), start)

    return settle(x), settle(y)


def sort_beside_scan(x: Array, y: Array) -> tuple[Array, Array]:
    """The sort runs in NumPy, on the calling thread."""
    return np.sort(x), np.cumsum(np.sin(y))


def random_arrays(*shapes: int | tuple[int, int]) -> Arguments:
    random = np.random.default_rng(0)
    return tuple(random.random(shape) for shape in shapes)


def branchy_cases() -> Iterator[Case]:
    for function in (running_sums, two_rods, two_loops, sort_beside_scan):
        for size in (100, 10_000, 300_000):
            arguments = functools.partial(random_arrays, size, size)
            yield f"{function.__name__}, {size:,}", function, arguments
    for size in (8, 40, 256):
        yield f"towers, {size}", towers, functools.partial(random_arrays, *[(size, size)] * 3)


def suite_cases() -> Iterator[Case]:
    for name, program in PROGRAMS.items():
        for size in SIZES:
            yield f"{name}, {size}", program.function, functools.partial(program.arguments, size)


def compare(case: Case, rounds: int, ratios: dict[str, float]) -> list[str]:
    name, function, make_arguments = case
    arguments = make_arguments()
    one, auto = (ab.jit(function, strict=True, streams=streams) for streams in (1, "auto"))
    report = auto.explain(*arguments)
    if report.listing == one.explain(*arguments).listing:
        return [name, "1", "", "same plan"]
    calls = {"one": lambda: one(*arguments), "auto": lambda: auto(*arguments)}
    for call in calls.values():
        call()
    seconds = time_interleaved(calls, rounds=rounds)
    ratios[name] = seconds["one"] / seconds["auto"]
    return [name, str(report.streams), format_seconds(seconds["one"]), format_ratio(ratios[name])]


def counting_loop(x: Array) -> None:
    def step(_: int, state: None) -> None:
        x[0] += 1

    ab.fori_loop(0, ITERATIONS, step, None)


def forking_loop(x: Array, y: Array) -> None:
    def step(_: int, state: None) -> None:
        for label, array in (("left", x), ("right", y)):
            with ab.stream(label):
                array += 1

    ab.fori_loop(0, ITERATIONS, step, None)


def relay(x: Array, y: Array) -> None:
    for _ in [None] * (ITERATIONS // 2):  # A loop over a list is unrolled.
        with ab.stream("left"):
            x[1:-1] = y[2:] - y[:-2]
        with ab.stream("right"):
            y[1:-1] = x[2:] - x[:-2]


def fixed_costs() -> Iterator[list[str]]:
    x, y = np.zeros(6), np.zeros(6)
    cases = {
        "An iteration": (counting_loop, (x,)),
        "An iteration whose body has two streams": (forking_loop, (x, y)),
        "A step of a chain that changes stream at every step": (relay, (x, y)),
    }
    for description, (function, arguments) in cases.items():
        calls = {
            str(threads): functools.partial(ab.jit(function, threads=threads), *arguments)
            for threads in (1, 2)
        }
        for call in calls.values():
            call()
        seconds = time_interleaved(calls).values()
        yield [description, *(format_seconds(each / ITERATIONS) for each in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print_table(["With tiny kernels", "One thread", "Two threads"], fixed_costs())
    ratios: dict[str, float] = {}
    rows = (compare(case, rounds, ratios) for case in (*branchy_cases(), *suite_cases()))
    print_table(["Program", "Streams", "One stream", 'Speed-up from "auto"'], rows)
    worst = min(ratios, key=ratios.__getitem__, default="every plan is the same")
    ratio = ratios.get(worst, 1.0)
    goal = '`streams="auto"` never over 3% slower than one stream'
    print_targets([Target(goal, f"{format_ratio(ratio)} ({worst})", ratio >= 1 / 1.03)])


if __name__ == "__main__":
    main()
