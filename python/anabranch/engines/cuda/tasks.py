"""Streams of users' functions, on arrays that stay the same, as one CUDA graph."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from anabranch.engines.cuda.driver import Device, Stream, Tenancy
from anabranch.engines.cuda.replay import Replay, capture_function
from anabranch.engines.cuda.steps import Eager, Node, Step, interleave

Position = tuple[int, int]
"""A stream, and a place in it."""
Task = Callable[[], object]


class TaskGraph:
    def __init__(
        self,
        device: Device,
        streams: Sequence[Sequence[Task | None]],
        events: Iterable[tuple[Position, Position]],
        *,
        eager: Collection[Position] = (),
    ) -> None:
        """Each event is a sender and a receiver. Each task is called once now, under capture,
        unless it is `eager`. Those, and any that cannot be captured, are called at each launch.
        None stands for a barrier, which has only its dependencies.
        """
        device.bind()
        self._device, self._tenancy = device, Tenancy(device)
        self.uncaptured: dict[Position, str] = {}
        senders: dict[Position, list[Position]] = {}
        for sender, receiver in events:
            senders.setdefault(receiver, []).append(sender)
        nodes: list[Node] = []
        ends: dict[Position, tuple[Node, ...]] = {}
        for position in _in_order(streams, senders):
            number, place = position
            earlier = [*senders.get(position, ()), *([(number, place - 1)] if place else [])]
            ends[position] = tuple(dict.fromkeys(node for it in earlier for node in ends[it]))
            if (task := streams[number][place]) is not None:
                nodes.append(Node(self._step(task, position, position in eager), ends[position]))
                ends[position] = (nodes[-1],)
        self._tenancy.memory.append(streams)
        self._stages = Replay(device, nodes, 0).stages

    def _step(self, task: Task, position: Position, is_eager: bool) -> Step:
        if not is_eager:
            child = capture_function(self._device, task, self._tenancy.memory)
            if not isinstance(child, str):
                return child
            self.uncaptured[position] = child
        return Eager(partial(_call, task))

    def launch(self) -> None:
        """Queue all tasks on the current stream. One thread at a time may call this."""
        self._tenancy.run(self._stages)


def _call(task: Task, stream: Stream) -> None:
    task()


def _in_order(
    streams: Sequence[Sequence[object]], senders: dict[Position, list[Position]]
) -> list[Position]:
    listed: list[list[tuple[str, Any]]] = [[] for _ in streams]
    for number, stream in enumerate(streams):
        for position in ((number, place) for place in range(len(stream))):
            listed[number] += (("wait", sender) for sender in senders.get(position, ()))
            listed[number].append(("record", position))
    stretches = (listed[number][start:stop] for number, start, stop in interleave(listed))
    return [position for stretch in stretches for kind, position in stretch if kind == "record"]
