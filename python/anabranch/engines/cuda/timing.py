"""Lowers a Plan for profiling: one instruction at a time, each between two CUDA events."""

from functools import partial

from anabranch.engines.cuda.building import Cursor
from anabranch.engines.cuda.description import Streams, walk
from anabranch.engines.cuda.driver import Stopwatch, Stream
from anabranch.engines.cuda.lowering import Lowering
from anabranch.engines.cuda.steps import Eager, interleave

_EVENTS = ("record", "wait")
_WORK = ("launch", "matmul", "convolution", "host")


class Clock:
    """Collects the times of one call."""

    def __init__(self) -> None:
        self._stopwatch, self._instructions = Stopwatch(), list[int]()

    def start(self, instruction: int, stream: Stream) -> None:
        self._instructions.append(instruction)
        self._stopwatch.mark(stream)

    def stop(self, stream: Stream) -> None:
        self._stopwatch.mark(stream)

    def take(self) -> list[tuple[int, float, float]]:
        """Each instruction that ran, with its start and end. The clock then starts afresh."""
        pairs = zip(self._instructions, self._stopwatch.pairs(), strict=False)
        self._stopwatch, self._instructions = Stopwatch(), []
        return [(instruction, *times) for instruction, times in pairs]


class TimedLowering(Lowering):
    """The marks are the host's, so it also drives the branches and loops."""

    def time(self, at: Cursor, streams: Streams, clock: Clock) -> None:
        instructions = (it for it, _ in walk(streams) if it[0] not in _EVENTS)
        self._numbers = {id(it): number for number, it in enumerate(instructions)}
        self._clock = clock
        self.body(at, streams)

    def body(self, at: Cursor, streams: Streams) -> None:
        for number, start, stop in interleave(streams):
            for instruction in streams[number][start:stop]:
                if instruction[0] in _WORK:
                    begin = partial(self._clock.start, self._numbers[id(instruction)])
                    self._builder.add(at, Eager(begin))
                    self._stretch(at, [instruction], {})
                    self._builder.add(at, Eager(self._clock.stop))
                elif instruction[0] not in _EVENTS:
                    self._stretch(at, [instruction], {})
