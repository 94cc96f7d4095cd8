"""Notices a cache of plans that costs more than it saves."""

import time

_WINDOW = 100


class Thrashing:
    """Watches the traces that push another plan out of a full cache."""

    def __init__(self) -> None:
        self._traces, self._start, self._spent = 0, 0.0, 0.0

    def is_shown_by(self, start: float) -> bool:
        """Count a trace, begun at that `perf_counter`. Whether such traces take most of the time.

        Time decides rather than counts, since a trace per call is well spent on large arrays.
        """
        now = time.perf_counter()
        if self._traces % _WINDOW == 0:
            self._start, self._spent = start, 0.0
        self._traces += 1
        self._spent += now - start
        return self._traces % _WINDOW == 0 and 2 * self._spent > now - self._start
