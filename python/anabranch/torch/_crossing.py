"""Hands tensors, and the cores, from torch to anabranch."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from anabranch.ops.declaration import Array

_SOFT_PAUSE = 1


class _Lent:
    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self.tensor)


def plain(tensor: Any) -> Any:
    """A tensor whose memory holds its values."""
    if tensor._is_zerotensor():  # Autograd's symbolic zero has a shape, but no memory.
        tensor = torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    return tensor.resolve_neg()


def as_array(tensor: Any) -> Array:
    """The same memory. `Tensor.numpy` would forbid resizing the tensor ever after."""
    array: Array = np.from_dlpack(_Lent(plain(tensor)))
    return array


@cache
def thread_pauser() -> Callable[[], object] | None:
    """Sends torch's threads to sleep until its next parallel op, and changes no setting.

    LLVM's and Intel's OpenMP would spin for 200 ms on the cores that our pool needs. GNU's spins
    only briefly, and pauses by ending its threads.
    """
    try:
        libraries = ctypes.CDLL(torch._C.__file__)
    except OSError:
        return None
    if not all(hasattr(libraries, it) for it in ("kmp_get_blocktime", "omp_pause_resource_all")):
        return None
    return partial(libraries.omp_pause_resource_all, _SOFT_PAUSE)
