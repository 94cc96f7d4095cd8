"""What a graph is made of: steps, and the order among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch.codegen.cuda.launch import Call
from anabranch.engines.cuda.control import Operation
from anabranch.engines.cuda.driver import Graph, Product, Stage, Stream


@dataclass(eq=False)
class Lane:
    """Steps that never run side by side, and so share their scratch memory: a stream of the Plan,
    with the first stream of each body in it.
    """

    scratch_bytes: int = 0
    scratch: int = 0
    """Its address, once all of the steps are known."""
    staging: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each operand of a product, the size and the address of a block to stage it in."""
    branches: dict[int, "Lane"] = field(default_factory=dict)

    def branch(self, stream: int) -> "Lane":
        return self.branches.setdefault(stream, Lane()) if stream else self

    def family(self) -> Iterator["Lane"]:
        yield self
        for lane in self.branches.values():
            yield from lane.family()


class Fill(NamedTuple):
    """A kernel whose words change from call to call."""

    call: Call


class Kernels(NamedTuple):
    calls: list[Call]
    lane: Lane


class Library(NamedTuple):
    product: Product
    addresses: list[int]
    lane: Lane


class Control(NamedTuple):
    operations: list[Operation]


class Child(NamedTuple):
    """What a user's function put on the stream."""

    graph: Graph


class Conditional(NamedTuple):
    """Runs the body if the cell is set, and if it loops, for as long as it is."""

    cell: int
    loops: bool
    body: list["Node"]
    on_device: bool
    is_set: Callable[[Stream], bool]
    """Reads the cell, for when the host drives."""


class Eager(NamedTuple):
    """Work that cannot be captured. The graph is split around it."""

    run: Stage


Step = Fill | Kernels | Library | Control | Child | Conditional | Eager


@dataclass(eq=False)
class Node:
    """Nodes are listed in an order in which they can run."""

    step: Step
    after: tuple["Node", ...]

    @property
    def needs_host(self) -> bool:
        step = self.step
        return isinstance(step, Eager) or (isinstance(step, Conditional) and not step.on_device)


def interleave(streams: Sequence[Sequence[Any]]) -> Iterator[tuple[int, int, int]]:
    """Stretches `(stream, start, stop)`, such that each `("wait", event)` is after its record."""
    ready = [(number, 0) for number in reversed(range(len(streams)))]
    recorded: set[int] = set()
    waiting: dict[int, list[tuple[int, int]]] = {}
    while ready:
        number, start = ready.pop()
        stream, stop = streams[number], start
        while stop < len(stream):
            kind, *fields = stream[stop]
            if kind == "wait" and fields[0] not in recorded:
                waiting.setdefault(fields[0], []).append((number, stop))
                break
            if kind == "record":
                recorded.add(fields[0])
                ready += waiting.pop(fields[0], ())
            stop += 1
        yield number, start, stop
    assert not waiting, "a stream waits for an event that never comes"
