"""The engines, in the order of their ids."""

from typing import Any

from anabranch.codegen.cuda import scalars
from anabranch.codegen.llvm.elementwise import supports
from anabranch.ops.declaration import KernelEngine, Signature

_GENERATED = {
    f"ir.{name}" for name in ("copy", "elementwise", "reduce", "scan", "gather", "scatter", "check")
}
_LIBRARY_DTYPES = {
    "ir.matmul": ("float32", "float64", "complex64", "complex128"),
    "ir.convolution": ("float32", "float64"),
}


def _cpu_takes(name: str, signature: Signature | None) -> bool:
    if signature is None:
        return name in _GENERATED
    if name in _LIBRARY_DTYPES:
        return signature[1] in _LIBRARY_DTYPES[name]
    return supports(name, *signature)


def _cuda_takes(name: str, signature: Signature | None) -> bool:
    if name in ("ir.matmul", "ir.convolution"):
        return True
    return name in _GENERATED if signature is None else scalars.supports(name, *signature)


ENGINES = (
    KernelEngine("cpu", cost=1, hosted=False, takes=_cpu_takes, uses_matrix_library=True),
    KernelEngine("reference", cost=100, hosted=True, takes=lambda name, signature: True),
    KernelEngine("cuda", cost=1, hosted=False, takes=_cuda_takes, is_gpu=True),
)

REGISTERED: dict[str, Any] = {}
"""By name, the `Engine`s of `register_engine`. They take partitions of graphs, not IR nodes."""
