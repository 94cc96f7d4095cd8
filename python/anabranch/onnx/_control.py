"""ONNX's nodes with subgraphs. They become a plan's branches and loops if their shapes allow."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch.errors import Error
from anabranch.graph import Node
from anabranch.onnx._loops import HostLoops, Loops, PlanLoops, require_alike
from anabranch.program.operators import Cut, Operator, RunBlock
from anabranch.program.steps import Block, Type
from anabranch.program.tracing import Tracing
from anabranch.trace.control import branches
from anabranch.trace.control.inputs import plain_truth, truth
from anabranch.trace.control.joins import Join
from anabranch.trace.values import TracedArray


class _Control(Operator):
    roles: tuple[str, ...] = ("body",)

    def __init__(
        self, node: Node, blocks: Mapping[str, Block], attributes: Mapping[str, Any], opset: int
    ) -> None:
        self.blocks = [blocks[role] for role in self.roles]
        self._attributes, self._opset = attributes, opset
        self._outputs = len(node.outputs)
        ports = node.subgraphs[self.roles[0]].outputs
        self._types = [Type(it.shape, it.dtype) for it in ports if it is not None]
        """Of the subgraph's outputs, for a loop that never runs."""
        arity = self._arity(len(node.inputs))
        for role, block in zip(self.roles, self.blocks, strict=True):
            if (found := (len(block.inputs), len(block.outputs))) != arity:
                message = "its {} has {} inputs and {} outputs, but should have {} and {}"
                raise ValueError(message.format(role, *found, *arity))

    def _arity(self, inputs: int) -> tuple[int, int]:
        """How many inputs and outputs its subgraphs must have."""
        return inputs, self._outputs


class _If(_Control):
    roles = ("then_branch", "else_branch")
    is_fallback = False

    def _arity(self, inputs: int) -> tuple[int, int]:
        return 0, self._outputs

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        return block(self.blocks[not plain_truth(inputs[0])], ())

    def record(self, tracing: Tracing, inputs: list[Any]) -> Sequence[Any]:
        predicate = tracing.fixed.get(id(inputs[0]), inputs[0])
        if type(predicate) is not TracedArray:
            return self.run(tracing.block, [predicate])
        results: list[list[Any]] = []

        def arm(block: Block) -> list[Any]:
            try:
                results.append([*map(tracing.copy, tracing.block(block, ()))])
            except Error:
                # The plan can raise the error of one branch, but needs the other for its shapes.
                if block is self.blocks[1] and not results:
                    raise Cut("both of its branches fail") from None
                raise
            require_alike(results[0], results[-1], "its branches yield")
            return results[-1]

        join = Join("its branches", [f"output {at}" for at in range(self._outputs)])
        if_true, if_false = (partial(arm, it) for it in self.blocks)
        return branches.branch(truth(predicate), if_true, if_false, join)


class _Repeating(_Control):
    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        return self._repeat(HostLoops(), block, inputs)

    def record(self, tracing: Tracing, inputs: list[Any]) -> Sequence[Any]:
        return self._repeat(PlanLoops(tracing), tracing.block, inputs)

    def _repeat(self, loops: Loops, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        raise NotImplementedError


class _Loop(_Repeating):
    def _arity(self, inputs: int) -> tuple[int, int]:
        if inputs - 2 > self._outputs:
            raise ValueError("it has fewer outputs than it carries values")
        return max(inputs, 2), self._outputs + 1

    def _repeat(self, loops: Loops, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        limit, condition = [*inputs, None, None][:2]
        initial = inputs[2:]
        # The body runs only while its condition holds, so that is a constant there.
        holds = np.ones(() if condition is None else condition.shape, bool)

        def body(index: Any, state: Sequence[Any]) -> list[Any]:
            return block(self.blocks[0], [index, holds, *state])

        return loops.run(limit, condition, initial, body, self._types[1 + len(initial) :])


class _Scan(_Repeating):
    def _arity(self, inputs: int) -> tuple[int, int]:
        inputs -= self._opset == 8
        if not 0 <= inputs - self._attributes["num_scan_inputs"] <= min(self._outputs, inputs - 1):
            raise ValueError("its num_scan_inputs does not fit its inputs and outputs")
        return inputs, self._outputs

    def _repeat(self, loops: Loops, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        if self._opset > 8:
            return self._scan(loops, block, inputs)
        if inputs[0] is not None:
            raise NotImplementedError("sequence_lens is not supported")
        # This first version has a batch axis in front of everything.
        body = partial(self._scan, loops, block)
        return _along_first_axes(loops, [], inputs[1:], body, [Type(None, None)] * self._outputs)

    def _scan(self, loops: Loops, block: RunBlock, inputs: list[Any]) -> list[Any]:
        options = self._attributes
        count = len(inputs) - options["num_scan_inputs"]

        def each(name: str, values: Sequence[Any]) -> Sequence[int]:
            return options.get(name) or [0] * len(values)

        sequences = [*map(loops.operand, inputs[count:])]
        backwards = each("directions" if self._opset == 8 else "scan_input_directions", sequences)
        sequences = [
            np.moveaxis(it, axis, 0)[:: -1 if flips else 1]
            for it, axis, flips in zip(
                sequences, each("scan_input_axes", sequences), backwards, strict=True
            )
        ]
        body = partial(block, self.blocks[0])
        results = _along_first_axes(loops, inputs[:count], sequences, body, self._types[count:])
        stacks = results[count:]
        axes, directions = (each(f"scan_output_{it}", stacks) for it in ("axes", "directions"))
        return results[:count] + [
            np.moveaxis(it[:: -1 if flips else 1], 0, axis)
            for it, axis, flips in zip(stacks, axes, directions, strict=True)
        ]


def _along_first_axes(
    loops: Loops,
    initial: Sequence[Any],
    sequences: Sequence[Any],
    step: Callable[[list[Any]], list[Any]],
    types: Sequence[Type],
) -> list[Any]:
    if len(lengths := {len(it) for it in sequences}) > 1:
        raise ValueError(f"its sequences have the lengths {sorted(lengths)}")

    def body(index: Any, state: Sequence[Any]) -> list[Any]:
        return [np.True_, *step([*state, *(loops.row(it, index) for it in sequences)])]

    return loops.run(np.int64(lengths.pop()), None, initial, body, types)


class _SequenceMap(_Control):
    def record(self, tracing: Tracing, inputs: list[Any]) -> Sequence[Any]:
        raise Cut("it has no kernel")

    def run(self, block: RunBlock, inputs: list[Any]) -> Sequence[Any]:
        columns = [it if isinstance(it, list) else [it] * len(inputs[0]) for it in inputs]
        rows = [block(self.blocks[0], row) for row in zip(*columns, strict=True)]
        return [[row[at] for row in rows] for at in range(self._outputs)]


CONTROL: dict[str, type[_Control]] = {
    "If": _If,
    "Loop": _Loop,
    "Scan": _Scan,
    "SequenceMap": _SequenceMap,
}
