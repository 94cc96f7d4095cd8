"""Nodes and blocks, checked and in the form that the extension reads."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch.errors import error
from anabranch.plan import _arguments

MOST_DEVICES = 256
MOST_THREADS = 2**32 - 1


class Workload(NamedTuple):
    edges: NDArray[np.uint32]
    costs: NDArray[np.float64]
    widths: NDArray[np.uint32]
    engines: NDArray[np.uint32]
    labels: NDArray[np.int64]
    sizes: NDArray[np.int64]
    devices: NDArray[np.uint32]
    uses: NDArray[np.uint32]
    overwrites: NDArray[np.uint32]

    def with_last_reader(self, blocks: NDArray[np.uint32]) -> Self:
        """Add a node that uses `blocks` after all others have run."""
        n = len(self.costs)
        is_sink = np.ones(n, bool)
        is_sink[self.edges[:, 0]] = False
        sinks = np.flatnonzero(is_sink).astype(np.uint32)
        return self._replace(
            edges=np.vstack([self.edges, np.column_stack([sinks, np.full_like(sinks, n)])]),
            uses=np.vstack([self.uses, np.column_stack([np.full_like(blocks, n), blocks])]),
            costs=np.pad(self.costs, (0, 1)),
            widths=np.pad(self.widths, (0, 1)),
            engines=np.pad(self.engines, (0, 1)),
            labels=np.pad(self.labels, (0, 1), constant_values=-1),
        )


def describe(
    n: int,
    edges: ArrayLike,
    *,
    sizes: ArrayLike,
    uses: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    widths: ArrayLike | None = None,
    engines: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    devices: ArrayLike | None = None,
    overwrites: ArrayLike = (),
    alignment: int = 1,
) -> Workload:
    """Without `uses`, block i is the result of node i, and its successors read it."""
    edges = _arguments.edges(n, edges)
    sizes = _arguments.sizes("sizes", sizes, n if uses is None else None, alignment)
    node, block = ("node", n), ("block", len(sizes))
    return Workload(
        edges=edges,
        costs=np.ones(n) if costs is None else _arguments.durations("costs", costs, n),
        widths=np.ones(n, np.uint32) if widths is None else _widths(widths, n),
        engines=np.zeros(n, np.uint32) if engines is None else _engines(engines, n),
        labels=np.full(n, -1, np.int64) if labels is None else _labels(labels, n),
        sizes=sizes,
        devices=np.zeros(len(sizes), np.uint32)
        if devices is None
        else _arguments.ids("devices", devices, "device", MOST_DEVICES, len(sizes)),
        uses=result_uses(n, edges) if uses is None else _arguments.rows("uses", uses, node, block),
        overwrites=_arguments.rows("overwrites", overwrites, node, block, block),
    )


def result_uses(n: int, edges: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Rows of (node, block), where block i is the result of node i and its successors read it."""
    uses = np.empty((n + len(edges), 2), np.uint32)
    uses[:n, 0] = uses[:n, 1] = np.arange(n, dtype=np.uint32)
    uses[n:, 0], uses[n:, 1] = edges[:, 1], edges[:, 0]
    return uses


def _widths(values: ArrayLike, n: int) -> NDArray[np.uint32]:
    widths = _arguments.integers("widths", values, n)
    if (widths < 1).any():
        raise error(ValueError, f"widths must be at least 1, not {widths.min()}")
    return np.minimum(widths, MOST_THREADS).astype(np.uint32)


def _engines(values: ArrayLike, n: int) -> NDArray[np.uint32]:
    engines = _arguments.labels("engines", values, n)
    return np.unique(engines, return_inverse=True)[1].astype(np.uint32)


def _labels(values: ArrayLike, n: int) -> NDArray[np.int64]:
    is_unsigned = isinstance(values, np.ndarray) and values.dtype.kind == "u"
    labels = (_arguments.labels if is_unsigned else _arguments.integers)("labels", values, n)
    return np.where((labels < 0) & (not is_unsigned), -1, np.unique(labels, return_inverse=True)[1])
