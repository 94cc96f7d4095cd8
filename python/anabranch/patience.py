"""Decides when tracing a function again would cost more than it can save.

Only counts and sizes decide, never time, so that the same calls always take the same path.
"""

from typing import Any

import numpy as np

_MOST_REFUSALS = 16
_MOST_EVICTIONS = 100
_HITS_THAT_REPAY_A_TRACE = 10
_ELEMENTS_THAT_REPAY_A_TRACE = 100_000
"""Tracing an op takes about as long as NumPy does to run it on this many elements."""
_PAUSE = 10_000
"""Calls that fit no plan and run plainly before tracing is tried again."""


class Patience:
    def __init__(self) -> None:
        self._refusals = self._evictions = self._hits_before = self._paused_for = 0

    def is_paused(self, args: tuple[Any, ...]) -> bool:
        """Count a call that fits no plan. Whether it should run plainly, without a trace."""
        if self._paused_for == 0 or _are_large(args):
            return False
        self._paused_for -= 1
        return True

    def pause(self) -> None:
        self._paused_for = _PAUSE

    def is_spent_by_refusals(self, refused: bool) -> bool:
        self._refusals = self._refusals + 1 if refused else 0
        return self._refusals >= _MOST_REFUSALS

    def is_spent_by_evictions(self, args: tuple[Any, ...], hits: int) -> bool:
        """Count a trace that pushed a plan out. Whether such traces go unrepaid."""
        if _are_large(args):
            return False
        if self._evictions == 0:
            self._hits_before = hits
        self._evictions = (self._evictions + 1) % _MOST_EVICTIONS
        repaid = hits - self._hits_before >= _HITS_THAT_REPAY_A_TRACE * _MOST_EVICTIONS
        return self._evictions == 0 and not repaid


def _are_large(args: tuple[Any, ...]) -> bool:
    return any(type(it) is np.ndarray and it.size >= _ELEMENTS_THAT_REPAY_A_TRACE for it in args)
