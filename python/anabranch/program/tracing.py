"""Moves values between what is known while a plan is made, and what exists only when it runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.ops.declaration import Array
from anabranch.program.constants import densely
from anabranch.program.operators import Cut, Padded, RunBlock
from anabranch.program.steps import Snapshot
from anabranch.trace.arrays import nodes
from anabranch.trace.record import Record
from anabranch.trace.values import TracedArray
from anabranch.trace.views import stride_order


class Tracing:
    def __init__(
        self, record: Record, graph: Snapshot, feeds: Sequence[Any], block: RunBlock
    ) -> None:
        self.block, self.record = block, record
        self._graph = graph
        arrays = dict(self.record.inputs)
        self._feeds: dict[int, tuple[Any, Array, str]] = {
            id(feed): (feed.window.storage.slot, arrays[feed.window.storage], declared.name)
            for feed, declared in zip(feeds, graph.needed_inputs, strict=True)
            if isinstance(feed, TracedArray)
        }
        self._constants: dict[int, TracedArray] = {}
        """By the id of the array, which the plan keeps alive."""
        self.fixed: dict[int, Array] = {}
        """By the id of a feed's stand-in, the contents for which alone the plan holds."""

    def known(self, value: Any, purpose: str) -> Any:
        """The contents of a value. A feed's are fixed for the plan; others end the stage."""
        if type(value) not in (TracedArray, Padded):
            return value
        if id(value) not in self.fixed:
            if id(value) not in self._feeds or self._graph.block.writes:
                raise Cut(f"{purpose} depends on data")
            slot, array, name = self._feeds[id(value)]
            tests = self.record.tests
            contents = tests.pure_call(_contents, slot, name=f"the contents of '{name}'")
            tests.expect("equals", contents, data := _contents(array))
            self.fixed[id(value)] = np.frombuffer(data, array.dtype).reshape(array.shape)
        return self.fixed[id(value)]

    def stand_in(self, value: Any) -> Any:
        """A real array as the plan's constant, which shares its memory. Others stay as they are."""
        if type(value) is not np.ndarray:
            return value
        if not value.ndim:
            return value[()]
        if value.flags.c_contiguous:
            if id(value) not in self._constants:
                window = self.record.add_input(value, self.record.frame.constant(value))
                self._constants[id(value)] = TracedArray(window, writeable=False)
            return self._constants[id(value)]
        order = stride_order(value.strides)
        dense = self._graph.dense.get(id(value))
        lifted = self.stand_in(densely(value) if dense is None else dense)
        window = lifted.window.transposed(np.argsort(order).tolist())
        return lifted.viewed(window.broadcast(value.shape))

    def copy(self, value: Any) -> TracedArray:
        """A new array in C order."""
        if type(value) is Padded:
            raise Cut("it yields a shape that depends on data")
        source = self.stand_in(value)
        source = source.window if isinstance(source, TracedArray) else source
        return TracedArray(nodes.copy(source, nodes.native(source.dtype)))


def _contents(array: Array) -> bytes:
    return bytes(devices.to_host(array).tobytes())


def traced(value: Any) -> Any:
    return TracedArray(nodes.copy(value)) if isinstance(value, np.generic) else value
