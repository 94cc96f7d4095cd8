import numpy as np
from numpy.typing import NDArray

__all__ = ["toposort"]

def toposort(nodes: int, edges: NDArray[np.uint32], order: str) -> NDArray[np.int64]: ...
