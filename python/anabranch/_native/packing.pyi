import numpy as np
from numpy.typing import NDArray

__all__ = ["pack"]

def pack(
    lower: NDArray[np.int64],
    upper: NDArray[np.int64],
    sizes: NDArray[np.int64],
    alignment: int,
    time_limit: float | None,
) -> tuple[NDArray[np.int64], int, int]: ...
