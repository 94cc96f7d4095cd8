"""What `explain` tells of a plan."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """An op, or a whole function, that runs in Python."""

    op: str
    reason: str
    location: str

    def __str__(self) -> str:
        return f"{self.op} at {self.location}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    kernels: int
    """Launch instructions, matrix products included."""
    partitions: int
    """Runs of instructions on one engine."""
    streams: int
    """The most that any one body has."""
    events: int
    """Waits of one stream for another."""
    arena_bytes: int
    lower_bound_bytes: int
    """The most temporary bytes live at once in the chosen order."""
    fallbacks: list[Fallback]
    listing: str = field(repr=False)
    """The plan's instructions, one per line, under their streams."""

    def __str__(self) -> str:
        rows = {
            "kernels": self.kernels,
            "partitions": self.partitions,
            "streams": self.streams,
            "events": self.events,
            "arena": f"{self.arena_bytes:,} bytes (lower bound {self.lower_bound_bytes:,})",
            "fallbacks": len(self.fallbacks),
        }
        lines = [f"plan of {self.name}", *(f"  {name:<12}{value}" for name, value in rows.items())]
        # An unrolled loop repeats its fallbacks.
        return "\n".join([*lines, *dict.fromkeys(f"    {fallback}" for fallback in self.fallbacks)])
