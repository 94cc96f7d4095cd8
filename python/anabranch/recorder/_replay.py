"""Runs a plan: its first stream on the calling thread, and each other on a thread of its own."""

import contextvars
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

from anabranch.errors import error
from anabranch.recorder._buffers import Block
from anabranch.recorder._graph import Graph
from anabranch.recorder._plan import Arenas, RecorderPlan

Call = tuple[int, Callable[..., object], tuple[Any, ...]]

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def refuse_if_lazy(function: object, graph: Graph, op: int) -> None:
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _LAZY:
        message = "is a generator or a coroutine function, so calling it would not run it"
        raise error(TypeError, f"{graph.title(op)} {message}")


def blame(failure: BaseException, graph: Graph, op: int) -> None:
    _add_note(failure, f"raised in {graph.title(op)} of a Recorder")


def _add_note(failure: BaseException, note: str) -> None:
    # `add_note` sets an attribute, which an exception that is a frozen dataclass refuses.
    notes = vars(failure).setdefault("__notes__", [])
    if note not in notes:
        notes.append(note)


class _Step(NamedTuple):
    call: Call
    senders: list[int]
    """The ops to wait for."""
    receivers: list[int]
    """The streams to tell afterwards."""


class Replay:
    """A plan with its memory allocated and every op's arguments ready."""

    def __init__(self, plan: RecorderPlan) -> None:
        self.plan = plan
        self._arenas = Arenas(plan)
        recording = plan._graph.recording
        self._calls = [recording.calls(stream, self._arenas.array) for stream in plan.streams]
        for calls in self._calls:
            for op, function, _ in calls:
                refuse_if_lazy(function, plan._graph, op)
        self._steps = self._with_events() if len(plan.streams) > 1 else None

    def run(self) -> None:
        if self._steps is not None:
            return _Threads(self.plan, self._steps).run()
        for calls in self._calls:
            for op, function, arguments in calls:
                try:
                    function(*arguments)
                except BaseException as failure:
                    blame(failure, self.plan._graph, op)
                    raise
        return None

    def in_order(self) -> list[Call]:
        calls = {call[0]: call for stream in self._calls for call in stream}
        return [calls[op] for op in self.plan.order]

    def array(self, block: Block) -> Any:
        return self._arenas.array(block)

    def _with_events(self) -> list[list[_Step]]:
        stream_of = {op: number for number, ops in enumerate(self.plan.streams) for op in ops}
        senders, receivers = defaultdict(list), defaultdict(list)
        for sender, receiver in self.plan.events:
            senders[receiver].append(sender)
            receivers[sender].append(stream_of[receiver])
        for stream in self.plan.streams[1:]:
            receivers[stream[-1]].append(0)
        return [
            [_Step(call, senders.get(call[0], []), receivers.get(call[0], [])) for call in calls]
            for calls in self._calls
        ]


class _Threads:
    """One run on several streams. Its threads end with it, so none idles or is lost in a fork.

    A stream learns from its inbox which ops have ended. None there only wakes it.
    """

    def __init__(self, plan: RecorderPlan, streams: list[list[_Step]]) -> None:
        self._plan, self._streams = plan, streams
        self._inboxes: list[SimpleQueue[int | None]] = [SimpleQueue() for _ in streams]
        self._heard: list[set[int | None]] = [set() for _ in streams]
        self._working: set[int] = set()
        self._failures: list[tuple[int, BaseException]] = []
        self._stopped = False

    def run(self) -> None:
        try:
            threads = [self._start(stream) for stream in range(1, len(self._streams))]
            self._run_stream(0)
            self._wait(0, [ops[-1] for ops in self._plan.streams[1:]])
        finally:
            # Even after Ctrl-C, an op that has started must end before its memory is used again.
            self._stop()
            while self._working:
                self._inboxes[0].get()
        for thread in threads:
            thread.join()
        if self._failures:
            raise self._first_failure()

    def _start(self, stream: int) -> threading.Thread:
        # The context carries np.errstate and its like.
        run = contextvars.copy_context().run
        name = f"anabranch-stream-{stream}"
        thread = threading.Thread(target=run, args=(self._work, stream), name=name, daemon=True)
        thread.start()
        return thread

    def _work(self, stream: int) -> None:
        self._working.add(stream)
        try:
            self._run_stream(stream)
        finally:
            self._working.remove(stream)
            self._inboxes[0].put(None)

    def _run_stream(self, stream: int) -> None:
        for (op, function, arguments), senders, receivers in self._streams[stream]:
            if senders:
                self._wait(stream, senders)
            if self._stopped:
                return
            try:
                function(*arguments)
            except BaseException as failure:
                self._failures.append((op, failure))
                self._stop()
                return
            for receiver in receivers:
                self._inboxes[receiver].put(op)

    def _wait(self, stream: int, senders: list[int]) -> None:
        heard = self._heard[stream]
        for sender in senders:
            while sender not in heard and not self._stopped:
                heard.add(self._inboxes[stream].get())

    def _stop(self) -> None:
        self._stopped = True
        for inbox in self._inboxes:
            inbox.put(None)

    def _first_failure(self) -> BaseException:
        """That of the op added first, unless one is a request to exit, such as Ctrl-C."""
        graph = self._plan._graph
        (op, first), *others = sorted(
            self._failures, key=lambda it: (isinstance(it[1], Exception), it[0])
        )
        self._failures.clear()
        blame(first, graph, op)
        for op, other in others:
            _add_note(first, f"meanwhile {graph.title(op)} raised {other!r}")
        return first
