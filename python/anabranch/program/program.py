"""The program that `compile` returns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from anabranch import _native, _pickles, devices
from anabranch.concurrency import ProcessLock
from anabranch.files import AnyPath
from anabranch.function import CacheInfo, JittedFunction
from anabranch.ops.declaration import Array
from anabranch.ops.user import registered
from anabranch.options import Options, integer
from anabranch.program import feeds as checks
from anabranch.program import saving
from anabranch.program.graph_function import GraphFunction
from anabranch.program.operators import Cut, LoadOperators
from anabranch.program.preparation import Prepared, output_names
from anabranch.program.stages import Stages
from anabranch.program.steps import DEFAULT, Input, Snapshot, snapshot, unknown_ops
from anabranch.report import Profile, Report
from anabranch.report.profile import Timing, measure, time_call

T = TypeVar("T")
_READING = ProcessLock()
"""A graph may be used by one thread at a time."""


class _Plans(JittedFunction[..., list[Array]]):
    """Feeds that fit a plan have the right types, so only the others are checked."""

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> _native.Program:
        function: Any = self.__wrapped__
        checks.verify(function.graph.inputs, args[1:])
        return super()._miss(args, kwargs)


class _Runner:
    """Runs a snapshot: as one plan until a run shows that it needs stages."""

    def __init__(
        self, graph: Snapshot, definition: Snapshot, options: Options, cache_size: int
    ) -> None:
        self.graph, self.names = graph, [it.name for it in graph.needed_inputs]
        self.plans = _Plans(GraphFunction(graph, definition), options, cache_size)
        plans = partial(JittedFunction, options=options, cache_size=cache_size)
        self.stages = Stages(graph, plans, options.engine or "cuda")
        self.is_staged = any(it.convert for it in graph.needed_inputs)

    def call(self, whole: Callable[..., T], staged: Callable[..., T], arguments: list[Any]) -> T:
        if not self.is_staged:
            try:
                return whole(*arguments)
            except Cut:
                self.is_staged = True
                self.plans.cache_clear()
        checks.verify(self.graph.inputs, arguments[1:])
        return staged(*arguments)

    def caches(self) -> list[JittedFunction[..., Any]]:
        return [self.plans, *self.stages.caches()]

    def arguments(self, feeds: Mapping[str, Any] | None, steps: int) -> list[Any]:
        # A NumPy integer is a run-time value, so all counts share one plan.
        is_single = type(steps) is int and steps == 1
        repeats = None if is_single else np.int64(integer("steps", steps, 1, 2**53 - 1) - 1)
        if type(feeds) is dict and len(feeds) == len(self.names) and not self.is_staged:
            arguments: list[Any] = [repeats]
            for name in self.names:
                if type(array := feeds.get(name)) is not np.ndarray and not devices.is_cupy(array):
                    break
                arguments.append(array)
            else:
                return arguments
        return [repeats, *checks.gather(self.graph.inputs, {} if feeds is None else feeds)]


class Program:
    """A graph as it was when it was compiled, with a plan for each set of shapes that it meets."""

    __module__ = "anabranch.types"

    def __init__(
        self,
        prepared: Prepared,
        keywords: dict[str, Any],
        operators: LoadOperators,
        options: Options,
        cache_size: int,
    ) -> None:
        self._graph, delegation, written = prepared
        self._keywords = keywords
        """Those with which `compile` makes the same program of that graph."""

        def runner(fed: frozenset[str]) -> _Runner:
            definition = graph = snapshot(delegation.graph, operators, delegation.foreign, fed)
            if written is not None:
                definition = snapshot(written, operators, delegation.foreign, fed)
            return _Runner(graph, definition, options, cache_size)

        self._summary, self._device = delegation.summary, options.device
        self._usual = runner(frozenset())
        self._defaults = frozenset(it.name for it in self._graph.inputs if DEFAULT in it.attributes)
        self._runners = {frozenset[str](): self._usual}
        """By the inputs with a default that are fed. The others are constants."""
        self._new_runner = runner if self._defaults else None

    def __repr__(self) -> str:
        return f"<program of the graph {self._usual.graph.name!r}>"

    @property
    def input_names(self) -> list[str]:
        """Those that `run` needs feeds for."""
        return list(self._usual.names)

    @property
    def output_names(self) -> list[str]:
        """For an ONNX model its own, and otherwise those of the nodes."""
        with _READING():
            return output_names(self._graph)

    def run(self, feeds: Mapping[str, Any] | None = None, *, steps: int = 1) -> list[Array]:
        """Run the graph, and return its outputs in order, as new arrays.

        On a CUDA device they are CuPy arrays, unless there are feeds and all are on the host.

        Args:
            feeds: An array for each input that the outputs and targets need, by its name.
            steps: How many times to run it within this call, on the same feeds. The variables
                carry over, and the outputs are those of the last time.
        """
        runner = self._runner(feeds)
        if runner.graph.undeclared:
            raise unknown_ops(runner.graph.undeclared)
        if self._device is None:
            return runner.call(runner.plans, runner.stages.run, runner.arguments(feeds, steps))
        with devices.entered(self._device):
            arguments = runner.arguments(feeds, steps)
            outputs = runner.call(runner.plans, runner.stages.run, arguments)
            given = feeds.values() if feeds else ()
            is_from_host = given and not any(map(devices.is_on_device, given))
            return [*map(devices.to_host if is_from_host else devices.to_device, outputs)]

    def explain(self, feeds: Mapping[str, Any] | None = None, *, steps: int = 1) -> Report:
        """The report on the plan for these feeds. Nothing is run, unless it has several stages."""
        runner = self._runner(feeds)
        with devices.entered(self._device):
            arguments = runner.arguments(feeds, steps)
            report = runner.call(runner.plans.explain, runner.stages.explain, arguments)
        return self._summary.amend(report)

    def profile(
        self,
        feeds: Mapping[str, Any] | None = None,
        *,
        steps: int = 1,
        runs: int = 10,
        warm_up: int = 5,
    ) -> Profile:
        """Run it `warm_up` times, and then time each instruction over `runs` more runs."""
        runner = self._runner(feeds)
        if runner.graph.undeclared:
            raise unknown_ops(runner.graph.undeclared)

        def whole(*arguments: Any) -> list[Timing]:
            return [time_call(runner.plans, arguments, None)[1]]

        with devices.entered(self._device):
            arguments = runner.arguments(feeds, steps)
            return measure(lambda: runner.call(whole, runner.stages.time, arguments), runs, warm_up)

    def save(self, path: AnyPath) -> None:
        """Write the graph, its constants and its variables' present values to one file."""
        with _READING():
            saving.save(self._graph, path)

    def __reduce__(self) -> tuple[Any, ...]:
        graph, options = self._graph, self._keywords
        with _READING():
            names = sorted({node.op for node in graph.nodes(recursive=True)})
            contents = b"".join(saving.pieces(graph))
        ops = [op for op in map(registered, names) if op is not None]
        return _pickles.reduced("program", contents, options, ops, "Variable" not in names)

    def cache_info(self) -> CacheInfo:
        """Each stage has a cache of its own, and their figures are added up."""
        runners = list(self._runners.values())
        each = [it.cache_info() for runner in runners for it in runner.caches()]
        return CacheInfo(
            hits=sum(it.hits for it in each),
            misses=sum(it.misses for it in each),
            size=sum(it.size for it in each),
            max_size=each[0].max_size * max(len(each) - sum(it.is_staged for it in runners), 1),
            retraces=tuple(reason for it in each for reason in it.retraces),
        )

    def cache_clear(self) -> None:
        """Forget all plans and counts, and free the arenas."""
        for runner in list(self._runners.values()):
            for cache in runner.caches():
                cache.cache_clear()

    def _runner(self, feeds: Mapping[str, Any] | None) -> _Runner:
        if self._new_runner is None or not isinstance(feeds, Mapping):
            return self._usual
        if (fed := self._defaults.intersection(feeds)) not in self._runners:
            with _READING():
                self._runners[fed] = self._new_runner(fed)
        return self._runners[fed]


def declared_inputs(program: Program) -> list[Input]:
    """All of them, with their types. It is no method, since those are public."""
    return program._usual.graph.inputs


def has_unknown_ops(program: Program) -> bool:
    """Then it can be explained, but not run."""
    return bool(program._usual.graph.undeclared)
