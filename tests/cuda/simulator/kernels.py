"""Modules and kernels. Their source goes through NVRTC, and then runs on the host in the shim."""

import cuda_shim
import cupy
import numpy as np

from anabranch.codegen.cuda import compiler
from simulator import streams
from simulator.machine import machine

_sources = {}


def compile_cubins(sources, architecture):
    cubins = compiler.compile_cubins(sources, architecture)
    cuda_shim.preload(sources)
    _sources.update(zip(cubins, sources, strict=True))
    return cubins


class Module:
    def load(self, cubin):
        if b"cudaGraphSetConditional" in cubin and machine.settings.driver_version < 12_030:
            streams.refuse("SymbolNotFound")
        self._source, self._functions = _sources[cubin], {}

    def get_function(self, name):
        if name not in self._functions:
            self._functions[name] = Function(self._source, name)
        return self._functions[name]


class Function:
    def __init__(self, source, name):
        self.ptr, self.source, self.name = machine.register(self), source, name

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is type(block) is tuple
        assert not shared_mem, "the shim has no dynamic shared memory"
        launch = Launch(self, grid, block, [*map(_bytes, args)])
        with machine.lock:
            (stream or streams.get_current_stream()).submit("KERNEL", launch)


class Launch:
    def __init__(self, function, grid, block, arguments):
        self.function, self.grid, self.block, self.arguments = function, grid, block, arguments

    def __call__(self):
        machine.counts["kernels"] += 1
        module, seed = cuda_shim.load(self.function.source), machine.random.getrandbits(32)
        module.launch(self.function.name, self.grid, self.block, self.arguments, seed)
        yield


class RawKernel:
    __module__ = cupy.RawKernel.__module__  # The tracer knows it by this.

    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options

    def __call__(self, grid, block, args, **options):
        cuda_shim.preload([self.code])
        Function(self.code, self.name)(grid, block, args, **options)


def _bytes(value):
    """As CuPy passes an argument."""
    if isinstance(value, cupy.ndarray):
        value = value.data.ptr
    if (value := np.asarray(value)).size != 1 or value.dtype == object:
        raise TypeError(f"a kernel cannot take {value!r}")
    return value.tobytes()
