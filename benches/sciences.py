"""Time programs from ten fields, run unchanged with `strict=True`, beside NumPy."""

import argparse
import statistics
import time
from collections.abc import Iterator

import numpy as np

import anabranch as ab
from benches.contenders import agrees
from benches.suite.program import SIZES, Program
from benches.suite.sciences import SCIENCES
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved


def outputs(result: object) -> list[np.ndarray]:
    """With NaN as zero, since some programs mark points with it."""
    items = result.values() if isinstance(result, dict) else result
    return [np.nan_to_num(it) for it in (items if isinstance(result, dict | tuple) else [result])]


def measure(program: Program, size: str) -> tuple[dict[str, float], int]:
    """Seconds for each contender and for the first call, and the number of fallbacks."""
    arguments, jitted = program.arguments(size), ab.jit(program.function, strict=True)
    start = time.perf_counter()
    result = jitted(*arguments)
    first_call = time.perf_counter() - start
    pairs = zip(outputs(result), outputs(program.function(*arguments)), strict=True)
    if not all(agrees(*pair) for pair in pairs):
        raise SystemExit(f"anabranch disagrees with NumPy on {program.name} ({size})")
    calls = {"numpy": lambda: program.function(*arguments), "anabranch": lambda: jitted(*arguments)}
    seconds = time_interleaved(calls) | {"first call": first_call}
    return seconds, len(jitted.explain(*arguments).fallbacks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SCIENCES, default=SCIENCES, metavar="NAME", help="%(choices)s"
    )
    options = parser.parse_args()
    speedups: dict[str, float] = {}

    def rows() -> Iterator[list[str]]:
        for name in options.only:
            for size in SIZES:
                seconds, fallbacks = measure(SCIENCES[name], size)
                ratio = speedups[f"{name}, {size}"] = seconds["numpy"] / seconds["anabranch"]
                times = map(format_seconds, seconds.values())
                yield [name, size, format_ratio(ratio), *times, str(fallbacks)]

    print_table(
        ["Program", "Size", "vs NumPy", "NumPy", "anabranch", "First call", "Fallbacks"], rows()
    )
    print(f"Geometric mean: {format_ratio(statistics.geometric_mean(speedups.values()))}\n")
    worst = min(speedups, key=speedups.__getitem__)
    measured = f"{format_ratio(speedups[worst])} ({worst})"
    print_targets([Target("No program under 0.95x NumPy", measured, speedups[worst] >= 0.95)])


if __name__ == "__main__":
    main()
