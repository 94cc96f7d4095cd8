"""A GPU on the host. It replaces the functions that `anabranch.engines.cuda.driver` calls in CuPy,
cuda.bindings and cuBLASLt, so that module runs unchanged, with the real structs and descriptors.

It is as unhelpful as CUDA's documentation allows. Work runs only once something waits for it, in a
random legal order, and memory that is new or freed holds garbage. What CUDA refuses gets CUDA's
status, and what it leaves undefined raises `Violation`. CuPy's own kernels do not run.
"""

from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from unittest.mock import patch

import cupy.cuda.runtime  # Importing it later would copy the replacements, for good.
from cuda.bindings import driver as bindings

from anabranch.engines.cuda.driver import blas as real_blas
from anabranch.engines.cuda.driver import connect, device
from simulator import blas, graphs, kernels, memory, streams
from simulator.machine import Settings, Violation, machine

__all__ = ["Settings", "Violation", "machine", "simulate"]


@contextmanager
def simulate(**settings):
    """See `Settings`."""
    cuda, earlier = cupy.cuda, machine.settings
    machine.reset(Settings(**settings))
    with ExitStack() as stack:

        def replace(owner, name, value):
            stack.enter_context(patch.object(owner, name, value))

        for owner, functions in (cuda.runtime, streams.RUNTIME), (bindings, graphs.DRIVER):
            for name, function in functions.items():
                replace(owner, name, _after(getattr(owner, name), function))
        for name in ("Stream", "Event", "Device", "get_current_stream", "get_elapsed_time"):
            replace(cuda, name, getattr(streams, name))
        for name, function in blas.replacements().items():
            replace(real_blas.library(), name, function)
        replace(bindings, "CUDA_VERSION", machine.settings.bindings_version)
        replace(cuda.function, "Module", kernels.Module)
        replace(cupy, "RawKernel", kernels.RawKernel)
        replace(device, "compile_cubins", kernels.compile_cubins)
        stack.callback(machine.reset, earlier)
        stack.callback(cuda.set_allocator, cuda.get_allocator())
        stack.callback(connect.cache_clear)
        cuda.set_allocator(memory.allocate)
        connect.cache_clear()
        yield machine
        machine.finish()


def _after(real, simulated):
    """With `checks_signatures`, the real function converts the arguments, and finds no driver."""
    real = getattr(real, "real", real)

    @wraps(simulated)
    def call(*arguments):
        if machine.settings.checks_signatures:
            with suppress(RuntimeError):
                real(*arguments)
            machine.signatures_checked.add(real.__name__)
        with machine.lock:
            return simulated(*arguments)

    call.real = real
    return call
