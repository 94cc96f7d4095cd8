"""Gives a kernel's machine code: from memory, else from disk, else by compiling."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anabranch._native import require_room
from anabranch.codegen.cache import DiskCache, default_folder, digest, source_digest
from anabranch.codegen.target import Target
from anabranch.concurrency import uninterrupted

if TYPE_CHECKING:
    from anabranch.codegen.llvm.machine import Library, Linker

__all__ = ["Code", "Target", "load_kernels", "target"]

_KEPT_FOR_LATER = 128
"""The latest kernels stay loaded, at about 35 kB each, since the next plan may need them."""

# LLVM ends the process if an allocation fails.
_ROOM_TO_LOAD_LLVM, _ROOM_FOR_LLVM, _ROOM_PER_LETTER = 256 << 20, 16 << 20, 256


@dataclass(frozen=True)
class Code:
    """The address of a kernel, which is valid for as long as this object lives."""

    address: int


class _Entry(NamedTuple):
    code: weakref.ref[Code]
    library: "Library"


# Re-entrant, because `render` may ask for the target.
_lock = threading.RLock()
_loaded: dict[str, _Entry] = {}
_recent: deque[Code] = deque(maxlen=_KEPT_FOR_LATER)

if hasattr(os, "register_at_fork"):
    # A fork waits for the compilation in progress, so the child inherits LLVM in a sound state.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def target() -> Target:
    with _lock:
        if "llvmlite.binding" not in sys.modules:
            require_room(_ROOM_TO_LOAD_LLVM, "load LLVM")
        with uninterrupted():
            from anabranch.codegen.llvm import machine

            return machine.host()


def load_kernels(descriptions: Sequence[str], render: Callable[[str, str], str]) -> list[Code]:
    """The code of each kernel.

    A description must fully determine its kernel. `render(description, symbol)` is called only for
    those found in neither cache, and returns an LLVM module that defines the function `@symbol`.
    """
    found = {it: _in_memory(it) for it in descriptions}
    codes = {description: code for description, code in found.items() if code is not None}
    if len(codes) < len(found):
        with _lock:
            _unload_unused()
            disk = DiskCache(default_folder())
            for description in found:
                codes[description] = _in_memory(description) or _load(description, render, disk)
    return [codes[description] for description in descriptions]


def _in_memory(description: str) -> Code | None:
    entry = _loaded.get(description)
    return None if entry is None else entry.code()


def _unload_unused() -> None:
    """No finaliser does this, since only under the lock may LLVM be called."""
    with uninterrupted():
        for description in [key for key, entry in _loaded.items() if entry.code() is None]:
            del _loaded[description]


def _load(description: str, render: Callable[[str, str], str], disk: DiskCache) -> Code:
    key = digest(_toolchain(), description)
    symbol = f"kernel_{key[:16]}"
    if (contents := disk.read(key)) is not None:
        return _link(description, contents, symbol)
    contents = _compile(render(description, symbol))
    code = _link(description, contents, symbol)
    disk.write(key, contents)  # After linking, so that only code known to load is kept.
    return code


def _compile(source: str) -> bytes:
    from anabranch.codegen.llvm import machine

    require_room(_ROOM_FOR_LLVM + _ROOM_PER_LETTER * len(source), "compile a kernel")
    with uninterrupted():
        return machine.compile_object(source, target())


def _link(description: str, contents: bytes, symbol: str) -> Code:
    require_room(_ROOM_FOR_LLVM, "load a kernel")
    with uninterrupted():
        library = _linker().link(contents, symbol)
        _recent.append(code := Code(library.address))
        _loaded[description] = _Entry(weakref.ref(code), library)
    return code


@cache
def _toolchain() -> str:
    """Everything besides the description that decides the machine code."""
    host = target()
    from anabranch.codegen.llvm import machine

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
