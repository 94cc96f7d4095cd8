"""What the steps of a graph mean.

A variable or a feed is read by each step that uses it, when that step runs. Every other value is
fixed once it is made. A view of a variable is therefore copied before anything is written.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch import control
from anabranch.ops import Declaration
from anabranch.ops.user import RegisteredOp, overlaps
from anabranch.program import bfloat16
from anabranch.program.foreign import Foreign
from anabranch.program.operators import Operator
from anabranch.program.steps import Block, Slot, Snapshot, Step

Arm = Callable[[], list[Any]]


class Evaluation:
    """One run, on real arrays. A subclass can put other values in their place."""

    def __init__(self, graph: Snapshot, feeds: Sequence[Any], variables: Sequence[Any]) -> None:
        self.graph, self.feeds = graph, feeds
        self.mutable = [*feeds, *variables]
        self._values: dict[Slot, Any] = dict(graph.constants)
        self._values.update(zip(graph.variables, variables, strict=True))

    def run(self, repeats: Any) -> list[Any]:
        """The outputs of one step, after so many others if `repeats` is not None."""

        def repeat(index: Any, state: None) -> None:
            self.block(self.graph.block, self.feeds)

        if repeats is not None:
            control.fori_loop(0, repeats, repeat, None)
        results = self.block(self.graph.block, self.feeds)
        return [*map(self.output, self.graph.block.outputs, results)]

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        values = self._values
        values.update(zip(block.inputs, arguments, strict=True))
        views: list[Slot] = []
        for step in block.steps:
            while step.writes and views:
                slot = views.pop()
                values[slot] = self.copy(values[slot])
            results = self.step(step, [values[slot] for slot in step.inputs])
            values.update(zip(step.outputs, results, strict=True))
            if block.writes:
                views += (slot for slot in step.outputs if self.is_borrowed(values[slot]))
        return [values[slot] for slot in block.outputs]

    def step(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        meaning = step.meaning
        if isinstance(meaning, Operator):
            return meaning.check(self.block, inputs)
        if step.op == "Dead":
            return [None]
        if isinstance(meaning, Declaration):
            return [self.built_in(meaning, inputs, meaning.defaults | dict(step.attributes))]
        if isinstance(meaning, RegisteredOp):
            result = self.call(meaning, inputs, step.attributes)
            return result if len(step.outputs) > 1 else [result][: len(step.outputs)]
        if isinstance(meaning, Foreign):
            return meaning(*inputs)
        assert isinstance(meaning, Mapping)
        return self._branch(meaning, inputs[0]) if step.op == "If" else self._loop(meaning, inputs)

    def _branch(self, blocks: Mapping[str, Block], predicate: Any) -> Sequence[Any]:
        def arm(role: str) -> list[Any]:
            return [self._carried(it) for it in self.block(blocks[role], ())]

        return self.choose(predicate, partial(arm, "if_true"), partial(arm, "if_false"))

    def _loop(self, blocks: Mapping[str, Block], initial: list[Any]) -> Sequence[Any]:
        def keep_going(state: tuple[Any, ...]) -> Any:
            return self.block(blocks["condition"], state)[0]

        def body(state: tuple[Any, ...]) -> tuple[Any, ...]:
            pairs = zip(state, self.block(blocks["body"], state), strict=True)
            return tuple([old if new is old else self._carried(new) for old, new in pairs])

        return control.while_loop(keep_going, body, tuple([self._carried(it) for it in initial]))

    def _carried(self, value: Any) -> Any:
        """None is a dead value, which only a branch or a loop passes on."""
        return None if value is None else self.copy(value)

    def choose(self, predicate: Any, if_true: Arm, if_false: Arm) -> list[Any]:
        return control.cond(predicate, if_true, if_false)

    def built_in(self, op: Declaration, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            if bfloat16.is_involved(inputs):
                table = self.graph.table
                return np.asarray(bfloat16.apply(table, op, op.reference, inputs, attributes))
            return np.asarray(op.reference(*inputs, **attributes))

    def call(self, op: RegisteredOp, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        return op(*map(np.asarray, inputs), **attributes)

    def copy(self, value: Any) -> Any:
        """A new array in C order and native byte order, even if it has no axes."""
        return np.array(value, value.dtype.newbyteorder("="), order="C")

    def output(self, slot: Slot, value: Any) -> Any:
        """The value as an array that nothing else holds."""
        return self.copy(value)

    def is_borrowed(self, value: Any) -> bool:
        """Whether it shares memory with a variable or a feed."""
        return overlaps(value, self.mutable)
