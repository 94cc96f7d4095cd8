"""Times work on a stream with CUDA events, without making the host wait in between."""

from typing import Any

from anabranch.engines.cuda.driver.device import Stream
from anabranch.engines.cuda.driver.libraries import checked, package

_MOST_EVENTS = 4096
"""More are read and freed, which makes the host wait once."""


class Stopwatch:
    def __init__(self) -> None:
        self._cuda = package("cupy").cuda
        self._events: list[Any] = []
        """The first is the last that has been read."""
        self._seconds = [0.0]

    @checked
    def mark(self, stream: Stream) -> None:
        self._events.append(event := self._cuda.Event())
        event.record(stream)
        # Only after a pair's second mark, so that the wait is in no pair.
        if len(self._events) > _MOST_EVENTS and (len(self._seconds) + len(self._events)) % 2:
            self.pairs()

    @checked
    def pairs(self) -> list[tuple[float, float]]:
        """The marks two by two, in seconds from the first."""
        if len(self._events) > 1:
            (first, *others), origin = self._events, self._seconds[-1]
            others[-1].synchronize()
            self._seconds += (
                origin + self._cuda.get_elapsed_time(first, it) / 1e3 for it in others
            )
            del self._events[:-1]
        return list(zip(self._seconds[::2], self._seconds[1::2], strict=False))
