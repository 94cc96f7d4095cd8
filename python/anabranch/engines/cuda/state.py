"""What the host can learn of a call while it runs, and the objects that it keeps for it."""

from collections.abc import Sequence
from typing import Any

from anabranch.codegen.cuda.launch import STATUS_CELLS, read_status
from anabranch.engines.cuda.description import Check, Description, Key
from anabranch.engines.cuda.driver import Device, Stream
from anabranch.engines.cuda.table import Table
from anabranch.engines.cuda.views import View


class State:
    def __init__(self, plan: Description, device: Device, table: Table) -> None:
        self._plan, self.device, self.table = plan, device, table
        self.checks: list[Check] = []
        """By the numbers that a failure reports."""
        self.words = b""
        """The cells that the call has filled."""
        self.objects: dict[Key, Any] = {}

    def cells(self, stream: Stream) -> Sequence[int]:
        """The table, once the device has got this far. It raises if a kernel has failed."""
        data = self.device.read(self.table.address, 8 * self.table.size, stream)
        cells: list[int] = data.view("<i8").tolist()
        if (status := read_status(cells[:STATUS_CELLS])) is not None:
            check, culprit = status
            raise self._plan.failure(*self.checks[check], culprit)
        return cells

    def is_set(self, cell: int, stream: Stream) -> bool:
        return bool(self.cells(stream)[cell])

    def cells_for(self, views: Sequence[View], stream: Stream) -> Sequence[int]:
        """At least those that the views depend on. It waits for the device only if it has to."""
        terms = (term for view in views for term in view.pointer.address.terms)
        varies = any(cell >= self.table.first_symbol for cell, _ in terms)
        if self._plan.can_fail or varies or not all(view.has_fixed_shape for view in views):
            return self.cells(stream)
        return memoryview(self.words).cast("q")
