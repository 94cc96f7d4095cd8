"""`compile`, and the program that it returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from anabranch import _native
from anabranch.errors import error
from anabranch.function import CacheInfo, JittedFunction, checked_options
from anabranch.graph import Graph
from anabranch.ops.declaration import Array
from anabranch.options import integer
from anabranch.partition import Engine
from anabranch.partition.offers import is_undeclared
from anabranch.program import feeds as checks
from anabranch.program.delegation import Delegation, delegate
from anabranch.program.recording import GraphFunction
from anabranch.program.steps import snapshot, target_effects, unknown_ops
from anabranch.report import Report
from anabranch.trace.compiler import Options


class _Plans(JittedFunction[..., list[Array]]):
    """Feeds that fit a plan have the right types, so only the others are checked."""

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> _native.Program:
        function: Any = self.__wrapped__
        checks.verify(function.graph.inputs, args[1:])
        return super()._miss(args, kwargs)


class Program:
    """A graph as it was when it was compiled, with a plan for each set of shapes that it meets."""

    def __init__(
        self, whole: Graph, delegation: Delegation, options: Options, cache_size: int
    ) -> None:
        self._graph = definition = graph = snapshot(delegation.graph, delegation.foreign)
        self._summary = delegation.summary
        if options.check and delegation.foreign and _is_defined(whole):
            # So the engines are checked too.
            definition = snapshot(whole)
        self._names = [it.name for it in graph.inputs if it.is_needed]
        self._plans = _Plans(GraphFunction(graph, definition), options, cache_size)

    def __repr__(self) -> str:
        return f"<program of the graph {self._graph.name!r}>"

    def run(self, feeds: Mapping[str, Any] | None = None, *, steps: int = 1) -> list[Array]:
        """Run the graph, and return its outputs in order, as new arrays.

        Args:
            feeds: An array for each input that the outputs and targets need, by its name.
            steps: How many times to run it within this call, on the same feeds. The variables
                carry over, and the outputs are those of the last time.
        """
        if self._graph.undeclared:
            raise unknown_ops(self._graph.undeclared)
        return self._plans(*self._arguments(feeds, steps))

    def explain(self, feeds: Mapping[str, Any] | None = None, *, steps: int = 1) -> Report:
        """The report on the plan for these feeds. Nothing is run."""
        return self._summary.amend(self._plans.explain(*self._arguments(feeds, steps)))

    def cache_info(self) -> CacheInfo:
        return self._plans.cache_info()

    def _arguments(self, feeds: Mapping[str, Any] | None, steps: int) -> list[Any]:
        # A NumPy integer is a run-time value, so all counts share one plan.
        is_single = type(steps) is int and steps == 1
        repeats = None if is_single else np.int64(integer("steps", steps, 1, 2**53 - 1) - 1)
        if type(feeds) is dict and len(feeds) == len(self._names):
            arguments: list[Any] = [repeats]
            for name in self._names:
                if type(array := feeds.get(name)) is not np.ndarray:
                    break
                arguments.append(array)
            else:
                return arguments
        return [repeats, *checks.gather(self._graph.inputs, {} if feeds is None else feeds)]


def _is_defined(graph: Graph) -> bool:
    return not any(is_undeclared(node.op) for node in graph.nodes(recursive=True))


def compile(
    model: Graph,
    *,
    device: str = "cpu",
    threads: int | None = None,
    streams: int | str = "auto",
    memory_limit: int | None = None,
    check: bool = False,
    engine: str | None = None,
    engines: Iterable[Engine | str] | None = None,
    cache_size: int = 64,
) -> Program:
    """Make a program of a graph. It runs the nodes that `prune` would keep.

    Later edits to the graph do not reach the program, but its variables stay the same arrays.

    Args:
        model: The graph.
        device: Where to run it. There is only "cpu".
        check: Also run the nodes one by one in NumPy on every run, and raise at a difference.
        engines: Engines, or their registered names, to share the graph with. Without it, the
            registered ones get only the undeclared ops, and the nodes that are pinned to them.

    The other options are those of `jit`.
    """
    if not isinstance(model, Graph):
        raise error(TypeError, f"compile needs a Graph, not {type(model).__name__}")
    if not isinstance(device, str) or device != "cpu":
        raise error(ValueError, f"device must be 'cpu', not {device!r}")
    options = checked_options(True, threads, check, engine, streams, memory_limit)
    cache_size = integer("cache_size", cache_size, 1)
    graph = model.raised()
    graph.verify()
    target_effects(graph)
    return Program(graph, delegate(graph, engines), options, cache_size)


compile.__module__ = "anabranch"
