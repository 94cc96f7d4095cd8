"""Orders of the nodes of a graph."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anabranch._native import algorithms
from anabranch.errors import error
from anabranch.plan import _arguments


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
