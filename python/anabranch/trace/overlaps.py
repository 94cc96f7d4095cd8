"""Tells the graph which of the caller's arrays share memory."""

from typing import NamedTuple

from anabranch import devices
from anabranch.trace.record import Record
from anabranch.trace.script import Slot
from anabranch.trace.views import Storage


class Span(NamedTuple):
    """Arrays that make up one buffer. A program fits only calls that repeat the arrangement."""

    members: list[tuple[Slot, int]]
    """Each array, and the offset of its first element from the start of the buffer."""
    size: int
    written: bool


def merge_overlapping_inputs(record: Record) -> list[Span]:
    """Make one buffer of inputs whose bytes interleave, if any of them is written."""
    placed = [
        (devices.address(array) - storage.start, storage)
        for storage, array in record.inputs
        if storage.size
    ]
    if not any(storage.writes for _, storage in placed):
        return []
    groups: list[list[tuple[int, Storage]]] = []
    end = 0
    for address, storage in sorted(placed, key=lambda entry: entry[0]):
        if address >= end:
            groups.append([])
        groups[-1].append((address, storage))
        end = max(end, address + storage.size)

    spans, homes = [], {}
    for group in groups:
        written = any(storage.writes for _, storage in group)
        for members in [group] if written else [[member] for member in group]:
            start, first = members[0]
            size = max(address + storage.size for address, storage in members) - start
            offsets = [(_slot(it), address - start + it.start) for address, it in members]
            spans.append(Span(offsets, size, written))
            if len(members) > 1:
                homes.update(
                    {it.buffer: (first.buffer, address - start) for address, it in members}
                )
                alignment = first.layout.dtype.alignment if first.layout.aligned else 1
                record.graph.set_buffer(first.buffer, "input", size, alignment)
    record.graph.relocate(homes)
    return spans


def _slot(storage: Storage) -> Slot:
    """That of the caller's own array, even where the Plan works on a copy of it."""
    assert storage.slot is not None
    return storage.slot
