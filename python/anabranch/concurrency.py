"""Stand-ins for what the standard library leaves unsafe under threads, forks and Ctrl-C."""

import functools
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class ProcessLock:
    """`with lock():` is re-entrant, and free in a forked child, whatever thread held it.

    What it guards must therefore be usable if that thread stops at any point.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> AbstractContextManager[bool]:
        return self._locks.setdefault(os.getpid(), threading.RLock())


class cached_property(functools.cached_property[T]):
    """As from Python 3.12 on. Before, all instances share a lock, which a fork can leave held."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class _Silence:
    """Takes the place of a filter's pattern, and matches whatever one thread warns of."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def silenced() -> Iterator[None]:
    """Ignores this thread's warnings. Two threads in `catch_warnings` would restore each other's
    filters, and could leave the process silent for good.
    """
    filters: Any = warnings.filters
    entry = "ignore", (silence := _Silence()), Warning, None, 0
    try:
        filters.insert(0, entry)
        yield
    finally:
        silence.thread = None  # Someone may have copied the filters meanwhile.
        with suppress(ValueError):
            filters.remove(entry)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C until the end, for code that it would leave with a lock held."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    received: list[int] = []
    try:
        signal.signal(signal.SIGINT, lambda number, _: received.append(number))
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if received:
            raise KeyboardInterrupt
