"""Orders of the nodes of a graph."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import algorithms
from anabranch.errors import error
from anabranch.plan import _arguments
from anabranch.plan._workload import describe


def toposort(
    n: int, edges: ArrayLike, order: Literal["dfs", "reverse_dfs", "bfs"] = "dfs"
) -> NDArray[np.int64]:
    """Return the nodes in an order in which every edge leads forwards.

    Sources start in ascending order, each only when nothing else is ready. Of the successors that
    a node makes ready, "dfs" runs the last in `edges` first and "reverse_dfs" the first; "bfs"
    queues them in ascending order. A cycle raises an error, with its nodes as `.cycle`.
    """
    n = _arguments.node_count(n)
    if not isinstance(order, str) or order not in ("dfs", "reverse_dfs", "bfs"):
        raise error(ValueError, f'order must be "dfs", "reverse_dfs" or "bfs", not {order!r}')
    return algorithms.toposort(n, _arguments.edges(n, edges), order)


def order(n: int, edges: ArrayLike, sizes: ArrayLike, *, keep: ArrayLike = ()) -> NDArray[np.int64]:
    """Return the nodes in a topological order with a low peak of live results.

    Node i's result takes `sizes[i]` from the start of i to the end of its last successor, or to
    the end of the run if i is in `keep`. The nodes stay in their own order unless another is
    strictly better.
    """
    n = _arguments.node_count(n)
    workload = describe(n, edges, sizes=sizes)
    kept = _arguments.ids("keep", keep, "node", n)
    if not len(kept):
        return algorithms.order(workload)
    return algorithms.order(workload.with_last_reader(kept))[:-1]
