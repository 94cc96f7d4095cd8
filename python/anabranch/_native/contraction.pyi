import numpy as np
from numpy.typing import NDArray

__all__ = ["contract"]

def contract(
    nodes: int, edges: NDArray[np.uint32], pairs: NDArray[np.uint32]
) -> NDArray[np.int64]: ...
