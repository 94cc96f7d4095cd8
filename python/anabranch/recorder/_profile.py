"""Times the ops of a plan, one at a time."""

from dataclasses import dataclass
from time import perf_counter

from anabranch.recorder._replay import Replay, blame


@dataclass(frozen=True)
class Profile:
    """By op number, the names and the mean times of one run. A sync takes none."""

    names: tuple[str, ...]
    seconds: tuple[float, ...]

    def total(self, containing: str = "") -> float:
        """The seconds in the ops whose names contain this."""
        pairs = zip(self.names, self.seconds, strict=True)
        return sum((seconds for name, seconds in pairs if containing in name), 0.0)

    def split(self, at: str) -> tuple[float, float]:
        """The seconds before the first op whose name contains `at`, and from that op onwards."""
        first = next((op for op, name in enumerate(self.names) if at in name), len(self.names))
        return sum(self.seconds[:first], 0.0), sum(self.seconds[first:], 0.0)

    def __str__(self) -> str:
        rows = enumerate(zip(self.names, self.seconds, strict=True))
        lines = (f"{op:>6}  {1e3 * seconds:>10.3f}  {name}" for op, (name, seconds) in rows)
        return "\n".join([f"{'op':>6}  {'ms':>10}  name", *lines])


def add_times(replay: Replay, seconds: list[float]) -> None:
    """Runs the plan once on this thread, so that no op's time takes in a wait for another."""
    for op, function, arguments in replay.in_order():
        start = perf_counter()
        try:
            function(*arguments)
        except BaseException as failure:
            blame(failure, replay.plan._graph, op)
            raise
        seconds[op] += perf_counter() - start
