"""Runs a plan one op at a time, and catches ops that break their declarations.

Each block gets memory of its own, so that a view which outlives the block can be noticed.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.errors import error
from anabranch.recorder._buffers import Block, allocate, array_of, is_array
from anabranch.recorder._plan import RecorderPlan
from anabranch.recorder._replay import blame, refuse_if_lazy

_POISON = 0xFF
"""NaN in every float type, and -1 in signed integers."""


class DebugReplay:
    def __init__(self, plan: RecorderPlan) -> None:
        self.plan = plan
        self._graph = plan._graph
        self._memory: dict[int, Any] = {}
        for op, node in enumerate(self._graph.nodes):
            refuse_if_lazy(node.function, self._graph, op)

    def run(self) -> None:
        self._memory.clear()
        # An op can also reach an array that only other ops declare.
        arrays = {at: it for at, it in enumerate(self._graph.buffers) if is_array(it.buffer)}
        inputs = {at: _plain(it.buffer) for at, it in arrays.items() if it.kind == "input"}
        written = {id(it): it for node in self._graph.nodes for it in node.writes if is_array(it)}
        changed_input = _watch(inputs, [_plain(array) for array in written.values()])
        for op in self.plan.order:
            self._run_op(op)
            for block in self.plan.freed[op]:
                self._free(block, op)
        if (number := changed_input()) is not None:
            message = f"array#{number} is declared only as read, but an op that does not declare it"
            raise error(ValueError, f"{message} wrote to it")

    def array(self, block: Block) -> Any:
        storage = block._storage
        if storage.id not in self._memory:
            self._memory[storage.id] = allocate(storage.nbytes, storage.device)
            self._memory[storage.id].fill(_POISON)
        return array_of(block, self._memory[storage.id], 0)

    def _run_op(self, op: int) -> None:
        node = self._graph.node(op)
        reads, writes = self._arrays(node.reads), self._arrays(node.writes)
        written = [_plain(array) for array in writes.values()]
        changed_read = _watch({at: _plain(array) for at, array in reads.items()}, written)
        arguments = [_read_only(array, written) for array in reads.values()]
        try:
            node.function(*arguments, *writes.values())
        except BaseException as failure:
            blame(failure, self._graph, op)
            if isinstance(failure, ValueError) and "read-only" in str(failure):
                message = "tried to write to an array declared only as read"
                raise error(ValueError, f"{self._graph.title(op)} {message}") from failure
            raise
        if (position := changed_read()) is not None:
            message = f"wrote to reads[{position}], which is declared only as read"
            raise error(ValueError, f"{self._graph.title(op)} {message}")

    def _arrays(self, buffers: tuple[Any, ...]) -> dict[int, Any]:
        """By their positions in the list, of which keys have one too."""
        arrays = (self.array(it) if isinstance(it, Block) else it for it in buffers)
        return {position: array for position, array in enumerate(arrays) if is_array(array)}

    def _free(self, block: Block, op: int) -> None:
        memory = self._memory.pop(block._storage.id)
        memory.fill(_POISON)
        owner = weakref.ref(memory if memory.base is None else memory.base)
        del memory
        if owner() is not None:
            gc.collect()
        if owner() is not None:
            message = f"a view of {block!r} is still held after its last use"
            raise error(ValueError, f"{message}, in {self._graph.title(op)}; keep a copy instead")


def _plain(array: Any) -> Any:
    """The same bytes as a NumPy or CuPy array, with each broadcast axis cut to one element."""
    if not isinstance(array, np.ndarray):
        return array if devices.is_cupy(array) else devices.as_cupy(array)
    cuts = (slice(None if stride else 1) for stride in array.strides)
    return np.asarray(array)[(*cuts, ...)]


def _read_only(array: Any, written: list[Any]) -> Any:
    """A view that refuses writes, which catches even those that change no value."""
    on_host = (it for it in written if isinstance(it, np.ndarray))
    if not isinstance(array, np.ndarray) or any(np.may_share_memory(array, it) for it in on_host):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def _watch(reads: dict[int, Any], written: list[Any]) -> Callable[[], int | None]:
    """Returns a function that names a read whose bytes outside `written` have changed since."""
    before = {position: hash(array.tobytes()) for position, array in reads.items()}
    old_values = [array.copy() for array in written]

    def first_difference() -> int | None:
        return next((at for at, it in reads.items() if hash(it.tobytes()) != before[at]), None)

    def assign(values: list[Any]) -> None:
        for array, value in zip(written, values, strict=True):
            array[...] = value

    def changed_read() -> int | None:
        if first_difference() is None:
            return None
        # Undoing the declared writes for a moment leaves exactly the undeclared ones.
        new_values = [array.copy() for array in written]
        try:
            assign(old_values)
            return first_difference()
        finally:
            assign(new_values)

    return changed_read
