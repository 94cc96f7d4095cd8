"""Keeps arrays in step that plain Python may have as one.

What a branch or a loop hands back may be, at run time, an array from before it. It has a buffer of
its own all the same, and a *link* to each array that it may be, with a flag that says whether it
is. After a write to either end, a copy under that flag brings the other up to date. Nothing is
added while nothing is written, and flags that nothing reads are dead code.

Links point from a whole buffer to a view of an older one, and are transitively closed.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anabranch.trace.views import Storage, View

if TYPE_CHECKING:
    from anabranch.trace.record import Record

UNSURE = "an array that a branch or loop may have handed back as part of another"


class Link(NamedTuple):
    mirror: View
    home: View
    flag: View | None
    """Whether the two are the same elements. Without one, the buffers may overlap in any way."""
    writeable: bool = True
    """Whether the array is, when it is its home."""

    def attach(self) -> None:
        self.mirror.storage.links += (self,)
        self.home.storage.mirrors += (self,)

    def detach(self) -> None:
        mirror, home = self.mirror.storage, self.home.storage
        mirror.links = tuple(it for it in mirror.links if it is not self)
        home.mirrors = tuple(it for it in home.mirrors if it is not self)

    def at_home(self, view: View) -> View | None:
        """The elements of the home that a view of the mirror stands for, if a view has them."""
        return None if self.flag is None else _translate(view, self.mirror, self.home)


def homes(storage: Storage) -> list[Link]:
    """The links to arrays that anything else can still see, oldest first."""
    links = (it for it in storage.links if _is_seen(it.home.storage, storage))
    return sorted(links, key=lambda it: it.home.storage.buffer)


def meetings(record: "Record", first: View, second: View) -> Iterator[tuple[View, View]]:
    """The ways in which plain Python may have two views overlap, as views of their homes."""

    def places(view: View) -> list[View]:
        return [view, *(link.at_home(view) or link.home for link in view.storage.links)]

    return (it for it in itertools.product(places(first), places(second)) if _meet(record, *it))


def _meet(record: "Record", a: View, b: View) -> bool:
    if a.storage is b.storage:
        return a.overlaps(b) if a.is_fixed and b.is_fixed else record.may_overlap(a, b)
    if a.storage.slot is None or b.storage.slot is None:
        return False
    arrays = [array for it, array in record.inputs if it in (a.storage, b.storage)]
    return len(arrays) == 2 and bool(np.may_share_memory(arrays[0], arrays[1]))


def _is_seen(storage: Storage, besides: Storage | None = None) -> bool:
    others = (it.mirror.storage for it in storage.mirrors)
    return storage.holders > 0 or any(it.holders and it is not besides for it in others)


def propagate(record: "Record", outputs: Sequence[View]) -> None:
    """Add the copies that must follow a node's writes. All go home before any comes back."""
    outputs = [it for it in outputs if _may_be_shared(it.storage)]
    for pair in itertools.combinations(outputs, 2):
        # Only the call itself knows in which order it would write to the same elements.
        if any(it.storage.links for it in pair) and any(meetings(record, *pair)):
            record.refuse("it writes at once to two arrays that a branch or loop may have made one")
    changed = [_write_through(record, it) for it in outputs]
    for written, storages in zip(outputs, changed, strict=True):
        _refresh_mirrors(record, written, storages)


def _may_be_shared(storage: Storage) -> bool:
    return bool(storage.links or storage.mirrors) or storage.slot is not None


def _write_through(record: "Record", written: View) -> list[Storage]:
    """Returns the buffers that this output may have changed."""
    links = homes(written.storage)
    for link in links:
        if link.flag is None or link.home.storage.is_frozen:
            record.refuse(f"it writes to {UNSURE}")
        if (target := link.at_home(written)) is None or written.may_repeat_elements():
            record.copy_if(link.flag, link.mirror, link.home)
        else:
            record.copy_if(link.flag, written, target)
    return [written.storage, *(link.home.storage for link in links)]


def _refresh_mirrors(record: "Record", written: View, changed: Sequence[Storage]) -> None:
    storage = written.storage
    for link in sorted(_stale(record, changed), key=lambda it: it.mirror.storage.buffer):
        if link.mirror.storage is storage:
            continue
        if link.flag is None or link.mirror.storage.is_frozen:
            record.refuse(f"it writes to {UNSURE}")
        is_whole = link.home[1:] == link.mirror[1:] and storage.size == link.mirror.storage.size
        if link.home.storage is storage and is_whole and not written.may_repeat_elements():
            record.copy_if(link.flag, written, written._replace(storage=link.mirror.storage))
        else:
            record.copy_if(link.flag, link.home, link.mirror)


def _stale(record: "Record", changed: Sequence[Storage]) -> Iterator[Link]:
    """The links into these buffers, and into those of the caller's arrays that overlap them."""
    arrays = [array for storage, array in record.inputs if storage in changed]
    overlapping = (
        storage
        for storage, array in record.inputs
        if storage.mirrors and any(np.may_share_memory(array, it) for it in arrays)
    )
    for storage in dict.fromkeys((*changed, *overlapping)):
        for link in storage.mirrors:
            if not link.mirror.storage.region.is_open:
                continue
            if _is_seen(link.mirror.storage):
                yield link
            else:
                link.detach()


def _translate(view: View, dense: View, other: View) -> View | None:
    """The view that is to `other` as `view` is to `dense`, which fills its buffer."""
    if view == dense:
        return other
    if dense.steps == other.steps or 0 in view.shape:
        offset, terms = other.offset + view.offset, other.terms + view.terms
        return view._replace(storage=other.storage, offset=offset, terms=terms)
    if not view.is_fixed or dense.varies or view.dtype.itemsize > dense.dtype.itemsize:
        return None

    def index(offset: int) -> list[int]:
        return [offset // stride % n for n, stride in zip(dense.shape, dense.strides, strict=True)]

    def distance(steps: Sequence[int], array: View) -> int:
        return sum(step * stride for step, stride in zip(steps, array.strides, strict=True))

    # Each axis of the view has to be a straight line through the indices of `dense`.
    first = index(view.offset)
    lines = [
        [b - a for a, b in zip(first, index(view.offset + step), strict=True)]
        for step in view.steps
    ]
    for axis, extent in enumerate(dense.shape):
        travels = [line[axis] * (n - 1) for line, n in zip(lines, view.shape, strict=True)]
        low, high = (first[axis] + sum(end(it, 0) for it in travels) for end in (min, max))
        if low < 0 or high >= extent:
            return None
    if tuple(distance(line, dense) for line in lines) != view.steps:
        return None
    return view._replace(
        storage=other.storage,
        offset=other.offset + distance(first, other) + view.offset % dense.dtype.itemsize,
        terms=other.terms,
        strides=tuple(distance(line, other) for line in lines),
    )
