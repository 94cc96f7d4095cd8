"""Builds launches over NumPy arrays by hand, and runs their kernels.

An array lives in a block of its own, which ends at an unmapped page. The table holds the address of
each block, as it does for a caller's array.
"""

import ctypes
import mmap
import struct
from dataclasses import dataclass, field

import cuda_shim
import numpy as np
from numpy.lib.array_utils import byte_bounds

from anabranch.codegen.cuda.launch import (
    STATUS_CELLS,
    Extent,
    Launch,
    Operand,
    Pointer,
    Word,
    read_status,
)
from anabranch.codegen.cuda.lowering import lower
from anabranch.codegen.kernel import Kernel, Place

_FILLER = 0xA5


def fenced(size, fill=True):
    """Bytes that start on a multiple of 16, and end within 16 of a page that faults."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE, flags), np.uint8)
    for fence in (0, mmap.PAGESIZE + inner):
        address = ctypes.c_void_p(whole.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    block = whole[mmap.PAGESIZE + inner - -(-size // 16) * 16 :][:size]
    if fill:
        block[:] = _FILLER
    return block


class Host:
    """Runs kernels through the shim, on the blocks themselves."""

    def run(self, work, cells, blocks):
        """`blocks` has the memory whose address belongs in each of some cells."""
        table = fenced(8 * len(cells)).view(np.int64)
        table[:] = [blocks[n].ctypes.data if n in blocks else it for n, it in enumerate(cells)]
        scratch = fenced(work.scratch_bytes)
        cuda_shim.preload(call.source for call in work.calls)
        for seed, call in enumerate(work.calls):
            addresses = [struct.pack("Q", it.ctypes.data) for it in (table, scratch)]
            module = cuda_shim.load(call.source)
            module.launch(call.name, call.grid, call.block, [*addresses, call.words], seed)
        return table


class Device:
    """Runs kernels on a GPU, on copies of the blocks."""

    def __init__(self, gpu):
        self._gpu = gpu

    def run(self, work, cells, blocks):
        gpu, device = self._gpu, self._gpu.device
        copies = {cell: gpu.to_device(block) for cell, block in blocks.items()}
        addresses = [copies[n].data.ptr if n in blocks else it for n, it in enumerate(cells)]
        table, scratch = map(gpu.to_device, (np.array(addresses), fenced(work.scratch_bytes)))
        device.load(work.calls)
        for call in work.calls:
            device.launch(call, table.data.ptr, scratch.data.ptr, device.current_stream())
        for cell, block in blocks.items():
            block[:] = gpu.to_host(copies[cell])
        return gpu.to_host(table)


class Memory:
    def __init__(self, machine):
        self.machine, self.cells, self.blocks = machine, [0] * STATUS_CELLS, {}
        self.work = None

    def cell(self, value):
        self.cells.append(value)
        return len(self.cells) - 1

    def varying(self, most, value):
        return Extent(most, Word(1, ((self.cell(value - 1), 1),)))

    def array(self, values, offset=0):
        """A copy in C order, `offset` bytes into its block."""
        values = np.asarray(values)
        array = self.empty(values.shape, values.dtype, offset)
        array[...] = values
        return array

    def empty(self, shape, dtype, offset=0, fill=True):
        block = fenced(offset + int(np.prod(shape)) * np.dtype(dtype).itemsize, fill)
        self.blocks[self.cell(0)] = block
        return np.ndarray(shape, dtype, block, offset)

    def pointer(self, view, private=False):
        low, high = byte_bounds(view)
        for cell, block in self.blocks.items():
            if block.ctypes.data <= low and high <= block.ctypes.data + block.size:
                address = Word(view.ctypes.data - block.ctypes.data, ((cell, 1),))
                return Pointer(address, 16, cell if private else None, cell)
        raise AssertionError("the view is not of this memory")

    def operand(self, view):
        return Operand(self.pointer(view), view.dtype.name, view.strides)

    def perform(self, work):
        """Gives the failure, if there is one."""
        self.work = work
        table = self.machine.run(work, self.cells, self.blocks)
        self.cells[:STATUS_CELLS] = table[:STATUS_CELLS].tolist()
        return read_status(table)

    def run(self, *nests, guarded=False):
        return self.perform(lower([nest.launch() for nest in nests], guarded=guarded))

    @property
    def names(self):
        return [call.name for call in self.work.calls]


@dataclass
class Loops:
    """A kernel in the making. Views are broadcast to its extents."""

    memory: Memory
    extents: tuple
    carried: tuple = ()
    private: tuple = ()
    first_check: int = 0
    steps: list = field(default_factory=list)
    places: list = field(default_factory=list)
    parameters: list = field(default_factory=list)

    def step(self, kind, **fields):
        self.steps.append({"step": kind, **fields})
        return len(self.steps) - 1

    def place(self, view):
        shape = [it.most if isinstance(it, Extent) else it for it in self.extents]
        private = any(np.may_share_memory(view, it) for it in self.private)
        strides = np.broadcast_to(view, shape).strides
        self.places.append((self.memory.pointer(view, private), view.dtype.name, strides))
        return len(self.places) - 1

    def load(self, view):
        return self.step("load", place=self.place(view))

    def store(self, view, value):
        self.step("store", place=self.place(view), value=value)
        return self

    def count(self, start, strides):
        self.places.append((Pointer(Word(8 * start)), "int64", [8 * it for it in strides]))
        return self.step("count", place=len(self.places) - 1)

    def constant(self, value):
        return self.step("constant", dtype=value.dtype.name, bytes=list(value.tobytes()))

    def parameter(self, value):
        word = len(self.parameters)
        self.parameters += struct.unpack("2q", value.tobytes().ljust(16, b"\0"))
        return self.step("parameter", dtype=value.dtype.name, word=word)

    def apply(self, op, dtype, *arguments):
        return self.step("apply", op=op, arguments=arguments, dtype=np.dtype(dtype).name)

    def reduce(self, op, value, identity, view):
        fields = {"value": value, "identity": self.constant(identity), "place": self.place(view)}
        self.step("reduce", op=op, **fields)
        return self

    def scan(self, op, value, identity):
        return self.step("scan", op=op, value=value, identity=self.constant(identity))

    def check(self, condition):
        self.step("check", condition=condition, check=self._checks())

    def indexed(self, view, indices):
        """The fields of a gather or scatter that indexes the view's trailing axes."""
        subscripts, first = [], view.ndim - len(indices)
        for axis, index in enumerate(indices, first):
            word = len(self.parameters)
            self.parameters += [view.shape[axis], view.strides[axis]]
            bound = self.step("bound", index=index, extent=word, check=self._checks())
            subscripts.append((bound, word + 1))
        return {"subscripts": subscripts, "place": self.place(view[(..., *[0] * len(indices))])}

    def gather(self, view, *indices):
        return self.step("gather", **self.indexed(view, indices))

    def scatter(self, view, value, op, *indices):
        self.step("scatter", value=value, op=op, **self.indexed(view, indices))
        return self

    def launch(self):
        levels = range(len(self.extents))
        kernel = Kernel(
            carried=[level in self.carried for level in levels],
            vector=None,
            long=False,
            strides=[[None] * len(levels) for _ in self.places],
            places=[Place(number, 0, it[1]) for number, it in enumerate(self.places)],
            cost=len(self.steps),
            steps=self.steps,
        )
        extents = [it if isinstance(it, Extent) else Extent(it) for it in self.extents]
        words = [stride for *_, strides in self.places for stride in strides] + self.parameters
        return Launch(kernel, [it[0] for it in self.places], extents, words, self.first_check)

    def _checks(self):
        return sum("check" in step for step in self.steps)
