"""The checker, for schedules made anywhere."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import checker
from anabranch._native.limits import MOST_NODES
from anabranch.errors import error
from anabranch.plan import _arguments
from anabranch.plan._workload import MOST_DEVICES, result_uses

Accesses = Sequence[Collection[int | Sequence[int]]]


class Description(NamedTuple):
    ops: NDArray[np.uint32]
    """Of all streams, end to end."""
    lengths: list[int]
    events: NDArray[np.uint32]
    edges: NDArray[np.uint32]
    reads: NDArray[np.int64]
    """Rows of (op, buffer, start, stop), as are the writes."""
    writes: NDArray[np.int64]
    pointwise: NDArray[np.uint32]
    overwrites: NDArray[np.uint32]
    buffers: NDArray[np.int64]
    """Rows of (size, arena, offset). The arena of an external buffer is -1."""
    arenas: list[int]


def check(
    streams: Sequence[ArrayLike],
    events: ArrayLike = (),
    *,
    reads: Accesses | None = None,
    writes: Accesses | None = None,
    sizes: ArrayLike = (),
    offsets: ArrayLike | None = None,
    external: ArrayLike = (),
    devices: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
    edges: ArrayLike = (),
    pointwise: ArrayLike = (),
    uses: ArrayLike | None = None,
    overwrites: ArrayLike = (),
) -> None:
    """Prove that every interleaving of a schedule acts like running ops 0, 1, 2, ... in turn.

    Args:
        streams: The ops of each stream, in run order. Every op appears once.
        events: Rows of (sender, receiver): the receiver starts after the sender ends.
        reads: For each op, what it reads: buffers, or (buffer, start, stop) for some bytes of one.
        writes: The same for what it writes, after it has read.
        sizes: The bytes of each buffer.
        offsets: Of each buffer in its arena. Without them, no two buffers share memory.
        external: Buffers that lie outside the arenas, whatever their offsets.
        devices: The device of each buffer. Each has an arena of its own.
        capacity: The bytes of each arena, or one number for all.
        edges: Rows of (before, after) that must be ordered, whatever they touch.
        pointwise: Ops that may write a new buffer exactly over one that they read last.
        uses: Instead of `reads` and `writes`, rows of (op, buffer) as in `schedule`. With none of
            the three, buffer i is the result of op i, and is read along `edges`.
        overwrites: Rows of (op, input, output) that may work in place, as in `schedule`.

    Raises:
        ValueError: An `ab.Error`. If the schedule is unsafe it has the attributes `kind`, `ops`,
            `buffers`, `bytes` and `events`. Of two `ops`, the second has to wait for the first.
    """
    lanes = _lanes(streams)
    ops = np.concatenate([np.empty(0, np.int64), *lanes])
    n = len(ops)
    if n and not 0 <= ops.min() <= ops.max() < n:
        stray = ops.min() if ops.min() < 0 else ops.max()
        raise error(ValueError, f"the streams hold {n} ops, so op {stray} is out of range")
    sizes = _arguments.sizes("sizes", sizes)
    buffers, arenas = _place(sizes, offsets, external, devices, capacity)
    op, buffer = ("op", n), ("buffer", len(sizes))
    edges = _arguments.rows("edges", edges, op, op)
    if reads is None and writes is None:
        read_rows = _use_rows(uses, n, edges, sizes)
        # A planner gives no room to a buffer that nothing uses.
        buffers[np.bincount(read_rows[:, 1], minlength=len(sizes)) == 0, 1] = -1
    elif uses is None:
        read_rows = _rows("reads", reads, n, sizes.tolist())
    else:
        raise error(ValueError, "give either uses, or reads and writes")
    description = Description(
        ops=ops.astype(np.uint32),
        lengths=[len(lane) for lane in lanes],
        events=_arguments.rows("events", events, op, op),
        edges=edges,
        reads=read_rows,
        writes=_rows("writes", writes, n, sizes.tolist()),
        pointwise=_arguments.ids("pointwise", pointwise, "op", n),
        overwrites=_arguments.rows("overwrites", overwrites, op, buffer, buffer),
        buffers=buffers,
        arenas=arenas,
    )
    checker.check(description)


def _lanes(streams: Sequence[ArrayLike]) -> list[NDArray[np.int64]]:
    lanes, count = [], 0
    for number, lane in enumerate(_listed("streams", streams)):
        lanes.append(_arguments.integers(f"streams[{number}]", lane))
        count += len(lanes[-1])
        if max(count, len(streams)) > MOST_NODES:
            raise error(ValueError, f"streams is past the limit of {MOST_NODES:,} ops")
    return lanes


def _use_rows(
    uses: ArrayLike | None, n: int, edges: NDArray[np.uint32], sizes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """A use counts as a read: it keeps a buffer live, and asks for no order among its users."""
    if uses is None and len(sizes) == n:
        pairs = result_uses(n, edges)
    elif uses is None and len(sizes):
        cause = f"without reads, writes or uses, sizes needs length {n:,}, not {len(sizes):,}"
        raise error(ValueError, cause)
    else:
        given = () if uses is None else uses
        pairs = _arguments.rows("uses", given, ("op", n), ("buffer", len(sizes)))
    rows = np.zeros((len(pairs), 4), np.int64)
    rows[:, :2], rows[:, 3] = pairs, sizes[pairs[:, 1]]
    return rows


def _place(
    sizes: NDArray[np.int64],
    offsets: ArrayLike | None,
    external: ArrayLike,
    devices: ArrayLike | None,
    capacity: Any,
) -> tuple[NDArray[np.int64], list[int]]:
    count = len(sizes)
    buffers = np.zeros((count, 3), np.int64)
    buffers[:, 0] = sizes
    if devices is not None:
        buffers[:, 1] = _arguments.ids("devices", devices, "device", MOST_DEVICES, count)
    buffers[_arguments.ids("external", external, "buffer", count), 1] = -1
    if offsets is not None:
        buffers[:, 2] = _arguments.integers("offsets", offsets, count)
    elif capacity is None:
        buffers[:, 1] = -1
    else:
        raise error(ValueError, "a capacity can only be checked with offsets")
    if isinstance(capacity, Sequence | np.ndarray):
        return buffers, _arguments.sizes("capacity", capacity).tolist()
    limit = _arguments.INT64.max if capacity is None else _arguments.integer("capacity", capacity)
    return buffers, [limit] * MOST_DEVICES


def _rows(name: str, accesses: Accesses | None, n: int, sizes: list[int]) -> NDArray[np.int64]:
    if accesses is None:
        return np.empty((0, 4), np.int64)
    if len(_listed(name, accesses)) != n:
        cause = f"{name} has length {len(accesses):,}, but the streams hold {n:,} ops"
        raise error(ValueError, cause)
    flat: list[int] = []
    for op, items in enumerate(accesses):
        if type(items) is not list and not isinstance(items, set | frozenset):
            _listed(f"{name}[{op}]", items)
        for item in items:
            # Nearly all are plain ints, which need none of the slow checks.
            if type(item) is int and 0 <= item < len(sizes):
                flat += op, item, 0, sizes[item]
            else:
                flat += op, *_byte_range(f"{name}[{op}]", item, sizes)
    return np.array(flat, np.int64).reshape(-1, 4)


def _byte_range(name: str, item: Any, sizes: list[int]) -> tuple[int, int, int]:
    is_range = isinstance(item, tuple | list) or np.ndim(item) > 0
    if is_range and len(item) != 3:
        cause = f"{name} must hold buffers or (buffer, start, stop), not {len(item)} numbers"
        raise error(ValueError, cause)
    buffer = _arguments.integer(f"a buffer in {name}", item[0] if is_range else item)
    if buffer >= len(sizes):
        cause = f"{name} names buffer {buffer}, but there are sizes for {len(sizes)} buffers"
        raise error(ValueError, cause)
    if not is_range:
        return buffer, 0, sizes[buffer]
    start = _arguments.integer(f"a start in {name}", item[1])
    return buffer, start, _arguments.integer(f"a stop in {name}", item[2], start)


def _listed(name: str, values: Any) -> Any:
    if not isinstance(values, Sequence) and not (isinstance(values, np.ndarray) and values.ndim):
        raise error(TypeError, f"{name} must be a sequence, not {type(values).__name__}")
    return values
