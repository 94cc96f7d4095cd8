"""The device memory on which the plans of one function take turns."""

from collections.abc import Callable
from itertools import count
from typing import Protocol
from weakref import WeakSet

from anabranch.engines.cuda.driver import Device, Memory, Tenancy


class Tenant(Protocol):
    def leave(self, workspace: "Workspace") -> None:
        """Drop whatever has its addresses built in."""


class Workspace:
    """It serves one call at a time, and nothing in it lasts from one call to the next.

    Plans for different shapes ask for the same blocks in the same order: the table, the arena,
    staging and scratch. So each block is as large as the largest request in its place has been.
    """

    def __init__(self, device: Device) -> None:
        self._device, self.tenancy = device, Tenancy(device)
        self.tenants: WeakSet[Tenant] = WeakSet()
        self._blocks: dict[int, tuple[int, Memory]] = {}
        self.tenancy.memory.append(self._blocks)

    def allocator(self) -> Callable[[int], int]:
        """For one plan: it takes a size, and gives the address of another block each time."""
        places = count()
        return lambda size: self._block(next(places), size)

    def _block(self, place: int, size: int) -> int:
        if place in self._blocks and self._blocks[place][0] < size:
            # The tenants are captured again when they are next called. The old block goes first.
            self.tenancy.wait()
            while self.tenants:
                self.tenants.pop().leave(self)
            del self._blocks[place]
        if place not in self._blocks:
            self._blocks[place] = size, self._device.allocate(size)
        return int(self._blocks[place][1].ptr)
