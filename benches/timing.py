"""Timing of several contenders side by side on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

IDLE_POLL_SECONDS = 0.01
IDLE_LIMIT_SECONDS = 0.5


def wait_until_idle() -> None:
    """Sleep until the last contender's threads stop spinning and leave the cores to the next."""
    deadline = time.perf_counter() + IDLE_LIMIT_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - before < IDLE_POLL_SECONDS / 10:
            return


def time_one_turn(call: Call, seconds: float, batch: int) -> float:
    """Return the median time of a call, over batches that fill about `seconds`."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - start) / batch)
    return statistics.median(samples)


def time_interleaved(
    calls: Mapping[str, Call], *, rounds: int = 5, seconds: float = 0.04, batch: int = 1
) -> dict[str, float]:
    """Return each contender's seconds per call: the median of its turns, one turn a round.

    Taking turns spreads a slow spell of the machine over all contenders. A `batch` above one is
    for calls so short that reading the clock would count.
    """
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            wait_until_idle()
            turns[name].append(time_one_turn(call, seconds, batch))
    return {name: statistics.median(times) for name, times in turns.items()}
