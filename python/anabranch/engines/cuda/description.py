"""A Plan and its surroundings, as a door hands them to the engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from anabranch.errors import Error

Instruction = tuple[Any, ...]
"""Its kind and its fields. See `rust/bindings/src/plan_data.rs`."""
Streams = Sequence[Sequence[Instruction]]
Check = tuple[int, tuple[int, int] | None]
"""An origin, and for a bounds check which index it tests against what extent."""
Key = int
"""Names an object of a call."""
Place = Literal["host", "device", "captured"]


class Buffer(NamedTuple):
    """An external of the Plan."""

    kind: Literal["array", "host array", "constant", "scalar", "result"]
    """Only an "array" is on the device already. A "result" is made for a host instruction."""
    key: Key
    offset: int
    """Of the buffer from the array's first element."""
    is_written: bool


class Host(NamedTuple):
    """A host instruction: `function(*objects, *inputs, *outputs)`, whose value becomes `target`."""

    function: Callable[..., Any]
    objects: list[Key]
    target: Key
    results: int
    """So many of the last outputs are not passed. The function returns arrays for them instead."""
    place: Place
    releases: list[Key]
    """The targets that are dead by the time it starts."""
    report_uncaptured: Callable[[str], None]


@dataclass(frozen=True)
class Description:
    streams: Streams
    kernels: list[str]
    symbols: int
    arena_bytes: int
    buffers: list[Buffer]
    hosts: list[Host]
    constants: dict[Key, Any]
    kept: list[Key]
    """The results and targets that a call hands back."""
    can_fail: bool
    failure: Callable[[int, tuple[int, int] | None, int], Error]
    """The error for a check and its culprit."""
    needs_symbols: bool
    tf32: bool


def walk(streams: Streams, depth: int = 0) -> Iterator[tuple[Instruction, int]]:
    """Every instruction, with the number of branches and loops that it is in."""
    for instruction in (it for stream in streams for it in stream):
        yield instruction, depth
        match instruction:
            case "while", condition, _, body:
                yield from walk([*condition, *body], depth + 1)
            case ("activate" | "for", *_, body):
                yield from walk(body, depth + 1)
