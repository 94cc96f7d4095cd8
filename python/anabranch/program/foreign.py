"""A partition that an engine has compiled, as one opaque node of a plan.

A value that goes from one partition to another on the same device stays there: the first hands on
an object that holds it. All else is copied into the plan's own memory, so an engine may return its
inputs, or buffers that it uses again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anabranch._native import model as native
from anabranch._native.ops import OpTable
from anabranch.errors import error
from anabranch.graph import Graph
from anabranch.ops import DTYPE_NAMES
from anabranch.ops.declaration import Array
from anabranch.partition.engine import HOST, Engine, blame
from anabranch.trace.arrays import nodes
from anabranch.trace.declared import could_be

OP = "anabranch.Partition"
"""Of the node that stands for one."""

Expected = tuple[tuple[Any, ...] | None, np.dtype[Any] | None]
"""A shape, in which only the integers are binding, and a dtype."""


class Write(NamedTuple):
    op: str
    node: str
    position: int

    def refusal(self) -> Exception:
        message = f"{self.op} writes input {self.position}, which must be a variable or a feed"
        return error(ValueError, message, f"node '{self.node}'")


@dataclass(frozen=True)
class Results:
    on_device: dict[int, Any]
    """By output, what later partitions take from there."""
    on_host: dict[int, Array]
    """By their place among the exported outputs."""


@dataclass(frozen=True, eq=False)
class Foreign:
    """Its node has the partition's inputs. It yields `exported`, and then the `Results`."""

    engine: Engine
    location: str
    function: Callable[..., Sequence[Any]]
    graph: Graph
    """The partition before it was rewritten, which says what the types are."""
    table: OpTable
    names: Sequence[str]
    """Of the outputs."""
    resident: Mapping[int, int]
    """For each input that is the `Results` of another partition, which output of that it wants."""
    writes: Mapping[int, Write]
    """By input."""
    exported: Sequence[int]
    """The outputs that are needed on the host."""
    retained: Sequence[int]
    """Those that are needed on the device."""

    def types(self, inputs: Sequence[Expected | None]) -> list[Expected]:
        """Of all outputs, given those of the inputs that are known."""
        graph = self.graph.copy()
        try:
            for node, known in zip(graph.inputs, inputs, strict=True):
                if known is not None:
                    native.declare_type(graph._model, (node._id, 0), *known, self.table)
            native.infer(graph._model, graph._id, self.table)
        except Exception as cause:
            raise blame(cause, self.location) from None
        ports = [port for port in graph.outputs if port is not None]
        return [native.type_of(graph._model, (it._id, it.index), self.table) for it in ports]

    def __call__(self, *inputs: Any) -> list[Any]:
        """The values of its node, outside a plan."""
        results = self.run(self.types([None] * len(inputs)), inputs)
        return [*map(np.array, results.on_host.values()), results]

    def run(self, types: Sequence[Expected], inputs: Sequence[Any]) -> Results:
        """The arrays on the host are still the engine's."""
        try:
            return self._run(types, inputs)
        except Exception as cause:
            raise blame(cause, self.location) from cause

    def _run(self, types: Sequence[Expected], inputs: Sequence[Any]) -> Results:
        lent, staged = self._lend_all(inputs)
        try:
            results = self.function(*lent)
        except ValueError as cause:
            if "read-only" in str(cause):
                raise ValueError(f"{cause}; it may change only what its ops declare") from cause
            raise
        if not isinstance(results, list | tuple):
            raise TypeError(f"it must return a list of outputs, not {type(results).__name__}")
        if len(results) != len(types):
            raise ValueError(f"it has {len(types)} outputs, but returned {len(results)}")
        arrays = [self._fetch(results[at]) for at in self.exported]
        for at, array in zip(self.exported, arrays, strict=True):
            _verify(array, types[at], f"'{self.names[at]}'")
        for at in staged:
            written = self._fetch(lent[at])
            _verify(written, (inputs[at].shape, nodes.native(inputs[at].dtype)), f"input {at}")
            inputs[at][...] = written
        return Results({at: results[at] for at in self.retained}, dict(enumerate(arrays)))

    def _lend_all(self, inputs: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """The engine's arguments, and which of them are copies that have to be written back."""
        lent: dict[int, Any] = {}
        staged = []
        for position, write in self.writes.items():
            if position in lent:
                continue
            array = inputs[position]
            lent[position] = copy = self._lend(position, array)
            if copy is array:
                continue
            staged.append(position)
            # The write has to show through every input that shares the array's memory.
            for at, other in enumerate(inputs):
                if isinstance(other, np.ndarray) and np.may_share_memory(array, other):
                    if _identity(other) != _identity(array):
                        cause = "writes a copy of an array that another input overlaps"
                        raise ValueError(f"node '{write.node}' {cause}")
                    lent[at] = copy
        return [
            lent[at] if at in lent else self._lend(at, it) for at, it in enumerate(inputs)
        ], staged

    def _lend(self, position: int, value: Any) -> Any:
        if position in self.resident:
            return value.on_device[self.resident[position]]
        array = np.asarray(value)
        if not array.dtype.isnative:
            array = array.astype(nodes.native(array.dtype))
        if position not in self.writes:
            array = array.view()
            array.flags.writeable = False
        return array if self.engine.device == HOST else self.engine.upload(array)

    def _fetch(self, value: Any) -> Array:
        return np.asarray(value if self.engine.device == HOST else self.engine.download(value))


def _identity(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _verify(array: Array, expected: Expected, name: str) -> None:
    shape, dtype = expected
    fits = shape is None or shape == array.shape or could_be(shape, array.shape)
    found = nodes.native(array.dtype)
    if not fits or found not in DTYPE_NAMES or (dtype is not None and found != dtype):
        raise (TypeError if fits else ValueError)(
            f"it returned {array.dtype} of shape {array.shape} for {name}, "
            f"which is {'numeric' if dtype is None else dtype} of shape {shape}"
        )
