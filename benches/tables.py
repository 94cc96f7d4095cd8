"""Markdown output."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Target(NamedTuple):
    description: str
    measured: str
    met: bool


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(seconds) >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}x"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as it arrives, so that a long run shows its progress."""
    print(f"| {' | '.join(header)} |")
    print("|---" * len(header) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def print_targets(targets: Iterable[Target]) -> None:
    print_table(
        ("Target", "Measured", "Result"),
        ((text, measured, "met" if met else "**missed**") for text, measured, met in targets),
    )
