"""Where a second thread starts to pay: `python -m benches.threads`."""

import functools
from collections.abc import Iterator

import numpy as np

import anabranch as ab
from benches.suite.program import Array
from benches.tables import format_ratio, format_seconds, print_table
from benches.timing import time_interleaved


def add(a: Array, b: Array) -> None:
    a += b


def total(a: Array, b: Array) -> np.floating:
    return (a * b).sum()


def exponential(a: Array, b: Array) -> None:
    np.exp(b, out=a)


def rows() -> Iterator[list[str]]:
    for function in (add, total, exponential):
        for size in (1000, 2000, 4000, 8000, 16_000, 24_000, 32_000, 64_000, 1_000_000):
            arguments = np.ones(size), np.ones(size)
            calls = {
                str(threads): functools.partial(ab.jit(function, threads=threads), *arguments)
                for threads in (1, 2)
            }
            one, two = time_interleaved(calls, batch=10).values()
            yield [function.__name__, f"{size:,}", format_seconds(one), format_ratio(one / two)]


if __name__ == "__main__":
    print_table(["Kernel", "Elements", "One thread", "Speed-up from two"], rows())
