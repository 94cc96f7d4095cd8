"""Lets `check=True` run a function twice, and each impure op in it only once.

The Plan's calls are written down. The plain function is then handed what they returned and wrote.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from anabranch.ops.declaration import Array, Declaration
from anabranch.ops.state import can_change, state_of

Reference = Callable[[], Sequence[Any]]

_open: ContextVar["Journal | None"] = ContextVar("journal", default=None)


class _Outcome(NamedTuple):
    results: list[Array]
    state: list[Array]
    written: list[Array]
    """What it left in the inputs that it writes, and then in its state."""


class Journal:
    """Of one run."""

    def __init__(self) -> None:
        self.is_replaying = False
        self.planned: list[Any] = []
        """The name and the inputs of each call that the Plan made."""
        self.plain: list[Any] = []
        """The same for the plain function."""
        self._outcomes: dict[Declaration, deque[_Outcome]] = defaultdict(deque)
        # A checked function may be called by another that is being checked.
        self._outer = _open.get()

    def _note(self, op: Declaration, inputs: Sequence[Any], run: Reference) -> Sequence[Any]:
        self.planned.append((op.name, _copies(inputs)))
        state = list(filter(can_change, state_of(op)))
        with opened(self._outer):
            results = call(op, inputs, run)
        written = _copies([*(inputs[position] for position in op.writes), *state])
        self._outcomes[op].append(_Outcome(_copies(results), state, written))
        return results

    def _replay(self, op: Declaration, inputs: Sequence[Any], run: Reference) -> Sequence[Any]:
        # Another engine may have run the op in a way of its own.
        if op in self._outcomes:
            self.plain.append((op.name, _copies(inputs)))
        if not self._outcomes.get(op):
            with opened(self._outer):
                return call(op, inputs, run)
        outcome = self._outcomes[op].popleft()
        targets = [*(inputs[position] for position in op.writes), *outcome.state]
        for target, value in zip(targets, outcome.written, strict=True):
            if target.shape == value.shape:  # Otherwise the comparison of the inputs will object.
                target[...] = value
        return outcome.results


@contextmanager
def opened(journal: Journal | None) -> Iterator[None]:
    token = _open.set(journal)
    try:
        yield
    finally:
        _open.reset(token)


def current() -> Journal | None:
    return _open.get()


def is_open() -> bool:
    return _open.get() is not None


def call(op: Declaration, inputs: Sequence[Any], run: Reference) -> Sequence[Any]:
    """The results of an impure op."""
    if (journal := _open.get()) is None:
        return run()
    return (journal._replay if journal.is_replaying else journal._note)(op, inputs, run)


def run_with(journal: Journal, function: Callable[..., Any], /, *arguments: Any) -> Any:
    with opened(journal):
        return function(*arguments)


def _copies(values: Sequence[Any]) -> list[Array]:
    return [np.array(it) for it in values]
