"""One captured copy of a Plan, with its arena. It serves one call at a time."""

import struct
from collections.abc import Sequence
from typing import Any

from anabranch.codegen.cuda.launch import STATUS_CELLS, read_status
from anabranch.engines.cuda import control
from anabranch.engines.cuda.building import Builder
from anabranch.engines.cuda.description import Description, Key
from anabranch.engines.cuda.driver import Device
from anabranch.engines.cuda.lowering import Lowering, count_flags
from anabranch.engines.cuda.replay import Replay
from anabranch.engines.cuda.steps import Fill, Node
from anabranch.engines.cuda.table import Addresses, Base, Table
from anabranch.engines.cuda.tenancy import Tenancy
from anabranch.engines.cuda.views import View

_PAGE_BYTES = 8 * control.PAGES[-1]


class Instance:
    def __init__(
        self,
        plan: Description,
        device: Device,
        constants: dict[Key, Any],
        scalars: list[Key],
        alignments: dict[Key, int],
    ) -> None:
        """`alignments` has the arrays in the order of their cells. All memory is taken here."""
        self.device, self.alignments, self._plan = device, alignments, plan
        self.tenancy = Tenancy(device)
        memory = self.tenancy.memory
        memory += constants.values()
        table = self._table = Table(
            len(scalars), len(alignments), plan.symbols, count_flags(plan.streams)
        )
        fills = [
            Node(Fill(control.fill_call(first, count, device.has_conditionals)), ())
            for first in range(0, table.first_symbol, control.PAGES[-1])
            for count in [min(control.PAGES[-1], table.first_symbol - first)]
        ]
        builder = Builder(device, memory, fills, plan.can_fail)
        self._address = builder.allocate(8 * table.size)
        arena = builder.allocate(plan.arena_bytes)
        bases = self._bases(constants, scalars)
        lowering = Lowering(plan, builder, table, Addresses(table, arena, bases))
        lowering.body(builder.start, plan.streams)
        self._checks, self.uncaptured = lowering.checks, lowering.uncaptured
        replay = Replay(device, builder.finish(), self._address)
        self._stages, self._fills = replay.stages, replay.fills
        self._pack = struct.Struct(
            f"<{8 * STATUS_CELLS}x{'16s' * len(scalars)}{len(alignments)}Q"
        ).pack
        self._words = b""
        self.stream: Any = None
        self.objects: dict[Key, Any] = {}

    def _bases(self, constants: dict[Key, Any], scalars: list[Key]) -> list[Base]:
        table = self._table
        cells = {key: cell for cell, key in enumerate(self.alignments, table.first_array)}
        fixed = {key: array.data.ptr for key, array in constants.items()}
        fixed |= {key: self._address + table.scalar_offset(at) for at, key in enumerate(scalars)}
        return [
            Base(cells[key], offset, self.alignments[key], is_written)
            if key in cells
            else Base(None, fixed[key] + offset)
            for _, key, offset, is_written in self._plan.buffers
        ]

    def run(self, scalars: list[bytes], addresses: list[int]) -> Sequence[int]:
        """Queue a call on the current stream. Gives the symbols, if the plan needs them."""
        if (words := self._pack(*scalars, *addresses)) != self._words:
            self._set_words(words)
        stream = self.stream = self.tenancy.enter()
        try:
            for stage in self._stages:
                stage(self)
        finally:
            self.tenancy.leave(stream)
        if self._plan.can_fail or self._plan.needs_symbols:
            return self.cells()[self._table.first_symbol : self._table.first_flag]
        return ()

    def _set_words(self, words: bytes) -> None:
        """They travel as a kernel's arguments, which the driver copies. A launch that is still
        queued therefore keeps its own, which it would not if they were read from the host.
        """
        self.device.bind()
        old, self._words, start = self._words, b"", 0
        for fill in self._fills:
            if (page := words[start : start + _PAGE_BYTES]) != old[start : start + _PAGE_BYTES]:
                fill.set_words(page)
            start += _PAGE_BYTES
        self._words = words

    def cells(self) -> Sequence[int]:
        data = self.device.read(self._address, 8 * self._table.size, self.stream)
        cells: list[int] = data.view("<i8").tolist()
        if (status := read_status(cells[:STATUS_CELLS])) is not None:
            check, culprit = status
            raise self._plan.failure(*self._checks[check], culprit)
        return cells

    def settled_cells(self, views: Sequence[View]) -> Sequence[int]:
        terms = (term for view in views for term in view.pointer.address.terms)
        varies = any(cell >= self._table.first_symbol for cell, _ in terms)
        if self._plan.can_fail or varies or not all(view.has_fixed_shape for view in views):
            return self.cells()
        return memoryview(self._words).cast("q")
