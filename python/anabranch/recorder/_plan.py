"""The order, the streams and the memory of one mode."""

from typing import Any

from anabranch.concurrency import cached_property
from anabranch.errors import error
from anabranch.options import checks_every_plan
from anabranch.recorder._buffers import Block, allocate, array_of
from anabranch.recorder._graph import Graph

_BLOCKS_NAMED = 5


class RecorderPlan:
    """How a recording runs in one mode. Ops are named by their numbers.

    Attributes:
        order: All ops, in an order that agrees with every stream.
        streams: The ops of each stream. The first stream runs on the calling thread.
        events: Pairs (sender, receiver). The receiver starts after the sender has ended.
        arena_bytes: The memory that holds the blocks, over all devices.
        lower_bound_bytes: The most bytes live at once in `order`, summed over the devices.
        block_bytes: What the blocks would take if each had memory of its own.
    """

    __module__ = "anabranch.types"

    def __init__(
        self, graph: Graph, serial: bool, streams: int | None, limit: int | None, debug: bool
    ) -> None:
        self._device = None if serial or debug else graph.device
        """That of the CUDA graph, if the plan runs as one."""
        check = debug or checks_every_plan()
        outcome = graph.analysis.plan(serial, streams, limit, check, self._device is not None)
        blocks: list[Block] = [part._whole or part for part in graph.recording.blocks()]
        if outcome[0] is None:
            needed, live = outcome[1]
            named = (f"{blocks[it]!r} ({blocks[it].nbytes} bytes)" for it in live[:_BLOCKS_NAMED])
            raise error(
                MemoryError,
                f"the most frugal plan needs {needed} bytes, but memory_limit is {limit}; "
                f"the largest blocks live at its peak: {', '.join(named)}",
            )
        order, ops, events, offsets, self._arenas, self._freed_after = outcome[0]
        self._graph, self._blocks = graph, blocks[: len(offsets)]
        self._offsets = {it._storage.id: at for it, at in zip(self._blocks, offsets, strict=True)}
        self.order = tuple(order)
        self.streams = tuple(map(tuple, ops))
        self.events = tuple(events)
        self.arena_bytes = sum(size for _, size, _ in self._arenas)
        self.lower_bound_bytes = sum(bound for _, _, bound in self._arenas)
        self.block_bytes = sum(block.nbytes for block in self._blocks)

    @cached_property
    def freed(self) -> tuple[tuple[Block, ...], ...]:
        """For each op, the blocks of which it is the last user in `order`."""
        freed: list[list[Block]] = [[] for _ in self.order]
        for block, op in zip(self._blocks, self._freed_after, strict=True):
            if op is not None:
                freed[op].append(block)
        return tuple(map(tuple, freed))

    @cached_property
    def made_ready(self) -> tuple[tuple[int, ...], ...]:
        """For each op, the successors of which it is the last predecessor in `order`."""
        analysis = self._graph.analysis
        last = {after: op for op in self.order for after in analysis.successors(op)}
        return tuple(
            tuple(after for after in analysis.successors(op) if last[after] == op)
            for op in range(len(self.order))
        )

    def __repr__(self) -> str:
        return (
            f"<plan of {len(self.order)} ops: {len(self.streams)} streams, {len(self.events)} "
            f"events, {self.arena_bytes} arena bytes (lower bound {self.lower_bound_bytes})>"
        )


class Arenas:
    """The memory of a plan's blocks."""

    def __init__(self, plan: RecorderPlan) -> None:
        self._offsets = plan._offsets
        self._memory = {device: allocate(size, device) for device, size, _ in plan._arenas}
        self._arrays: dict[Block, Any] = {}

    def array(self, block: Block) -> Any:
        if block not in self._arrays:
            memory, offset = self._memory[block._storage.device], self._offsets[block._storage.id]
            self._arrays[block] = array_of(block, memory, offset)
        return self._arrays[block]
