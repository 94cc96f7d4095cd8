"""The recorder itself."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from anabranch._native.recorder import MOST_BYTES, Recording
from anabranch.errors import error
from anabranch.ops.user import SELF_RECORDING
from anabranch.options import flag, integer, most_streams
from anabranch.recorder._buffers import Block, new_block
from anabranch.recorder._capture import CapturingReplay
from anabranch.recorder._debug import DebugReplay
from anabranch.recorder._graph import Graph, RecordedBuffer, RecordedEdge, RecordedOp, sync
from anabranch.recorder._plan import RecorderPlan
from anabranch.recorder._profile import add_spans, summarise
from anabranch.recorder._replay import Replay
from anabranch.recorder._table import table
from anabranch.report import Fallback
from anabranch.report.profile import Profile
from anabranch.timing import Span

Mode = Literal["graph", "serial"]

_MOST_STREAMS = 1024
_ids = itertools.count()


class Recorder:
    """Stores callables with what they read and write, and runs them any number of times.

    Args:
        streams: The most threads that run ops at once in graph mode. "auto" uses more than one
            only where the ops' costs say that it pays. With CuPy arrays they are the streams of a
            CUDA graph.
        memory_limit: The most bytes of blocks on any one device.
        debug: Run one op at a time, and catch ops that break their declarations.
    """

    __module__ = "anabranch"

    def __init__(
        self,
        *,
        streams: int | Literal["auto"] = 1,
        memory_limit: int | None = None,
        debug: bool = False,
    ) -> None:
        most = most_streams(streams)
        self._streams = most and min(most, _MOST_STREAMS)
        self._limit = (
            None if memory_limit is None else min(integer("memory_limit", memory_limit), MOST_BYTES)
        )
        self._debug = flag("debug", debug)
        self._id = next(_ids)
        self._runs: list[object] = []
        self.reset()

    def block(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float64,
        *,
        name: str | None = None,
        device: str = "cpu",
        keep: bool = False,
    ) -> Block:
        """An array that has memory only from its first write to its last use.

        With `keep` it lasts to the end of the run, and `read` gives its value.
        """
        return new_block(self._id, shape, dtype, name, device, keep)

    def add(
        self,
        fn: Callable[..., object],
        *,
        reads: Iterable[Any] = (),
        writes: Iterable[Any] = (),
        name: str | None = None,
        cost: float | None = None,
        stream: Hashable = None,
    ) -> int:
        """Record the call `fn(*reads, *writes)`, and return the op's number.

        Both lists hold arrays, blocks and hashable keys. Keys are not passed. An op that declares
        nothing is a barrier. `cost` is its time in seconds, and ops with one `stream` label run
        on one thread.
        """
        if self._runs:
            _refuse("add an op to")
        op: Any = fn.func if type(fn) is partial and not fn.args else fn
        if type(op) in SELF_RECORDING:
            attributes = getattr(fn, "keywords", {})
            return op._add_to(self, attributes, reads=reads, writes=writes, name=name)  # type: ignore[no-any-return]
        return self._recording.add(fn, reads, writes, name, cost, stream)

    def sync(self) -> int:
        """Record a barrier: every earlier op ends before any later one starts."""
        return self.add(sync)

    def run(self, *, mode: Mode = "graph") -> None:
        """Run every op once. An exception stops the run and gets a note that names its op."""
        self._run(mode, None)

    def profile(self, *, runs: int = 10, warm_up: int = 5, mode: Mode = "graph") -> Profile:
        """Run every op `warm_up` times, and then time it over `runs` more, one op at a time."""
        runs, warm_up = integer("runs", runs, 1), integer("warm_up", warm_up)
        if self._debug:
            raise error(ValueError, "a Recorder with debug=True cannot be profiled")
        nodes = self.nodes
        seconds = [0.0] * len(nodes)
        for number in range(warm_up + runs):
            spans: list[Span] = []
            self._run(mode, spans)
            for op, start, end in spans if number >= warm_up else ():
                seconds[op] += 0 if nodes[op].function is sync else end - start
        means = [it / runs for it in seconds]
        return summarise(self.plan(mode=mode), [it.name for it in nodes], means, spans)

    def read(self, block: Block) -> Any:
        """A copy of what the last run left in a block made with `keep=True`, or in a part of it."""
        if not isinstance(block, Block):
            raise error(TypeError, f"only a block can be read, not a {type(block).__name__}")
        if block._storage.recorder != self._id:
            raise error(ValueError, f"{block!r} belongs to another recorder")
        if not block._storage.keep:
            raise error(ValueError, f"{block!r} dies with its last use; make it with keep=True")
        if (finished := self._finished) is None:
            raise error(ValueError, f"{block!r} has no value until a run has finished")
        if not finished.plan._graph.analysis.has_written(block):
            raise error(ValueError, f"{block!r} has bytes that the last run never wrote")
        return finished.array(block).copy()

    def release(self) -> None:
        """Give back the memory of all blocks, kept ones too. The next run allocates it again."""
        if self._runs:
            _refuse("release or reset")
        self._finished: Replay | DebugReplay | None = None

    def reset(self) -> None:
        """Forget every op. Blocks can be used again, and count as never written."""
        self.release()
        self._recording = Recording(self._id)
        self._analysed: Graph | None = None
        self._plans: dict[str, RecorderPlan] = {}
        self._ops_at_last_run = 0

    @property
    def dirty(self) -> bool:
        """Whether an op has been added since the last run began."""
        return len(self._recording) != self._ops_at_last_run

    @property
    def fallbacks(self) -> list[Fallback]:
        """The ops that split the CUDA graph of the last run, each with its reason."""
        return [*self._finished.fallbacks] if isinstance(self._finished, CapturingReplay) else []

    @property
    def nodes(self) -> tuple[RecordedOp, ...]:
        """The ops, by number."""
        return self._graph().nodes

    @property
    def edges(self) -> tuple[RecordedEdge, ...]:
        return self._graph().edges

    @property
    def start_nodes(self) -> tuple[int, ...]:
        """The ops that wait for nothing."""
        return self._graph().start_nodes

    @property
    def buffers(self) -> tuple[RecordedBuffer, ...]:
        """Each array, block and key once, in order of appearance."""
        return self._graph().buffers

    @property
    def leaves(self) -> tuple[Any, ...]:
        """The buffers whose last write nothing reads."""
        return self._graph().leaves

    def kind(self, buffer: Any) -> str:
        """One of "input", "parameter", "intermediate" and "end"."""
        graph = self._graph()
        region = graph.find(buffer)
        if region is None:
            raise error(KeyError, "no op declares this buffer")
        return graph.buffers[region].kind

    def plan(self, *, mode: Mode = "graph") -> RecorderPlan:
        """The plan that `run` follows. It is made again only after a change."""
        if mode not in ("graph", "serial"):
            raise error(ValueError, f'mode must be "graph" or "serial", not {mode!r}')
        graph, plan = self._graph(), self._plans.get(mode)
        if plan is None or plan._graph is not graph:
            plan = RecorderPlan(graph, mode == "serial", self._streams, self._limit, self._debug)
            self._plans[mode] = plan
        return plan

    def table(self, *, mode: Mode = "graph") -> str:
        """The ops in run order, the buffers and the edges, as text."""
        return table(self.plan(mode=mode), mode, self.dirty)

    def __str__(self) -> str:
        try:
            return self.table()
        except MemoryError as failure:
            unlimited = RecorderPlan(self._graph(), False, self._streams, None, self._debug)
            return f"{failure}\n\n{table(unlimited, 'graph, without the limit', self.dirty)}"

    def __repr__(self) -> str:
        return f"<Recorder of {len(self._recording)} ops>"

    def __reduce__(self) -> NoReturn:
        raise error(TypeError, "a Recorder holds addresses, so it cannot be copied or pickled")

    def _graph(self) -> Graph:
        if self._analysed is None or self._analysed.size != len(self._recording):
            self._analysed = Graph(self._recording)
        return self._analysed

    def _run(self, mode: Mode, spans: list[Span] | None) -> None:
        """Each op's start and end are added to `spans`."""
        # A lock taken before the `try` would stay taken if Ctrl-C came in between.
        ticket = object()
        try:
            self._runs.append(ticket)
            if self._runs[0] is not ticket:
                _refuse("run")
            self._run_alone(mode, spans)
        finally:
            self._runs.remove(ticket)

    def _run_alone(self, mode: Mode, spans: list[Span] | None) -> None:
        plan = self.plan(mode=mode)
        self._ops_at_last_run = len(plan.order)
        # A failed run's memory is not used again: after a second Ctrl-C, ops may still be in it.
        replay, self._finished = self._finished, None
        if replay is None or replay.plan is not plan:
            del replay  # So that two arenas are never held at once.
            if plan._device is not None:
                replay = CapturingReplay(plan, plan._device)
            else:
                replay = DebugReplay(plan) if self._debug else Replay(plan)
        if spans is not None and isinstance(replay, Replay):
            add_spans(replay, spans)
        else:
            replay.run()
        self._finished = replay


def _refuse(action: str) -> NoReturn:
    raise error(RuntimeError, f"cannot {action} a Recorder while it is running")
