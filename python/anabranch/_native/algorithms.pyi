from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from anabranch.plan._workload import Workload

__all__ = ["order", "partition", "schedule", "toposort"]

_Numbers: TypeAlias = NDArray[np.int64]

def toposort(nodes: int, edges: NDArray[np.uint32], order: str) -> _Numbers: ...
def partition(edges: NDArray[np.uint32], engines: _Numbers) -> _Numbers: ...
def order(workload: Workload) -> _Numbers: ...
def schedule(
    workload: Workload,
    max_streams: int | None,
    threads: int,
    event_cost: float,
    memory: int | None,
    alignment: int,
) -> tuple[_Numbers, _Numbers, list[int], _Numbers, _Numbers, list[tuple[int, int]]]: ...
