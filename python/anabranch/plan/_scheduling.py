"""Streams and events, alone or together with order and memory."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import algorithms
from anabranch._native.limits import MOST_NODES
from anabranch.errors import error
from anabranch.plan import _arguments
from anabranch.plan._workload import MOST_THREADS, describe


@dataclass(frozen=True, eq=False, match_args=False)
class Streams:
    __module__ = "anabranch.types"

    streams: list[NDArray[np.int64]]
    """The nodes of each stream, in run order."""
    events: NDArray[np.int64]
    """Rows of (sender, receiver). None is implied by the others and the order of the streams."""


@dataclass(frozen=True, match_args=False)
class Arena:
    __module__ = "anabranch.types"

    size: int
    lower_bound: int
    """The most bytes live in it at once."""


@dataclass(frozen=True, eq=False, match_args=False)
class Schedule(Streams):
    __module__ = "anabranch.types"

    order: NDArray[np.int64]
    """All nodes, in an order that agrees with the edges, the streams and the events."""
    offsets: NDArray[np.int64]
    """Of each block, in its device's arena."""
    arenas: list[Arena]
    """By device."""

    @property
    def size(self) -> int:
        """The bytes of all arenas."""
        return sum(it.size for it in self.arenas)

    @property
    def lower_bound(self) -> int:
        """The most bytes live at once in `order`, summed over the arenas."""
        return sum(it.lower_bound for it in self.arenas)


def streams(
    n: int,
    edges: ArrayLike,
    costs: ArrayLike | None = None,
    max_streams: int | None = None,
    *,
    event_cost: float = 0.0,
    engines: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Streams:
    """Spread the nodes over as many streams as shorten the run, the critical path first.

    The options mean what they do in `schedule`.
    """
    if max_streams is not None:
        _arguments.integer("max_streams", max_streams, 1)
    planned = schedule(
        n,
        edges,
        (),
        uses=(),
        costs=costs,
        max_streams=max_streams,
        event_cost=event_cost,
        engines=engines,
        labels=labels,
    )
    return Streams(planned.streams, planned.events)


def schedule(
    n: int,
    edges: ArrayLike,
    sizes: ArrayLike,
    *,
    uses: ArrayLike | None = None,
    overwrites: ArrayLike = (),
    devices: ArrayLike | None = None,
    alignment: int = 1,
    memory_limit: int | None = None,
    costs: ArrayLike | None = None,
    event_cost: float = 0.0,
    max_streams: int | Literal["auto"] | None = None,
    threads: int | None = None,
    widths: ArrayLike | None = None,
    engines: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Schedule:
    """Plan order, streams and memory together. The offsets are safe in every interleaving.

    Args:
        sizes: The bytes of each block.
        uses: Rows of (node, block). A block is live from its first user to its last. By default
            block i is the result of node i, and is read by its successors.
        overwrites: Rows of (node, input block, output block) that may work in place.
        devices: The device of each block. Each has an arena of its own.
        alignment: A power of two that divides every offset.
        memory_limit: The most bytes in any arena. Concurrency is given up to meet it. Failing
            that, a `MemoryError` gives the size `.needed` and the blocks `.live` at the peak.
        costs: The time of each node on one thread, in any unit. By default 1.
        event_cost: The time that an edge between two streams adds.
        max_streams: With "auto", one stream and one per label, unless a simulated run on
            `threads` threads is clearly faster with more.
        threads: How many threads the streams share. "auto" needs it.
        widths: How many threads each node can keep busy. By default 1.
        engines: Any integer for each node. An engine's nodes stay together in the order and,
            except with "auto", get streams of their own while there are enough.
        labels: Nodes with the same label run on one stream. A negative label is none.
    """
    n = _arguments.node_count(n)
    alignment = _arguments.power_of_two("alignment", alignment)
    event_cost = _arguments.duration("event_cost", event_cost)
    most = _most_streams(max_streams, threads)
    threads = MOST_THREADS if threads is None else _arguments.integer("threads", threads, 1)
    if memory_limit is not None:
        memory_limit = _arguments.integer("memory_limit", memory_limit)
    workload = describe(
        n,
        edges,
        sizes=sizes,
        uses=uses,
        overwrites=overwrites,
        devices=devices,
        alignment=alignment,
        costs=costs,
        widths=widths,
        engines=engines,
        labels=labels,
    )
    order, nodes, lengths, events, offsets, arenas = algorithms.schedule(
        workload, most, threads, event_cost, memory_limit, alignment
    )
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    lanes = [nodes[start:stop] for start, stop in bounds]
    return Schedule(lanes, events.reshape(-1, 2), order, offsets, [Arena(*it) for it in arenas])


def _most_streams(max_streams: int | str | None, threads: int | None) -> int | None:
    """None stands for "auto"."""
    if max_streams is None:
        return MOST_NODES
    if not isinstance(max_streams, str):
        return _arguments.integer("max_streams", max_streams, 1)
    if max_streams != "auto":
        cause = f'max_streams must be a number, None or "auto", not {max_streams!r}'
        raise error(ValueError, cause)
    if threads is None:
        raise error(ValueError, 'max_streams="auto" needs the number of threads')
    return None
