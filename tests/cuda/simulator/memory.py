"""Device memory, with the habits of CuPy's pool: a freed block is at once someone else's, in the
order of the stream that it was allocated on.
"""

import bisect
import weakref

import cupy
import numpy as np

from simulator import streams
from simulator.machine import Violation, machine, once

POISON, FENCE = 0xFB, 0xA5
_ALIGNMENT = _FENCE_BYTES = 512

_starts, _blocks, _freed, _retired = [], {}, [], []


class Block:
    def __init__(self, size):
        self._whole = np.full(size + _ALIGNMENT + 2 * _FENCE_BYTES, FENCE, np.uint8)
        self._start = _FENCE_BYTES + -self._whole.ctypes.data % _ALIGNMENT
        self.address, self.size = self._whole.ctypes.data + self._start, size
        self.stream = streams.get_current_stream()
        self.poison()

    def poison(self):
        fences = self._whole[: self._start], self._whole[self._start + self.size :]
        if any((fence != FENCE).any() for fence in fences):
            raise Violation(f"something wrote outside a block of {self.size} bytes")
        self._whole[self._start : self._start + self.size] = POISON


class _Owner:
    pass


def allocate(size):
    with machine.lock:
        machine.attend()
        if size > machine.settings.memory - machine.counts["bytes"]:
            raise cupy.cuda.memory.OutOfMemoryError(size, machine.counts["bytes"])
        block, owner = Block(size), _Owner()
        machine.counts["bytes"] += size
        machine.counts["allocations"] += 1
        bisect.insort(_starts, block.address)
        _blocks[block.address] = block
        # A collection can come at any moment, so this only leaves a note.
        weakref.finalize(owner, _freed.append, (block, machine.counts))
    unowned = cupy.cuda.UnownedMemory(block.address, size, owner, machine.device)
    return cupy.cuda.MemoryPointer(unowned, 0)


def is_on_device(address, size):
    """Of a range that has to be in one block if it starts in one."""
    block = _blocks[_starts[at - 1]] if (at := bisect.bisect(_starts, address)) else None
    if block is None or address >= block.address + block.size:
        return False
    if address + size > block.address + block.size:
        raise Violation(f"{size} bytes at {address:#x} run past the end of their block")
    return True


def _reuse_freed():
    while _freed:
        block, counts = _freed.pop()
        counts["bytes"] -= block.size
        _retired.append(block)
        if block.stream.capture is None:
            block.stream.queue(once(block.poison))


def _release_retired():
    """Only when no work is left that could touch them."""
    while _retired:
        block = _retired.pop()
        del _blocks[block.address], _starts[bisect.bisect_left(_starts, block.address)]


machine.on_activity.append(_reuse_freed)
machine.on_idle.append(_release_retired)
