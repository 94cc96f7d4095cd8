"""Runs a graph that one plan cannot hold, as several.

A plan has fixed shapes and numeric arrays. Where a step needs more, its tracing raises a `Cut`. The
steps before it then become a stage of their own, whose results the next stage has as feeds: their
shapes are known, and their contents can be fixed. A step that still cannot be traced runs in
Python, and its subgraphs are staged in the same way. Cuts are found on demand, and are kept.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from anabranch import devices
from anabranch.concurrency import ProcessLock
from anabranch.errors import Error, located
from anabranch.function import JittedFunction
from anabranch.ops import DTYPE_NAMES
from anabranch.program.evaluation import Evaluation
from anabranch.program.graph_function import GraphFunction
from anabranch.program.operators import Cut, Operator
from anabranch.program.steps import Block, Input, Slot, Snapshot, Step, Type, reads
from anabranch.report import Boundary, Fallback, Report
from anabranch.report.profile import Timing, time_call
from anabranch.trace.arrays import nodes

Plans = JittedFunction[..., list[Any]]


class _Stage(NamedTuple):
    start: int
    stop: int
    block: Block
    plans: Any
    reason: str
    """Why it does not belong to the stage before it."""


class _Hosted(NamedTuple):
    start: int
    stop: int
    reason: str


@dataclass
class _Division:
    """How one block is run."""

    block: Block
    pieces: dict[int, _Stage | _Hosted]
    """By their first step. One that is replaced still works, so running threads need no lock."""
    last_reads: dict[Slot, int]


class Stages:
    def __init__(
        self, graph: Snapshot, plans: Callable[[GraphFunction], Plans], engine: str
    ) -> None:
        self.graph, self._plans, self.engine = graph, plans, engine
        self._divisions: dict[int, _Division] = {}
        self._lock = ProcessLock()

    def run(self, repeats: Any, *feeds: Any) -> list[Any]:
        return _Run(self, feeds, tuple(self.graph.variables.values())).run(repeats)

    def explain(self, repeats: Any, *feeds: Any) -> Report:
        """Later stages depend on what earlier ones yield, so this runs them all, on copies."""
        variables = tuple(self.graph.variables.values())
        if self.graph.block.writes:
            feeds, variables = copy.deepcopy((feeds, variables))
        run = _Explanation(self, feeds, variables)
        run.run(None)
        return run.report()

    def time(self, repeats: Any, *feeds: Any) -> list[Timing]:
        run = _Timed(self, feeds, tuple(self.graph.variables.values()))
        run.run(repeats)
        return run.timings

    def caches(self) -> Iterator[Plans]:
        for division in list(self._divisions.values()):
            yield from (it.plans for it in list(division.pieces.values()) if type(it) is _Stage)

    def division(self, block: Block) -> _Division:
        if id(block) not in self._divisions:
            last_reads = {slot: at for at, step in enumerate(block.steps) for slot in reads(step)}
            last_reads |= dict.fromkeys(block.outputs, len(block.steps))
            division = _Division(block, {}, last_reads)
            division.pieces[0] = self._stage(division, 0, len(block.steps), "")
            self._divisions.setdefault(id(block), division)
        return self._divisions[id(block)]

    def cut(self, division: _Division, stage: _Stage, cut: Cut) -> None:
        steps, reason = stage.block.steps, f"{cut.location}: {cut.reason}"
        at = stage.start + next(at for at, step in enumerate(steps) if step is cut.step)
        first: _Stage | _Hosted
        if at > stage.start:
            first = self._stage(division, stage.start, at, stage.reason)
        elif stage.block.writes and len(steps) > 1:
            # Away from the writes, its feeds may be fixed.
            first = self._stage(division, at, at + 1, stage.reason)
        else:
            is_own = cut.location == steps[0].location
            first = _Hosted(at, at + 1, cut.reason if is_own else reason)
        with self._lock():
            if division.pieces[stage.start] is stage:
                if first.stop < stage.stop:
                    rest = self._stage(division, first.stop, stage.stop, reason)
                    division.pieces[first.stop] = rest
                division.pieces[stage.start] = first

    def _stage(self, division: _Division, start: int, stop: int, reason: str) -> _Stage:
        graph, steps = self.graph, division.block.steps[start:stop]
        made = dict.fromkeys(slot for step in steps for slot in step.outputs)
        read = dict.fromkeys(slot for step in steps for slot in reads(step))
        inputs = tuple([it for it in read if it not in made and it not in graph.constants])
        outputs = tuple([it for it in made if division.last_reads.get(it, -1) >= stop])
        block = Block(inputs, steps, outputs, any(step.writes for step in steps))
        declared = [Input(graph.names[slot], Type(None, None), True) for slot in inputs]
        part = replace(graph, inputs=declared, block=block, variables={})
        return _Stage(start, stop, block, self._plans(GraphFunction(part, part)), reason)


class _Run(Evaluation):
    def __init__(self, stages: Stages, feeds: Sequence[Any], variables: Sequence[Any]) -> None:
        super().__init__(stages.graph, feeds, variables)
        self._stages = stages
        self._unclaimed: dict[Slot, int] = {}
        """The ids of the stages' latest results. Each can be an output once, without a copy."""

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        values, division, position = self._values, self._stages.division(block), 0
        values.update(zip(block.inputs, arguments, strict=True))
        while position < len(block.steps):
            piece = division.pieces[position]
            if isinstance(piece, _Hosted):
                step = block.steps[position]
                slots, results = step.outputs, self.hosted(step, piece.reason)
            else:
                try:
                    slots, results = piece.block.outputs, self.stage(piece)
                except Cut as cut:
                    self._stages.cut(division, piece, cut)
                    continue
            values.update(zip(slots, results, strict=True))
            position = piece.stop
        return [values[slot] for slot in block.outputs]

    def stage(self, stage: _Stage) -> list[Any]:
        results: list[Any] = stage.plans(None, *self._arguments(stage))
        self._unclaimed.update(zip(stage.block.outputs, map(id, results), strict=True))
        return results

    def _arguments(self, stage: _Stage) -> list[Any]:
        arguments = [self._values[slot] for slot in stage.block.inputs]
        for slot, value in zip(stage.block.inputs, arguments, strict=True):
            if not hasattr(value, "dtype") or nodes.native(value.dtype) not in DTYPE_NAMES:
                step = next(it for it in stage.block.steps if slot in reads(it))
                cut = Cut(f"it takes {_kind(value)}, for which there are no kernels")
                cut.step, cut.location = step, step.location
                raise cut
        return arguments

    def hosted(self, step: Step, reason: str) -> list[Any]:
        inputs = [devices.to_host(self._values[slot]) for slot in step.inputs]
        try:
            if isinstance(step.meaning, Operator):
                results = step.meaning.run(self.block, inputs)
            else:
                results = self.step(step, inputs)
        except Error as cause:
            if not str(cause).startswith("node '"):
                cause.args = (f"{step.location}: {cause}",)
            raise
        except Exception as cause:
            raise located(cause, step.location, f"{step.op}: ") from cause
        for slot, copied in zip(step.inputs, inputs, strict=True) if step.writes else ():
            if devices.is_cupy(self._values[slot]):
                devices.assign(self._values[slot], copied)
        results = [np.asarray(it) if isinstance(it, np.generic) else it for it in results]
        return [*map(self.copy, results)] if self.graph.block.writes else results

    def copy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.copy, value)]
        return super().copy(value) if isinstance(value, np.ndarray) else copy.copy(value)

    def output(self, slot: Slot, value: Any) -> Any:
        return value if self._unclaimed.pop(slot, None) == id(value) else self.copy(value)


class _Timed(_Run):
    def __init__(self, stages: Stages, feeds: Sequence[Any], variables: Sequence[Any]) -> None:
        super().__init__(stages, feeds, variables)
        self.timings: list[Timing] = []

    def stage(self, stage: _Stage) -> list[Any]:
        results, timing = time_call(stage.plans, (None, *self._arguments(stage)), None)
        self.timings.append(timing)
        return list(results)


class _Explanation(_Run):
    def __init__(self, stages: Stages, feeds: Sequence[Any], variables: Sequence[Any]) -> None:
        super().__init__(stages, feeds, variables)
        self._reports: dict[int, tuple[_Stage, Report]] = {}
        self._fallbacks: dict[Fallback, None] = {}
        self._branches: list[str] = []

    def stage(self, stage: _Stage) -> list[Any]:
        report = stage.plans.explain(None, *self._arguments(stage))
        if self._branches:
            stage = stage._replace(reason=self._branches.pop())
        self._reports.setdefault(id(stage.plans), (stage, report))
        return super().stage(stage)

    def hosted(self, step: Step, reason: str) -> list[Any]:
        if step.op != "If" and getattr(step.meaning, "is_fallback", True):
            self._fallbacks[Fallback(op=step.op, reason=reason, location=step.location)] = None
        else:
            self._branches = [f"{step.location} chooses between plans: {reason}"]
        return super().hosted(step, reason)

    def report(self) -> Report:
        reports = [report for _, report in self._reports.values()]
        boundaries = [
            Boundary(
                pair=number - 1,
                value=self.graph.names[stage.block.inputs[0]] if stage.block.inputs else "control",
                is_control=not stage.block.inputs,
                producer=number - 1,
                consumer=number,
                engines=(self._stages.engine,) * 2,
                copy=None,
                reason=stage.reason or "it is the body of a loop that runs in Python",
            )
            for number, (stage, _) in enumerate(self._reports.values())
            if number
        ]
        return Report(
            name=self.graph.name,
            kernels=sum(it.kernels for it in reports),
            partitions=sum(it.partitions for it in reports) + len(self._fallbacks),
            streams=max((it.streams for it in reports), default=0),
            events=sum(it.events for it in reports),
            arena_bytes=sum(it.arena_bytes for it in reports),
            lower_bound_bytes=sum(it.lower_bound_bytes for it in reports),
            fallbacks=[*self._fallbacks, *(it for report in reports for it in report.fallbacks)],
            listing="\n".join(f"stage {at}\n{it.listing}" for at, it in enumerate(reports)),
            loops=list(dict.fromkeys(loop for it in reports for loop in it.loops)),
            boundaries=boundaries,
            _details=tuple(detail for it in reports for detail in it._details),
        )


def _kind(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "strings" if value.dtype.kind in "OSU" else str(value.dtype)
    return {list: "a sequence", dict: "a map", type(None): "an empty optional"}.get(
        type(value), "an object"
    )
