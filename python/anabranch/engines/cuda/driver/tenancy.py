"""Memory that launches take turns on, and that outlives the last of them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anabranch.engines.cuda.driver.device import Device, Stream
from anabranch.engines.cuda.driver.libraries import checked, ours, package
from anabranch.errors import error

Stage = Callable[[Stream], None]

_PER_THREAD_STREAM = 2
"""One handle, which names another stream in each thread."""


class Tenancy:
    @checked
    def __init__(self, device: Device) -> None:
        self._cuda, self._ordinal = package("cupy").cuda, device.ordinal
        self._runtime, self._left = device.runtime, self._cuda.Event(disable_timing=True)
        self._device = device
        self._stream: Stream = None
        self.memory: list[Any] = []
        """All that launches rely on."""

    def __del__(self) -> None:
        if hasattr(self, "memory"):
            self.wait()

    def wait(self) -> None:
        """Before freeing: CuPy's pool hands memory out again at once, maybe to another stream."""
        if not sys.is_finalizing():
            self._device.synchronize(self._left)

    def run(self, stages: Sequence[Stage]) -> Stream:
        """Call each with the current stream, which first waits for the previous tenant."""
        stream = self._cuda.get_current_stream(self._ordinal)
        if stream is not self._stream:
            self._follow(stream)
        try:
            for stage in stages:
                stage(stream)
        finally:
            try:
                self._runtime.eventRecord(self._left.ptr, stream.ptr)
            except RuntimeError as cause:
                raise ours(cause) from cause
        return stream

    @contextmanager
    def turn(self) -> Iterator[None]:
        """For work that is put on the current stream meanwhile."""
        self.run([])
        try:
            yield
        finally:
            self.run([])

    @checked
    def _follow(self, stream: Stream) -> None:
        if stream.is_capturing():
            # The other graph would neither take turns nor get each call's arguments.
            raise error(RuntimeError, "a CUDA graph cannot be launched during a stream capture")
        self._runtime.streamWaitEvent(stream.ptr, self._left.ptr)
        self._stream = None if stream.ptr == _PER_THREAD_STREAM else stream
