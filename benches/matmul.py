"""Time `a @ b` under jit beside NumPy, on the shapes where libraries differ most."""

import argparse
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import anabranch as ab
from benches.contenders import agrees
from benches.suite.program import Array
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

TARGET_RATIO = 0.95


class Case(NamedTuple):
    name: str
    left: tuple[int, ...]
    right: tuple[int, ...]
    left_order: str = "C"
    right_order: str = "C"


CASES = (
    Case("large", (1536, 1536), (1536, 1536)),
    Case("medium", (256, 256), (256, 256)),
    Case("small", (48, 48), (48, 48)),
    Case("tall and skinny", (100_000, 32), (32, 32)),
    Case("short and wide", (16, 512), (512, 8192)),
    Case("long inner axis", (32, 100_000), (100_000, 32)),
    Case("batched", (32, 256, 64), (32, 64, 256)),
    Case("batched, tiny", (4096, 8, 8), (4096, 8, 8)),
    Case("batched, shared right", (32, 128, 256), (256, 256)),
    Case("left transposed", (768, 768), (768, 768), left_order="F"),
    Case("right transposed", (768, 768), (768, 768), right_order="F"),
    Case("matrix-vector", (3000, 3000), (3000,)),
    Case("matrix-vector, in cache", (300, 300), (300,)),
    Case("vector-matrix", (3000,), (3000, 3000)),
    Case("matrix-vector, short rows", (100_000, 20), (20,)),
    Case("vector-matrix, short rows", (100_000,), (100_000, 6)),
    Case("two long rows", (2, 100_000), (100_000, 2), right_order="F"),
)


def product(a: Array, b: Array) -> Array:
    return a @ b


def measure(case: Case, dtype: str, rounds: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    a = random.standard_normal(case.left).astype(dtype, order=case.left_order)
    b = random.standard_normal(case.right).astype(dtype, order=case.right_order)
    jitted = ab.jit(product, strict=True)
    if not agrees(jitted(a, b), a @ b):
        raise SystemExit(f"anabranch disagrees with NumPy on {case.name} ({dtype})")
    calls = {
        "numpy": functools.partial(product, a, b),
        "anabranch": functools.partial(jitted, a, b),
    }
    return time_interleaved(calls, rounds=rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    rounds = parser.parse_args().rounds
    ratios: dict[str, float] = {}

    def rows() -> Iterator[list[str]]:
        for case in CASES:
            for dtype in ("float32", "float64"):
                seconds = measure(case, dtype, rounds)
                ratio = ratios[f"{case.name}, {dtype}"] = seconds["numpy"] / seconds["anabranch"]
                times = map(format_seconds, seconds.values())
                yield [case.name, f"{case.left} @ {case.right}", dtype, *times, format_ratio(ratio)]

    print_table(["Case", "Shapes", "Type", "NumPy", "anabranch", "vs numpy"], rows())
    worst = min(ratios, key=ratios.__getitem__)
    measured = f"{format_ratio(ratios[worst])} ({worst})"
    goal = f"No product under {TARGET_RATIO}x NumPy"
    print_targets([Target(goal, measured, ratios[worst] >= TARGET_RATIO)])


if __name__ == "__main__":
    main()
