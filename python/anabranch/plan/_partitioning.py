"""Partitions of a graph whose nodes have their engines."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import algorithms
from anabranch._native import partition as native
from anabranch.errors import error
from anabranch.options import flag
from anabranch.plan import _arguments


def partition(
    n: int,
    edges: ArrayLike,
    engines: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    connected: bool = False,
    min_size: int = 1,
    max_size: int | None = None,
    withdraw: ArrayLike = (),
) -> NDArray[np.int64]:
    """Return each node's partition. Partitions hold one engine each, and can run in order from 0.

    `engines[i]` is any integer that labels node i. With two engines and no options, there is no way
    to have fewer partitions. Nodes that are left out get -1, and no cycle leads through them.

    Args:
        groups: Nodes with the same number share a partition, with all on the paths between them.
            A negative number is no group. A group does not form if such a path leaves its engine,
            once the lower groups have formed, or if those paths would make it too large.
        connected: Whether each partition must be connected, with a group counting as one node.
        min_size: The nodes of a smaller partition are left out.
        max_size: The most nodes in a partition.
        withdraw: Nodes to leave out, with their groups.
    """
    n = _arguments.node_count(n)
    labels, pairs = _arguments.labels("engines", engines, n), _arguments.edges(n, edges)
    connected = flag("connected", connected)
    min_size = _arguments.integer("min_size", min_size, 1)
    if max_size is not None:
        max_size = _arguments.integer("max_size", max_size, min_size)
    withdrawn = _arguments.ids("withdraw", withdraw, "node", n)
    if groups is None and max_size is None and min_size == 1 and not (connected or len(withdrawn)):
        return algorithms.partition(pairs, labels)
    kinds = np.unique(labels, return_inverse=True)[1].astype(np.int64, copy=False)
    numbers = np.full(n, -1, np.int64) if groups is None else _groups(groups, kinds, max_size)
    kinds[withdrawn] = -1
    kinds[(numbers >= 0) & np.isin(numbers, numbers[withdrawn])] = -1
    return native.cut(pairs, kinds, numbers, (min_size, max_size), connected)


def _groups(groups: ArrayLike, kinds: NDArray[np.int64], most: int | None) -> NDArray[np.int64]:
    """Each node's group, numbered from 0 in the same order, or -1."""
    given = _arguments.integers("groups", groups, len(kinds))
    members = np.flatnonzero(given >= 0)
    names, first, numbers, sizes = np.unique(
        given[members], return_index=True, return_inverse=True, return_counts=True
    )
    if (is_stray := kinds[members] != kinds[members[first]][numbers]).any():
        at = int(np.argmax(is_stray))
        nodes = f"nodes {members[first[numbers[at]]]} and {members[at]}"
        raise error(ValueError, f"group {names[numbers[at]]} has {nodes}, whose engines differ")
    if most is not None and sizes.max(initial=0) > most:
        cause = f"group {names[sizes.argmax()]} has {sizes.max()} nodes, but max_size is {most}"
        raise error(ValueError, cause)
    given[members] = numbers
    return np.maximum(given, -1)
