"""One captured copy of a Plan, in a workspace. It serves one call at a time."""

from collections.abc import Sequence
from typing import Any

from anabranch.engines.cuda import control
from anabranch.engines.cuda.building import Builder
from anabranch.engines.cuda.description import Description, Key
from anabranch.engines.cuda.driver import Device
from anabranch.engines.cuda.lowering import Lowering, count_flags
from anabranch.engines.cuda.replay import Replay
from anabranch.engines.cuda.state import State
from anabranch.engines.cuda.steps import Fill, Node
from anabranch.engines.cuda.table import Addresses, Base, Table
from anabranch.engines.cuda.timing import Clock, TimedLowering
from anabranch.engines.cuda.workspace import Workspace

_PAGE = control.PAGES[-1]


class Instance:
    def __init__(
        self,
        plan: Description,
        device: Device,
        workspace: Workspace,
        constants: dict[Key, Any],
        scalars: list[Key],
        alignments: dict[Key, int],
        clock: Clock | None = None,
    ) -> None:
        """`alignments` has the arrays in the order of their cells. All memory is taken here."""
        self.alignments, self._tenancy = alignments, workspace.tenancy
        table = Table(len(scalars), len(alignments), plan.symbols, count_flags(plan.streams))
        pages = [
            (at, min(at + _PAGE, table.first_symbol)) for at in range(0, table.first_symbol, _PAGE)
        ]
        calls = (control.fill_call(*page, device.has_conditionals) for page in pages)
        fills = [Node(Fill(call), ()) for call in calls]
        builder = Builder(device, workspace.allocator(), fills, plan.can_fail)
        self._kept = constants, plan.hosts, builder.memory
        table.address, arena = builder.allocate(8 * table.size), builder.allocate(plan.arena_bytes)
        addresses = Addresses(table, arena, _bases(plan, table, constants, scalars, alignments))
        self.state = State(plan, device, table)
        lowering = (Lowering if clock is None else TimedLowering)(
            plan, builder, addresses, self.state
        )
        if isinstance(lowering, TimedLowering) and clock is not None:
            lowering.time(builder.start, plan.streams, clock)
        else:
            lowering.body(builder.start, plan.streams)
        self.uncaptured = lowering.uncaptured
        nodes = builder.finish()
        with self._tenancy.turn():  # Warming up writes to the workspace too.
            replay = Replay(device, nodes, table.address)
        self._stages = replay.stages
        self._fills = [
            (slice(8 * start, 8 * stop), fill)
            for (start, stop), fill in zip(pages, replay.fills, strict=True)
        ]
        self._waits = plan.can_fail or plan.needs_symbols

    def __del__(self) -> None:
        self._tenancy.wait()

    def run(self, words: bytes) -> Sequence[int]:
        """Queue a call on the current stream. Gives the symbols, if the plan needs them.

        The words travel as a kernel's arguments, which the driver copies. A launch that is still
        queued therefore keeps its own, which it would not if they were read from the host.
        """
        state = self.state
        if words != (old := state.words):
            state.words = b""
            for page, fill in self._fills:
                if words[page] != old[page]:
                    fill.set_words(words[page])
            state.words = words
        stream = self._tenancy.run(self._stages)
        if self._waits:
            return state.cells(stream)[state.table.first_symbol : state.table.first_flag]
        return ()


def _bases(
    plan: Description,
    table: Table,
    constants: dict[Key, Any],
    scalars: list[Key],
    alignments: dict[Key, int],
) -> list[Base]:
    cells = {key: cell for cell, key in enumerate(alignments, table.first_array)}
    fixed = {key: array.data.ptr for key, array in constants.items()}
    fixed |= {key: table.scalar_address(number) for number, key in enumerate(scalars)}
    return [
        Base(cells[key], offset, alignments[key], is_written)
        if key in cells
        else Base(None, fixed[key] + offset, is_written=is_written)
        for _, key, offset, is_written in plan.buffers
    ]
