"""The loop behind Loop and Scan: it carries a state, and stacks further results of each trip."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.program.operators import Cut, Padded
from anabranch.program.steps import Type
from anabranch.program.tracing import Tracing
from anabranch.trace.control import inputs, loops
from anabranch.trace.values import TracedArray

Body = Callable[[Any, Sequence[Any]], list[Any]]
"""From the index and the state to whether to go on, the next state, and what to stack."""

_MOST_SPARE_BYTES = 2**26
"""A loop that may stop early gets room for all its trips only if that takes no more than this."""


class Loops(ABC):
    @abstractmethod
    def run(
        self, limit: Any, condition: Any, initial: Sequence[Any], body: Body, types: Sequence[Type]
    ) -> list[Any]:
        """The last state and the stacks. `types` are those that the graph gives what is stacked."""

    def operand(self, value: Any) -> Any:
        return value

    def row(self, array: Any, index: Any) -> Any:
        return self.operand(array)[index[()], ...]


class HostLoops(Loops):
    def run(
        self, limit: Any, condition: Any, initial: Sequence[Any], body: Body, types: Sequence[Type]
    ) -> list[Any]:
        state, rows, trips = list(initial), [], 0
        most = np.inf if limit is None else limit.item()
        while trips < most and (condition is None or inputs.plain_truth(condition)):
            condition, *results = body(np.array(trips, np.int64), state)
            state, trips = results[: len(state)], trips + 1
            rows += [results[len(state) :]] * bool(types)
        if not trips:
            return [*state, *map(_empty_stack, types)]
        return [*state, *map(np.stack, zip(*rows, strict=True))]


def _empty_stack(row: Type) -> Any:
    shape = [it if isinstance(it, int) else 0 for it in row.shape or ()]
    return np.empty((0, *shape), np.float32 if row.dtype is None else row.dtype)


class _MayStop(BaseException):
    """The body's condition is not always true, so the loop is not a counted one."""


class PlanLoops(Loops):
    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    def operand(self, value: Any) -> Any:
        return self._tracing.stand_in(value)

    def run(
        self, limit: Any, condition: Any, initial: Sequence[Any], body: Body, types: Sequence[Type]
    ) -> list[Any]:
        tracing = self._tracing
        if types and limit is None:
            raise Cut("it stacks results, and has no limit on its trips")
        if types:
            limit, condition = (
                tracing.known(it, "its count of trips") for it in (limit, condition)
            )
        condition = np.True_ if condition is None else condition.reshape(())
        if limit is not None:
            limit = np.maximum(limit.reshape(()), 0) * condition
            try:
                return _Rolled(tracing, limit, body, types).counted(initial)
            except _MayStop:
                pass
        return _Rolled(tracing, limit, body, types).tested(condition, initial)


class _Rolled:
    """One attempt at recording a loop."""

    def __init__(self, tracing: Tracing, limit: Any, body: Body, types: Sequence[Type]) -> None:
        self._tracing, self._limit, self._body, self._types = tracing, limit, body, types
        self._region = tracing.record.region
        self._stacks: list[Any] = []

    def counted(self, initial: Sequence[Any]) -> list[Any]:
        def step(index: Any, state: list[Any]) -> list[Any]:
            goes_on, state, rows = self._trip(index, state)
            if type(goes_on) is TracedArray or not goes_on.all():
                raise _MayStop
            self._store(index, rows)
            return state

        # Even a loop that never runs is traced, so that its stacks get their shapes.
        is_known = type(self._limit) is not TracedArray and self._limit > 0
        stop = int(self._limit) if is_known else inputs.bound(self._tracing.copy(self._limit))
        state = self._repeat(loops.Loop(step, _names(initial), stop=stop), initial)
        return [*state, *(it[: self._limit] for it in self._filled())]

    def tested(self, condition: Any, initial: Sequence[Any]) -> list[Any]:
        def test(state: list[Any]) -> Any:
            index, goes_on = state[:2]
            return inputs.truth(goes_on if self._limit is None else goes_on & (index < self._limit))

        def step(_: None, state: list[Any]) -> list[Any]:
            goes_on, following, rows = self._trip(index := state[0], state[2:])
            if (
                rows
                and sum(it.size * it.dtype.itemsize for it in rows) * int(self._limit)
                > _MOST_SPARE_BYTES
            ):
                raise Cut("it stacks results, and may stop long before its limit")
            self._store(index[()], rows)
            return [*map(self._tracing.copy, (index + 1, goes_on.reshape(()))), *following]

        initial = [np.int64(0), condition, *initial]
        trips, _, *state = self._repeat(loops.Loop(step, _names(initial), test), initial)
        return [*state, *(Padded(it, trips, 0) for it in self._filled())]

    def _repeat(self, loop: loops.Loop, initial: Sequence[Any]) -> list[Any]:
        return loops.repeat(loop, [*map(self._tracing.copy, initial)])

    def _trip(self, index: TracedArray, state: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        copy = self._tracing.copy
        goes_on, *results = self._body(index.viewed(index.window), state)
        if type(goes_on) is Padded:
            raise Cut("the shape of its condition depends on data")
        following = [
            old if new is old else copy(new) for old, new in zip(state, results, strict=False)
        ]
        require_alike(state, following, "its body takes and yields")
        return goes_on, following, [*map(copy, results[len(state) :])]

    def _store(self, index: Any, rows: list[Any]) -> None:
        """The stacks outlive the body, although only the body can tell their shapes."""
        for row in rows[len(self._stacks) :]:
            view = self._tracing.record.allocate((max(int(self._limit), 1), *row.shape), row.dtype)
            view.storage.region, view.storage.pins = self._region, None
            self._stacks.append(TracedArray(view))
        for stack, row in zip(self._stacks, rows, strict=True):
            stack[index] = row

    def _filled(self) -> list[Any]:
        if len(self._stacks) < len(self._types):
            raise Cut("its body fails, or never runs")
        return self._stacks


def _names(state: Sequence[Any]) -> list[str]:
    return [f"value {at}" for at in range(len(state))]


def require_alike(first: Sequence[Any], second: Sequence[Any], clause: str) -> None:
    for a, b in zip(first, second, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise Cut(f"{clause} {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)}")
