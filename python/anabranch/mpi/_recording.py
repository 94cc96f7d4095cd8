"""Records a collective as two ops: one starts it, and one waits for its result.

The planner keeps the starts in program order, and puts each wait off for as long as it has other
work.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anabranch.errors import error
from anabranch.mpi._operations import Operation, describe, digest
from anabranch.mpi._transfers import SIZE, begin, end
from anabranch.trace import fallback
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import as_array
from anabranch.trace.declared import journal_slot
from anabranch.trace.record import Record, current
from anabranch.trace.values import Opaque, Traced, TracedArray
from anabranch.trace.views import Place

STREAM = "communication"


@dataclass
class _Sequence:
    """The collectives of one plan."""

    fingerprint: int | None = 0
    """None if a branch or loop decides which of them run."""
    length: int = 0

    def extend(self, operation: Operation, is_certain: bool) -> None:
        known = self.fingerprint is not None and is_certain
        self.fingerprint = digest(self.fingerprint, str(operation.shared)) if known else None
        self.length += 1


@dataclass(eq=False)
class _Pair:
    """What a start hands to its wait. In a recorder it is the key that ties the two together."""

    operation: Operation
    sequence: _Sequence = field(default_factory=partial(_Sequence, None), repr=False)
    number: int | None = field(default=None, repr=False)
    """In the sequence, from 1."""
    transfer: Any = field(default=None, repr=False)
    """If an error skips its wait, the next start lets it go."""

    def start(self, value: Any, ticket: object = None) -> None:
        sequence = self.sequence
        is_last = self.number == sequence.length
        self.transfer = begin(self.operation, value, sequence.fingerprint, True, is_last)

    def result(self, ticket: object = None) -> Any:
        transfer, self.transfer = self.transfer, None
        return end(transfer)

    def wait(self, target: Any) -> None:
        target[...] = self.result()


_sequences: WeakKeyDictionary[Record, _Sequence] = WeakKeyDictionary()


def trace(name: str, value: Any, options: dict[str, Any]) -> Any:
    """NotImplemented where it has to be one call that blocks, like any other impure op."""
    record = current()
    if journal_slot() is not None or isinstance(value, Opaque):
        return NotImplemented
    options = {
        role: it.concrete("a rank") if isinstance(it, Traced) else it
        for role, it in options.items()
    }
    array = as_array(value)
    if not all(type(extent) is int for extent in array.shape):
        return NotImplemented
    operation = describe(name, array.dtype, array.shape, SIZE, **options)
    result = record.allocate(operation.result_shape(SIZE), operation.dtype)
    if SIZE == 1:
        is_silent = name == "exchange" and operation.peers[1] is None
        nodes.assign(result, operation.dtype.type(0) if is_silent else array.window)
        return nodes.returned(result)
    sequence = _sequences.setdefault(record, _Sequence())
    sequence.extend(operation, record.region.depth == 0)
    # The ticket's value means nothing. As an array of the plan, it ties the wait to its start.
    pair = _Pair(operation, sequence, sequence.length)
    ticket = TracedArray(record.allocate((), nodes.INT64))
    outer, record.stream = record.stream, STREAM
    try:
        fallback.emit(pair.start, ((array, ticket), {}), [ticket], [])
        if record.device is not None and array.window.storage.place is Place.DEVICE:
            _wait_on_device(pair, ticket, TracedArray(result))
        else:
            fallback.emit(pair.result, ((ticket,), {}), [], [result])
    finally:
        record.stream = outer
    record.graph.pair_calls(*_latest_calls())
    return nodes.returned(result)


def _latest_calls() -> range:
    """Each call has an origin of its own."""
    count = len(current().origins)
    return range(count - 2, count)


def _wait_on_device(pair: _Pair, ticket: TracedArray, result: TracedArray) -> None:
    """Both calls get the device's own arrays, where others would get copies on the host."""
    steps = pair.start, lambda _, target: pair.wait(target)
    fallback.emit(steps[1], ((ticket, result), {}), [result], [])
    calls = current().calls
    for step, number in zip(steps, _latest_calls(), strict=True):
        calls[number] = calls[number]._replace(function=step, place="device")


def add(
    recorder: Any, kind: str, options: dict[str, Any], reads: Any, writes: Any, name: str | None
) -> int:
    """Returns the number of the wait."""
    reads, writes = list(reads), list(writes)
    if not len(reads) == len(writes) == 1 or not all(hasattr(it, "dtype") for it in reads + writes):
        raise error(TypeError, f"{kind} reads one array or block, and writes one")
    (source,), (target,) = reads, writes
    operation = describe(kind, source.dtype, source.shape, SIZE, **options)
    if (target.dtype, target.shape) != (operation.dtype, shape := operation.result_shape(SIZE)):
        found = f"{target.dtype} {target.shape}"
        raise error(ValueError, f"{kind} gives {operation.dtype} {shape}, but writes {found}")
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise error(ValueError, f"{kind} cannot write a read-only array")
    pair, add = _Pair(operation), partial(recorder.add, stream=STREAM)
    start = add(pair.start, reads=reads, writes=[pair, "mpi starts"], name=f"start {name or kind}")
    wait: int = add(pair.wait, reads=[pair], writes=[target, "mpi waits"], name=name or kind)
    recorder._recording.pair(start, wait)
    return wait
