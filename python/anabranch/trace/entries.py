"""What a record notes beside its graph: about nodes, calls and buffers."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from anabranch.errors import Error, error
from anabranch.trace.script import Slot
from anabranch.trace.views import Shape


class Origin(NamedTuple):
    """Where nodes came from, and what it means if one fails."""

    location: str
    name: str
    axes: Shape = ()
    """The axis that each index of a gather or scatter applies to."""
    failure: tuple[type[Exception], str] | None = None
    describe: Callable[[int], str] | None = None
    """The failure's message, given the index that was out of bounds."""
    engine: str | None = None
    """The name of the other engine that runs it, if one does."""

    def error(self, bound: tuple[int, int] | None, culprit: int) -> Error:
        if self.failure is not None and self.describe is not None:
            return error(self.failure[0], self.describe(culprit), self.location)
        if bound is None:
            assert self.failure is not None
            return error(*self.failure, self.location)
        message = (
            f"index {culprit} is out of bounds for axis {self.axes[bound[0]]} with size {bound[1]}"
        )
        return error(IndexError, message, self.location)


class Call(NamedTuple):
    """An opaque call: `function(*objects, *input arrays, *output arrays)`, kept in `target`."""

    function: Callable[..., object]
    objects: list[Slot]
    target: Slot
    results: int = 0
    """So many of the last outputs are not passed. The function returns arrays for them instead."""
    place: Literal["host", "device", "captured"] = "host"
    """On a GPU: it gets NumPy copies; it gets CuPy arrays; or it gets those once, under capture."""


class External(NamedTuple):
    """Where a buffer that is not a temporary comes from."""

    kind: Literal["input", "scalar", "output", "result"]
    slot: Slot
    offset: int = 0
    """Of the buffer from the first element of the array in the slot."""
