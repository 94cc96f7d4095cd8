"""What `anabranch info` tells."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from anabranch import _native
from anabranch.codegen import cache, native
from anabranch.errors import Error

_EXTRAS = {
    "onnx": ["onnx"],
    "torch": ["torch"],
    "cuda": ["cupy-cuda13x", "cupy-cuda12x", "cupy"],
    "mpi": ["mpi4py"],
}
_NOTABLE = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "neon", "sve")


def describe() -> dict[str, Any]:
    target, folder = native.target(), cache.default_folder()
    return {
        "version": _native.__version__,
        "python": platform.python_version(),
        "numpy": _version(["numpy"]),
        "cpu": {
            "name": target.cpu,
            "triple": target.triple,
            "features": sorted(target.features),
            "vector_bytes": target.vector_bytes,
            "threads": _native.default_threads(),
        },
        "gpus": _gpus(),
        "extras": {extra: _version(names) for extra, names in _EXTRAS.items()},
        "cache": {"folder": folder and str(folder), **_usage(folder)},
    }


def to_text(facts: dict[str, Any]) -> str:
    cpu, gpus, kept = facts["cpu"], facts["gpus"], facts["cache"]
    features = " ".join(it for it in _NOTABLE if it in cpu["features"])
    rows = {
        "anabranch": f"{facts['version']}, on Python {facts['python']} and NumPy {facts['numpy']}",
        "CPU": f"{cpu['name']}, {cpu['threads']} threads, {features}",
        "GPU": ", ".join(gpus["names"]) or f"none: {gpus['reason']}",
        **{
            extra: version or f"missing: pip install 'anabranch[{extra}]'"
            for extra, version in facts["extras"].items()
        },
        "cache": f"{kept['folder']}, {kept['kernels']:,} kernels in {kept['bytes']:,} bytes",
    }
    return "\n".join(f"{name:<11}{value}" for name, value in rows.items())


def _version(distributions: list[str]) -> str | None:
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def _gpus() -> dict[str, Any]:
    from anabranch.engines.cuda import driver

    try:
        return {"names": driver.names(), "reason": None}
    except Error as failure:
        return {"names": [], "reason": " ".join(str(failure).split())}


def _usage(folder: Path | None) -> dict[str, int]:
    sizes = []
    for path in folder.glob("*/*.kernel") if folder else ():
        with suppress(OSError):
            sizes.append(path.stat().st_size)
    return {"kernels": len(sizes), "bytes": sum(sizes)}
