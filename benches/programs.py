"""Time real programs under anabranch, NumPy, Numba and JAX, after checking that they agree."""

import argparse
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benches.contenders import CONTENDERS, agrees
from benches.suite import PROGRAMS
from benches.suite.program import KINDS, SIZES, Program
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

PEERS = {"numpy": ("numpy",), "numba": ("numba", "numba parallel"), "jax": ("jax",)}


@dataclass(frozen=True)
class Measurement:
    program: str
    kind: str
    size: str
    seconds: dict[str, float]

    def speedup(self, *rivals: str) -> float:
        """How many times as fast anabranch is as the fastest of `rivals`."""
        return min(self.seconds[rival] for rival in rivals) / self.seconds["anabranch"]


def measure(program: Program, size: str, rivals: Sequence[str], rounds: int) -> Measurement:
    calls = {
        name: CONTENDERS[name](program, program.arguments(size)) for name in ("anabranch", *rivals)
    }
    expected = [np.array(output) for output in calls["numpy"]()]
    for name, call in calls.items():
        if name != "numpy" and not all(
            agrees(*pair) for pair in zip(call(), expected, strict=True)
        ):
            raise SystemExit(f"{name} disagrees with NumPy on {program.name} ({size})")
    return Measurement(program.name, program.kind, size, time_interleaved(calls, rounds=rounds))


def mean_speedup(measurements: Sequence[Measurement], *rivals: str) -> float:
    return statistics.geometric_mean(each.speedup(*rivals) for each in measurements)


def summary_rows(measurements: Sequence[Measurement], rivals: Sequence[str]) -> Iterator[list[str]]:
    for kind in KINDS:
        for sizes in (*((size,) for size in SIZES), SIZES):
            group = [each for each in measurements if each.kind == kind and each.size in sizes]
            if {each.size for each in group} == set(sizes):
                means = (format_ratio(mean_speedup(group, rival)) for rival in rivals)
                yield [kind, " and ".join(sizes), *means]


def targets(measurements: Sequence[Measurement], peers: Sequence[str]) -> Iterator[Target]:
    fusable = [each for each in measurements if each.kind != "other"]
    for peer in peers if fusable else ():
        mean = mean_speedup(fusable, *PEERS[peer])
        goal, met = {
            "numpy": ("at least 4x NumPy", mean >= 4),
            "numba": ("ahead of Numba, serial or parallel, whichever is faster", mean > 1),
            "jax": ("ahead of JAX", mean > 1),
        }[peer]
        yield Target(f"Stencils and elementwise programs {goal}", format_ratio(mean), met)
    worst = min(measurements, key=lambda each: each.speedup("numpy"))
    ratio = worst.speedup("numpy")
    measured = f"{format_ratio(ratio)} ({worst.program}, {worst.size})"
    yield Target("No program under 0.95x NumPy", measured, ratio >= 0.95)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PROGRAMS,
        default=list(PROGRAMS),
        metavar="NAME",
        help=", ".join(PROGRAMS),
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, default=list(PEERS), help="numpy always runs"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the times here")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peers = [peer for peer in PEERS if peer == "numpy" or peer in options.peers]
    rivals = [rival for peer in peers for rival in PEERS[peer]]
    columns = [f"vs {rival}" for rival in rivals]
    measurements: list[Measurement] = []

    def rows() -> Iterator[list[str]]:
        for name in options.only:
            for size in options.sizes:
                result = measure(PROGRAMS[name], size, rivals, options.rounds)
                measurements.append(result)
                times = (format_seconds(result.seconds[each]) for each in ("numpy", "anabranch"))
                ratios = (format_ratio(result.speedup(rival)) for rival in rivals)
                yield [name, result.kind, size, *times, *ratios]

    print("A ratio is the peer's time over anabranch's: above 1x, anabranch is faster.\n")
    print_table(["Program", "Kind", "Size", "NumPy", "anabranch", *columns], rows())
    print_table(["Geometric mean", "Size", *columns], summary_rows(measurements, rivals))
    print_targets(targets(measurements, peers))
    if options.json:
        options.json.write_text(json.dumps([asdict(each) for each in measurements], indent=2))


if __name__ == "__main__":
    main()
