"""A partitioner for torch.fx graphs, and a back end for `torch.compile`."""

from anabranch.errors import error

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as cause:
    message = "anabranch.torch needs PyTorch, which comes with anabranch's extra 'torch'"
    raise error(ModuleNotFoundError, message) from cause

from torch.fx.passes.infra.partitioner import Partition

from anabranch.torch._backend import GraphReport, backend
from anabranch.torch._partitioner import CapabilityBasedPartitioner

__all__ = ["CapabilityBasedPartitioner", "GraphReport", "Partition", "backend"]
