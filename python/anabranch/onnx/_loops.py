"""The loop behind Loop and Scan: it carries a state, and stacks further results of each trip."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from anabranch.program.operators import Cut, Padded
from anabranch.program.steps import Type
from anabranch.program.tracing import Tracing
from anabranch.trace.control import inputs, loops
from anabranch.trace.values import TracedArray

Body = Callable[[Any, Sequence[Any]], list[Any]]
"""From the index and the state to whether to go on, the next state, and what to stack."""

_MOST_UNROLLED_TRIPS = 256
_MOST_UNROLLED_STEPS = 20_000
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
        if not len(array):  # A loop without trips is traced all the same, for its shapes.
            return np.broadcast_to(np.zeros((), array.dtype), array.shape[1:])
        return self.operand(array)[index[()], ...]


class HostLoops(Loops):
    def run(
        self, limit: Any, condition: Any, initial: Sequence[Any], body: Body, types: Sequence[Type]
    ) -> list[Any]:
        state, rows, trips = list(initial), [], 0
        most = np.inf if limit is None else limit.item()
        while trips < most and self.holds(condition):
            condition, *results = body(np.array(trips, np.int64), state)
            state, trips = results[: len(state)], trips + 1
            rows += [results[len(state) :]] * bool(types)
        if not trips:
            return [*state, *map(_empty_stack, types)]
        return [*state, *map(self.stacked, zip(*rows, strict=True))]

    def holds(self, condition: Any) -> bool:
        return condition is None or inputs.plain_truth(condition)

    def stacked(self, rows: Sequence[Any]) -> Any:
        return np.stack(rows)


def _empty_stack(row: Type) -> Any:
    shape = [it if isinstance(it, int) else 0 for it in row.shape or ()]
    return np.empty((0, *shape), np.float32 if row.dtype is None else row.dtype)


class _Unrolled(HostLoops):
    """Traces each trip by itself, so that its index is known and its shapes are its own."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    def holds(self, condition: Any) -> bool:
        if len(self._tracing.record.origins) > _MOST_UNROLLED_STEPS:
            raise Cut("it is too long to unroll")
        return super().holds(self._tracing.known(condition, "its condition"))

    def stacked(self, rows: Sequence[Any]) -> Any:
        return np.stack([*map(self._tracing.copy, rows)])


class PlanLoops(Loops):
    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    def operand(self, value: Any) -> Any:
        return self._tracing.stand_in(value)

    def run(
        self, limit: Any, condition: Any, initial: Sequence[Any], body: Body, types: Sequence[Type]
    ) -> list[Any]:
        tracing = self._tracing
        try:
            return _Rolled(tracing, limit, condition, body, bool(types)).run(initial)
        except Cut:
            with suppress(Cut):
                if limit is not None and (most := tracing.known(limit, "")) <= _MOST_UNROLLED_TRIPS:
                    return _Unrolled(tracing).run(most, condition, initial, body, types)
            raise


class _Again(BaseException):
    """Tracing the body has shown something that has to be known before the loop."""


class _Rolled:
    """Records a loop as the plan's own: a counted one if its body never stops it."""

    def __init__(
        self, tracing: Tracing, limit: Any, condition: Any, body: Body, has_stacks: bool
    ) -> None:
        if has_stacks and limit is None:
            raise Cut("it stacks results, and has no limit on its trips")
        if has_stacks:
            limit, condition = (tracing.known(it, "its trip count") for it in (limit, condition))
        self._tracing, self._body, self._has_stacks = tracing, body, has_stacks
        self._condition = np.True_ if condition is None else condition.reshape(())
        self._limit: Any = None
        if limit is not None:
            self._limit = np.maximum(limit.reshape(()), 0) * self._condition
        self._may_stop = limit is None
        self._rows: list[Any] = []
        self._stacks: list[Any] = []

    def run(self, initial: Sequence[Any]) -> list[Any]:
        while True:
            try:
                results = self._tested(initial) if self._may_stop else self._counted(initial)
            except _Again:
                self._stacks = [*map(self._stack, self._rows)]
                continue
            if self._has_stacks and not self._stacks:
                raise Cut("its body fails")
            return results

    def _stack(self, row: Any) -> TracedArray:
        shape = (max(int(self._limit), 1), *row.shape)
        if self._may_stop and math.prod(shape) * row.dtype.itemsize > _MOST_SPARE_BYTES:
            raise Cut("it stacks results, and may stop long before its limit")
        return TracedArray(self._tracing.record.allocate(shape, row.dtype))

    def _counted(self, initial: Sequence[Any]) -> list[Any]:
        # Even a loop that never runs is traced, so that its stacks get their shapes.
        is_known = type(self._limit) is not TracedArray and self._limit > 0
        stop = int(self._limit) if is_known else inputs.bound(self._tracing.copy(self._limit))
        loop = loops.Loop(lambda *given: self._trip(*given)[1:], _names(initial), stop=stop)
        return [*self._repeat(loop, initial), *(it[: self._limit] for it in self._stacks)]

    def _tested(self, initial: Sequence[Any]) -> list[Any]:
        def test(state: list[Any]) -> Any:
            index, goes_on = state[:2]
            return inputs.truth(goes_on if self._limit is None else goes_on & (index < self._limit))

        def step(_: None, state: list[Any]) -> list[Any]:
            goes_on, *following = self._trip(state[0][()], state[2:])
            return [*map(self._tracing.copy, (state[0] + 1, goes_on.reshape(()))), *following]

        initial = [np.int64(0), self._condition, *initial]
        trips, _, *state = self._repeat(loops.Loop(step, _names(initial), test), initial)
        return [*state, *(Padded(it, trips, 0) for it in self._stacks)]

    def _repeat(self, loop: loops.Loop, initial: Sequence[Any]) -> list[Any]:
        return loops.repeat(loop, [*map(self._tracing.copy, initial)])

    def _trip(self, index: TracedArray, state: list[Any]) -> list[Any]:
        """Whether to go on, and the next state."""
        copy = self._tracing.copy
        goes_on, *results = self._body(index.viewed(index.window), state)
        pairs = zip(state, results, strict=False)
        following = [old if new is old else copy(new) for old, new in pairs]
        require_alike(state, following, "its body takes and yields")
        self._rows = [*map(copy, results[len(state) :])]
        may_stop = not isinstance(goes_on, np.ndarray | np.generic) or not goes_on.all()
        if may_stop > self._may_stop or len(self._rows) > len(self._stacks):
            self._may_stop |= may_stop
            raise _Again
        for stack, row in zip(self._stacks, self._rows, strict=True):
            stack[index] = row
        return [copy(goes_on) if self._may_stop else goes_on, *following]


def _names(state: Sequence[Any]) -> list[str]:
    return [f"value {at}" for at in range(len(state))]


def require_alike(first: Sequence[Any], second: Sequence[Any], clause: str) -> None:
    for a, b in zip(first, second, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise Cut(f"{clause} {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)}")
