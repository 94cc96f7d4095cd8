"""One GPU: its memory, streams, events and kernels."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from anabranch.codegen.cuda.compiler import compile_cubins
from anabranch.codegen.cuda.launch import Call
from anabranch.concurrency import cached_property
from anabranch.engines.cuda.driver.libraries import checked, ours, package
from anabranch.errors import error
from anabranch.ops.declaration import Array
from anabranch.spans import byte_span

DeviceArray = Any
Memory = Any
"""A `cupy.cuda.MemoryPointer`. Its address is `.ptr`."""
Stream = Any

CONDITIONALS_SINCE = 12_040
"""They came with 12.3, but PyTorch and Warp too ask for 12.4."""
_COMPUTE_CAPABILITY = 75, 76
"""The attributes for the major and the minor number."""


def current_ordinal() -> int:
    runtime = package("cupy").cuda.runtime
    try:
        return runtime.getDevice()  # type: ignore[no-any-return]
    except RuntimeError as cause:
        raise ours(cause) from cause


@checked
def names() -> list[str]:
    runtime = package("cupy").cuda.runtime
    ordinals = range(runtime.getDeviceCount())
    return [runtime.getDeviceProperties(it)["name"].decode() for it in ordinals]


@cache
@checked
def connect(ordinal: int) -> "Device":
    package("cuda.bindings.driver")
    if ordinal not in range(count := package("cupy").cuda.runtime.getDeviceCount()):
        raise error(ValueError, f"there is no GPU {ordinal}: this process sees {count}")
    return Device(ordinal)


class Device:
    """It has to be CuPy's current device whenever it is given work."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._cupy = ordinal, package("cupy")
        self.runtime = runtime = self._cupy.cuda.runtime
        major, minor = (runtime.deviceGetAttribute(it, ordinal) for it in _COMPUTE_CAPABILITY)
        self.architecture = f"sm_{major}{minor}"
        self.has_conditionals: bool = runtime.driverGetVersion() >= CONDITIONALS_SINCE
        self.capturing = threading.RLock()
        """Held by whoever uses `capture_stream`."""
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], Any] = {}

    @checked
    def bind(self) -> None:
        """Give this thread the device's context, which the driver's own functions take as given."""
        if (current := self.runtime.getDevice()) != self.ordinal:
            message = f"the arrays are on GPU {self.ordinal}, but the current device is {current}"
            raise error(ValueError, message)
        self.runtime.setDevice(self.ordinal)

    @checked
    def allocate(self, size: int) -> Memory:
        return self._cupy.cuda.alloc(size)

    def empty(
        self, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None
    ) -> DeviceArray:
        """The strides must be dense."""
        try:
            return self._cupy.ndarray(shape, dtype, None, strides)
        except (MemoryError, RuntimeError) as cause:
            raise ours(cause) from cause

    def view(
        self, owner: object, address: int, dtype: Any, shape: Iterable[int], strides: Iterable[int]
    ) -> DeviceArray:
        cuda, shape, strides = self._cupy.cuda, tuple(shape), tuple(strides)
        start, size = byte_span(shape, strides, np.dtype(dtype).itemsize)
        memory = cuda.UnownedMemory(address - start, size, owner, self.ordinal)
        return self._cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, start), strides)

    @checked
    def upload(self, array: Array) -> DeviceArray:
        """A copy with the same strides, in order on the current stream."""
        if not array.size:
            return self.empty(array.shape, array.dtype)
        if (stream := self.current_stream()).is_capturing():
            # The node would read the host's memory at each launch, long after it was freed.
            raise error(RuntimeError, "a copy from the host cannot be captured")
        low, high = byte_bounds(array)
        memory = self.allocate(high - low)
        self.copy(memory.ptr, low, high - low, stream)
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if not owner.flags.owndata:
            # It may be pinned, and would then be read only when the stream gets here.
            self.synchronize(stream)
        first = memory + (array.ctypes.data - low)
        return self._cupy.ndarray(array.shape, array.dtype, first, array.strides)

    def download(self, array: DeviceArray) -> Array:
        """A copy with the same strides, once the current stream has got this far."""
        start, size = byte_span(array.shape, array.strides, array.itemsize)
        data = self.read(array.data.ptr - start, size, self.current_stream())
        return np.ndarray(array.shape, array.dtype, data, start, array.strides)

    def read(self, address: int, size: int, stream: Stream) -> Array:
        data = np.empty(size, np.uint8)
        self.copy(data.ctypes.data, address, size, stream)
        self.synchronize(stream)
        return data

    @checked
    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Either end may be on the host. A pageable source is read before this returns."""
        if size:
            self.runtime.memcpyAsync(target, source, size, self.runtime.memcpyDefault, stream.ptr)

    @contextmanager
    def keeping_allocations(self, kept: list[Memory]) -> Iterator[None]:
        """Whatever CuPy allocates on this thread meanwhile is held by the list, and not reused."""
        allocate = self._cupy.cuda.get_allocator()

        def keep(size: int) -> Memory:
            kept.append(allocate(size))
            return kept[-1]

        with self._cupy.cuda.using_allocator(keep):
            yield

    def current_stream(self) -> Stream:
        return self._cupy.cuda.get_current_stream(self.ordinal)

    @cached_property
    @checked
    def capture_stream(self) -> Stream:
        """Work on the legacy stream would end the capture of any stream that blocks."""
        return self._cupy.cuda.Stream(non_blocking=True)

    @checked
    def synchronize(self, stream_or_event: Any) -> None:
        stream_or_event.synchronize()

    def load(self, calls: Sequence[Call]) -> None:
        """Compile and load the kernels that are new. They stay loaded for good."""
        new = list(dict.fromkeys(it.source for it in calls if it.source not in self._modules))
        self._load(calls, dict(zip(new, compile_cubins(new, self.architecture), strict=True)))

    @checked
    def _load(self, calls: Sequence[Call], cubins: dict[str, bytes]) -> None:
        for source, cubin in cubins.items():
            module = self._cupy.cuda.function.Module()
            module.load(cubin)
            self._modules.setdefault(source, module)
        for source, name in {(call.source, call.name) for call in calls} - self._functions.keys():
            self._functions[source, name] = self._modules[source].get_function(name)

    def function(self, call: Call) -> Any:
        return self._functions[call.source, call.name]

    @checked
    def launch(self, call: Call, table: int, scratch: int, stream: Stream) -> None:
        # CuPy passes an array of one element by value.
        words = np.frombuffer(call.words, f"V{len(call.words)}")
        arguments = np.uint64(table), np.uint64(scratch), words
        self.function(call)(call.grid, call.block, arguments, stream=stream)
