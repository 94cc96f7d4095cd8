"""Gives the address of a kernel's machine code: from memory, else from disk, else by compiling."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anabranch.codegen.cache import DiskCache, default_folder, digest, source_digest
from anabranch.codegen.target import Target

if TYPE_CHECKING:
    from anabranch.codegen.llvm.machine import Linker

__all__ = ["Statistics", "Target", "load_kernels", "statistics", "target"]

# Re-entrant, because `render` may ask for the target.
_lock = threading.RLock()
_addresses: dict[str, int] = {}
_counts: Counter[str] = Counter()

if hasattr(os, "register_at_fork"):
    # A fork waits for the compilation in progress, so the child inherits LLVM in a sound state.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Statistics(NamedTuple):
    """How this process came by its kernels."""

    compilations: int
    disk_hits: int


def statistics() -> Statistics:
    return Statistics(_counts["compilations"], _counts["disk_hits"])


@cache
def target() -> Target:
    with _lock:
        from anabranch.codegen.llvm import machine

        return machine.host()


def load_kernels(descriptions: Sequence[str], render: Callable[[str, str], str]) -> list[int]:
    """The address of each kernel, valid for the life of the process.

    A description must fully determine its kernel. `render(description, symbol)` is called only for
    those found in neither cache, and returns an LLVM module that defines the function `@symbol`.
    """
    if any(description not in _addresses for description in descriptions):
        with _lock:
            disk = DiskCache(default_folder())
            for description in descriptions:
                if description not in _addresses:
                    _addresses[description] = _load(description, render, disk)
    return [_addresses[description] for description in descriptions]


def _load(description: str, render: Callable[[str, str], str], disk: DiskCache) -> int:
    from anabranch.codegen.llvm import machine

    key = digest(_toolchain(), description)
    symbol = f"kernel_{key[:16]}"
    if (code := disk.read(key)) is not None:
        _counts["disk_hits"] += 1
        return _linker().link(code, symbol)
    code = machine.compile_object(render(description, symbol), target())
    _counts["compilations"] += 1
    address = _linker().link(code, symbol)
    disk.write(key, code)  # After linking, so that only code known to load is kept.
    return address


@cache
def _toolchain() -> str:
    """Everything besides the description that decides the machine code."""
    from anabranch.codegen.llvm import machine

    host = target()
    return digest(
        machine.VERSION,
        np.__version__,
        source_digest(),
        host.triple,
        host.cpu,
        *sorted(host.features),
    )


@cache
def _linker() -> "Linker":
    from anabranch.codegen.llvm.machine import Linker

    return Linker(target())
