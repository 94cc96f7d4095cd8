"""Arrays whose shape depends on the path through a branch or loop, as after `x = x[keep]`.

Such a value is a corner of a buffer that has room for every path, and a count per *loose* axis.
Axes that are equally long on every path share one count, so their arrays still fuse.
"""

from dataclasses import dataclass, field
from typing import Any

from anabranch.trace import selections
from anabranch.trace.extents import Extent, symbols_of, widest
from anabranch.trace.record import current
from anabranch.trace.values import Kind, Opaque, TracedArray
from anabranch.trace.views import Shape, View, whole

_MOST_GROWTH = 3
"""How often the bounds may change. An array that goes on growing has none."""


@dataclass
class Shapes:
    """Those that one value has had, on each path so far."""

    seen: list[tuple[Any, ...] | None] = field(default_factory=list)
    """An extent may also be a count of an earlier join. None stands for a path without an array."""
    loose: list[int] = field(default_factory=list)
    room: Shape = ()
    growth: int = 0
    _bounds: Shape = ()

    def admit(self, leaf: Any, name: str) -> None:
        array = buffer_of(leaf)
        if type(array) is not TracedArray or array.kind is not Kind.ARRAY:
            self.seen.append(None)
            return
        counts = leaf.corner.counts if type(leaf) is Opaque and leaf.corner else {}
        self.seen.append(tuple(counts.get(axis, it) for axis, it in enumerate(array.shape)))
        shapes = [it for it in self.seen if it is not None]
        if len(set(map(len, shapes))) > 1:
            self.loose = []
            return
        columns = list(zip(*shapes, strict=True))
        if any(isinstance(it, Extent | View) for column in columns for it in column):
            self.loose = [axis for axis, column in enumerate(columns) if _is_loose(column)]
        bounds = tuple(map(max, widest(array.shape), self._bounds or widest(array.shape)))
        self.growth += bounds != self._bounds
        self._bounds = bounds
        pairs = enumerate(zip(bounds, array.shape, strict=True))
        self.room = tuple(
            bound if axis in self.loose else extent for axis, (bound, extent) in pairs
        )
        if self.loose and self.growth > _MOST_GROWTH:
            current().refuse(f"the size of {name} has no bound")

    def lengths(self, axis: int) -> tuple[Any, ...]:
        """Equal for axes that may share a count."""
        return tuple(it and it[axis] for it in self.seen)


def _is_loose(extents: tuple[Any, ...]) -> bool:
    is_outer = type(extents[0]) is not View and current().are_bound(symbols_of(extents))
    return len(set(extents)) > 1 or not is_outer


def stored(leaf: Any) -> Any:
    """A leaf as a join takes it: a selection carried out, and a corner as one."""
    if type(leaf) is TracedArray:
        return leaf if leaf.source is None else leaf.source
    return leaf if type(leaf) is not Opaque or leaf.corner else selections.carried_out(leaf)


def buffer_of(leaf: Any) -> Any:
    """What stands for a corner where only its memory matters. Any other leaf stands for itself."""
    return leaf.corner.buffer if type(leaf) is Opaque and leaf.corner else leaf


def with_room(view: View) -> View:
    """The whole of a buffer, if the view is all that it holds."""
    return view._replace(shape=widest(view.shape)) if view == whole(view.storage) else view
