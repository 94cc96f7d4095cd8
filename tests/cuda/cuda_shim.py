"""Runs CUDA source on the host, through g++ and the fibers of `shim/runtime.cpp`.

Every source is first compiled to a cubin by the real NVRTC. Builds are kept by their contents under
ANABRANCH_SHIM_CACHE, or else `target/cuda-shim`. The maths functions are the host's, and blocks
never run at the same time, so neither the device's rounding nor its memory model is tested.
"""

import ctypes
import math
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from anabranch.codegen.cache import digest
from anabranch.codegen.cuda import compiler

_FILES = Path(__file__).parent / "shim"
_FLAGS = (
    *("-std=c++17", "-O0", "-w", "-pipe", "-fPIC", "-fvisibility=hidden", "-fno-builtin"),
    *("-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-asynchronous-unwind-tables"),
    *("-ffp-contract=off", "-fsanitize=alignment"),
)
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((\d+)\)\s*)?(\w+)\s*\(")
_PER_UNIT = 64
_MOST_ARGUMENT_BYTES = 4096

_modules = {}


class ShimError(Exception):
    """What a GPU would refuse, fault on or hang in."""


class Module:
    def __init__(self, source, library):
        self._kernels = {}
        for bound, name in _KERNEL.findall(source):
            entry, sizes = library[f"enter_{_symbol(source, name)}"], (ctypes.c_int * 1024)()
            self._kernels[name] = entry, sizes[: entry(None, sizes)], int(bound or 1024)

    def launch(self, name, grid, block, arguments, seed=0):
        """`arguments` has the bytes of each. The seed decides the order of blocks and threads."""
        if name not in self._kernels:
            raise ShimError(f"there is no kernel {name}")
        entry, sizes, most_threads = self._kernels[name]
        grid, block = ((*shape, 1, 1)[:3] for shape in (grid, block))
        limits = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
        fits = all(0 < it <= limit for it, limit in zip(grid + block, limits, strict=True))
        if not fits or math.prod(block) > most_threads:
            raise ShimError(f"{name} cannot have the grid {grid} and the block {block}")
        if [*map(len, arguments)] != sizes or sum(sizes) > _MOST_ARGUMENT_BYTES:
            raise ShimError(f"{name} takes {sizes} bytes, and got {[*map(len, arguments)]}")
        copies = [ctypes.create_string_buffer(bytes(it), len(it) + 16) for it in arguments]
        pointers = (ctypes.c_void_p * (len(copies) + 1))(*map(ctypes.addressof, copies))
        shape = (ctypes.c_uint * 6)(*grid, *block)
        if fault := _runtime().shim_launch(entry, pointers, shape, ctypes.c_uint64(seed)):
            raise ShimError(f"in {name}, {fault.decode()}")


def load(source):
    preload([source])
    return _modules[source]


def preload(sources):
    """Builds whatever is new together, which is far quicker than one by one."""
    wanted = [source for source in dict.fromkeys(sources) if source not in _modules]
    missing = [source for source in wanted if not _path(source).exists()]
    compiler.compile_cubins(missing)
    for start in range(0, len(missing), _PER_UNIT):
        _build(missing[start : start + _PER_UNIT])
    for source in wanted:
        _runtime()
        _modules[source] = Module(source, ctypes.PyDLL(_path(source)))


def _path(source):
    return _folder() / f"{digest(source)}.so"


def _symbol(source, name):
    return f"{name}_{digest(source)[:16]}"


def _build(sources):
    lines = []
    for number, source in enumerate(sources):
        symbols = {name: _symbol(source, name) for _, name in _KERNEL.findall(source)}
        renamed = _KERNEL.sub(lambda found: f"void {symbols[found[2]]}(", source)  # noqa: B023
        lines += [f"namespace unit{number} {{", renamed]
        lines += [
            f'extern "C" [[gnu::visibility("default")]] int enter_{it}(void** values, int* sizes)'
            f"{{ return shim_call({it}, values, sizes); }}"
            for it in symbols.values()
        ]
        lines.append("}")
    folder = _folder()
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        library = Path(temporary, "unit.so")
        inputs = ["-include", folder / "prelude.h", "-xc++", "-"]
        linking = ["-shared", "-nostdlib", "-lgcc", "-o", library]
        _compile(*_FLAGS, *inputs, *linking, text="\n".join(lines))
        for number, source in enumerate(sources):
            os.link(library, link := Path(temporary, str(number)))
            link.replace(_path(source))


def _compile(*arguments, text=""):
    done = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise ShimError(f"g++ failed:\n{done.stderr[:4000]}")


@cache
def _folder():
    """Holds the runtime, the precompiled header, and all that was built with them."""
    header = (_FILES / "device.h").read_text() + compiler.prelude()
    texts = [path.read_text() for path in (_FILES / "runtime.cpp", Path(__file__))]
    root = Path(os.environ.get("ANABRANCH_SHIM_CACHE", _FILES.parents[2] / "target/cuda-shim"))
    folder = root.absolute() / digest(header, *texts, compiler.toolchain())[:16]
    if not (folder / "prelude.h").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            names = ("runtime.so", "prelude.h.gch", "prelude.h")
            runtime, precompiled, plain = (Path(temporary, name) for name in names)
            plain.write_text(header)
            _compile(
                "-O2",
                "-fPIC",
                "-shared",
                "-U_FORTIFY_SOURCE",
                _FILES / "runtime.cpp",
                "-o",
                runtime,
            )
            _compile(*_FLAGS, "-xc++-header", plain, "-o", precompiled)
            for path in (runtime, precompiled, plain):
                path.replace(folder / path.name)
    return folder


@cache
def _runtime():
    # Kernels find the runtime and the maths library among the global symbols. `PyDLL` keeps the
    # GIL, which guards the runtime's state.
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    runtime = ctypes.PyDLL(_folder() / "runtime.so", ctypes.RTLD_GLOBAL)
    runtime.shim_launch.restype = ctypes.c_char_p
    return runtime
