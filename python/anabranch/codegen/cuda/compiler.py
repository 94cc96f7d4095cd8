"""Gives the cubin of a CUDA source: from memory, else from disk, else from NVRTC.

CuPy's own compiler is not used: it needs a device, and it flushes subnormal numbers to zero.
"""

import importlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.resources import files
from typing import Any

from anabranch.codegen.cache import DiskCache, default_folder, digest
from anabranch.errors import error

FLAGS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--disable-warnings",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
)
_HEADERS = ("memory", "status", "casts", "integers", "floats", "complexes", "collectives", "search")
_MOST_THREADS = 8

_cubins: dict[tuple[str, str], bytes] = {}


@cache
def prelude() -> str:
    """What precedes every source. It includes nothing, since CUDA's headers are slow to parse."""
    folder = files(__package__) / "prelude"
    return "".join((folder / f"{name}.cuh").read_text() for name in _HEADERS)


def compile_cubins(sources: Sequence[str], architecture: str = "sm_90") -> list[bytes]:
    missing = [it for it in dict.fromkeys(sources) if (it, architecture) not in _cubins]
    if missing:
        fetch = partial(_fetch, architecture, toolchain(), DiskCache(default_folder()))
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            for source, cubin in zip(missing, pool.map(fetch, missing), strict=True):
                _cubins[source, architecture] = cubin
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for NVRTC.
    return [_cubins[source, architecture] for source in sources]


@cache
def toolchain() -> str:
    """Everything besides the source and the architecture that decides the machine code."""
    try:
        version = _call("nvrtcVersion")
    except (ImportError, OSError, RuntimeError) as cause:
        message = f"CUDA kernels need NVRTC, which `pip install anabranch[cuda]` brings: {cause}"
        raise error(ImportError, message) from cause
    return digest(str(version), *FLAGS, prelude())


def _fetch(architecture: str, tools: str, disk: DiskCache, source: str) -> bytes:
    key = digest(tools, architecture, source)
    if (cubin := disk.read(key)) is None:
        cubin = translate(source, architecture)
        disk.write(key, cubin)
    return cubin


def translate(source: str, architecture: str, form: str = "CUBIN") -> bytes:
    """Uncached. The other form is "PTX"."""
    text = f"{prelude()}#line 1\n{source}".encode()
    options = [flag.encode() for flag in (*FLAGS, f"--gpu-architecture={architecture}")]
    (program,) = _call("nvrtcCreateProgram", text, b"kernel.cu", 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except RuntimeError as cause:
            log = _read(program, "nvrtcGetProgramLog").rstrip(b"\0").decode(errors="replace")
            raise error(RuntimeError, f"{cause} for {architecture}:\n{log}") from None
        return _read(program, f"nvrtcGet{form}")
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: Any, getter: str) -> bytes:
    (size,) = _call(f"{getter}Size", program)
    contents = bytearray(size)
    _call(getter, program, contents)
    return bytes(contents)


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(importlib.import_module("cuda.bindings.nvrtc"), name)(*arguments)
    if status:
        raise error(RuntimeError, f"{name} failed with {status.name}")
    return list(results)
