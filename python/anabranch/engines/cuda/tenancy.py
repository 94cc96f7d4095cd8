"""Memory that launches take turns on, and that outlives the last of them."""

import weakref
from typing import Any

from anabranch.engines.cuda.driver import Device
from anabranch.engines.cuda.driver.device import Event, Stream

_PER_THREAD_STREAM = 2
"""One handle, which names another stream in each thread."""


class Tenancy:
    def __init__(self, device: Device) -> None:
        self._device, self._left = device, device.event()
        self._stream: Stream = None
        self.memory: list[Any] = []
        # CuPy's pool would hand it out again at once, to work that may be on another stream.
        weakref.finalize(self, _vacate, device, self._left, self.memory).atexit = False

    def enter(self) -> Stream:
        """The current stream, from here on behind the previous tenant."""
        stream = self._device.current_stream()
        if stream is not self._stream or stream.ptr == _PER_THREAD_STREAM:
            self._device.wait(stream, self._left)
            self._stream = stream
        return stream

    def leave(self, stream: Stream) -> None:
        self._device.record(self._left, stream)


def _vacate(device: Device, left: Event, memory: list[Any]) -> None:
    device.synchronize(left)
    memory.clear()
