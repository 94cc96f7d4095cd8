"""A recording's nodes, edges and buffers, built when they are first asked for."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import devices
from anabranch._native.recorder import Recording
from anabranch.concurrency import cached_property
from anabranch.recorder._buffers import Block, is_array


def sync() -> None:
    """The op of a barrier. All its work is done by its edges."""


@dataclass(frozen=True, slots=True, match_args=False)
class RecordedOp:
    __module__ = "anabranch.types"

    name: str
    function: Callable[..., object]
    reads: tuple[Any, ...]
    writes: tuple[Any, ...]
    successors: tuple[int, ...]


@dataclass(frozen=True, slots=True, match_args=False)
class RecordedEdge:
    __module__ = "anabranch.types"

    source: int
    target: int
    buffer: Any
    """What the target accesses. None if either end is a sync."""
    hazard: str
    """One of "read after write", "write after read", "write after write" and "barrier"."""


@dataclass(frozen=True, slots=True, match_args=False)
class RecordedBuffer:
    __module__ = "anabranch.types"

    buffer: Any
    kind: str
    """One of "input", "parameter", "intermediate" and "end"."""
    uses: int
    """How often it appears in reads and writes."""


class Graph:
    """The analysis of a recording, which is out of date once the recording is longer."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.analysis = recording.analyse()
        self.size = len(self.analysis)

    @cached_property
    def nodes(self) -> tuple[RecordedOp, ...]:
        return tuple(map(self.node, range(self.size)))

    @cached_property
    def edges(self) -> tuple[RecordedEdge, ...]:
        return tuple(
            RecordedEdge(
                source, target, None if region is None else self.buffers[region].buffer, hazard
            )
            for source, target, region, hazard in self.analysis.edges()
        )

    @cached_property
    def start_nodes(self) -> tuple[int, ...]:
        return tuple(op for op, count in enumerate(self.analysis.predecessor_counts()) if not count)

    @cached_property
    def buffers(self) -> tuple[RecordedBuffer, ...]:
        # Another thread may have made the recording longer than its analysis.
        regions = zip(self.recording.regions(), self.analysis.kinds(), strict=False)
        return tuple(RecordedBuffer(buffer, kind, uses) for (buffer, uses), kind in regions)

    @cached_property
    def leaves(self) -> tuple[Any, ...]:
        return tuple(self.buffers[region].buffer for region in self.analysis.leaves())

    def find(self, buffer: object) -> int | None:
        """Its position in `buffers`, if an op declares exactly these bytes or this key."""
        region = self.recording.find(buffer)
        return None if region is None or region >= len(self.buffers) else region

    def node(self, op: int) -> RecordedOp:
        function, name, reads, writes = self.recording.op(op)
        if name is None:
            name = str(getattr(function, "__name__", type(function).__name__))
        return RecordedOp(name, function, reads, writes, tuple(self.analysis.successors(op)))

    @cached_property
    def device(self) -> int | None:
        """The CUDA device of the ops, if there is just one and all its arrays are CuPy's."""
        if "cupy" not in sys.modules:
            return None
        buffers = [buffer for buffer, _ in self.recording.regions()]
        found = set(map(_device, buffers)) - {None}
        is_foreign = (
            _device(it) is None and not isinstance(it, np.ndarray) and is_array(it)
            for it in buffers
        )
        return found.pop() if len(found) == 1 and not any(is_foreign) else None

    def needs_host(self, op: int) -> str | None:
        """Why Python has to call an op in every run, even beside a CUDA graph."""
        function, _, reads, writes = self.recording.op(op)
        if any(_device(it) is None for it in (*reads, *writes)):
            return "it declares a key, or memory on the host"
        return None if reads or writes or function is sync else "it declares nothing"

    def title(self, op: int) -> str:
        return f"op {op} ({self.node(op).name!r})"


def _device(buffer: Any) -> int | None:
    if isinstance(buffer, Block):
        return buffer._storage.device
    return buffer.data.device_id if devices.is_cupy(buffer) else None
