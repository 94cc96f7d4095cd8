"""CuPy's streams, events and devices, and the functions of its `cuda.runtime`."""

import ctypes
import threading
import time
import weakref

from cuda.bindings.runtime import cudaError_t
from cupy.cuda import runtime

import simulator
from simulator.machine import Violation, Work, machine, once

_all, _blocking = weakref.WeakSet(), weakref.WeakSet()


def refuse(name):
    raise runtime.CUDARuntimeError(int(getattr(cudaError_t, f"cudaError{name}")))


class Stream:
    null = None

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else machine.register(self)
        self.device_id = -1 if null else machine.device
        self.last, self.capture = None, None
        _all.add(self)
        if not (null or non_blocking):
            _blocking.add(self)

    def __enter__(self):
        _stack().append(self)
        return self

    def __exit__(self, *error):
        _stack().pop()

    def is_capturing(self):
        return self.capture is not None

    def submit(self, kind, steps, *after):
        """Queue work, or make a node of it. Either is returned."""
        if self.device_id not in (-1, machine.device):
            refuse("InvalidResourceHandle")
        if self.capture is not None:
            return self.capture.add(kind, steps)
        machine.attend()
        return self.queue(steps, *after)

    def queue(self, steps, *after):
        # The legacy stream and those that block wait for each other.
        peers = sorted(_blocking, key=lambda it: it.ptr) if self is Stream.null else ()
        peers = [Stream.null] if self in _blocking else peers
        self.last = Work(steps, [self.last, *after, *(it.last for it in peers)])
        machine.pending[self.last] = None
        return self.last

    def forbid_capture(self):
        if self.capture is not None:
            self.capture.is_spoilt = True
            refuse("StreamCaptureUnsupported")

    def synchronize(self):
        with machine.lock:
            self.forbid_capture()
            machine.counts["synchronizations"] += 1
            machine.attend()
            machine.complete([self.queue(once(int))])

    def launch_host_func(self, callback, argument):
        with machine.lock:
            self.submit("HOST", once(callback, argument))

    def record(self, event=None):
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event):
        with machine.lock:
            self.forbid_capture()
            self.queue(once(int), event.last)


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.ptr, self.last = machine.register(self), None
        self.is_timed, self.reached = not disable_timing, None

    def record(self, stream=None):
        stream = stream or get_current_stream()
        with machine.lock:
            stream.forbid_capture()
            self.reached = None
            self.last = stream.queue(once(lambda: setattr(self, "reached", time.perf_counter())))

    def synchronize(self):
        with machine.lock:
            machine.complete([self.last])


def get_elapsed_time(start_event, end_event):
    if not (start_event.is_timed and end_event.is_timed):
        refuse("InvalidResourceHandle")
    if None in (start_event.reached, end_event.reached):
        refuse("NotReady")
    return 1e3 * (end_event.reached - start_event.reached)


class Device:
    def __init__(self, device=None):
        self.id, self._earlier = machine.device if device is None else int(device), []

    def __enter__(self):
        self._earlier.append(machine.device)
        _set_device(self.id)
        return self

    def __exit__(self, *error):
        _set_device(self._earlier.pop())

    def synchronize(self):
        machine.finish()


def _stack(device=-1):
    stacks = machine.thread.__dict__.setdefault("streams", {})
    return stacks.setdefault(machine.device if device < 0 else device, [Stream.null])


def get_current_stream(device_id=-1):
    return _stack(device_id)[-1]


def capturing():
    return any(it.capture and it.capture.thread == threading.get_ident() for it in _all)


def find(handle):
    return machine.find(handle, Stream) if handle else Stream.null


def _set_device(device):
    if device not in range(machine.settings.devices):
        refuse("InvalidDevice")
    machine.thread.device, machine.thread.has_context = device, True


def _copy(target, source, size, kind, stream):
    assert kind == runtime.memcpyDefault
    stream, is_on_device = find(stream), simulator.memory.is_on_device
    ends = is_on_device(target, size), is_on_device(source, size)
    if not any(ends):
        raise Violation("neither end of a copy is on the device")
    if stream.capture is not None and not all(ends):
        raise Violation("a node copies to or from pageable memory")
    if not ends[1]:
        source = ctypes.string_at(source, size)
    machine.counts["copies" if all(ends) else "uploads" if ends[0] else "downloads"] += 1
    stream.submit("MEMCPY", once(ctypes.memmove, target, source, size))


def _launch_graph(executable, stream):
    (stream := find(stream)).forbid_capture()
    simulator.graphs.find_executable(executable).launch(stream)


RUNTIME = {
    "getDevice": lambda: machine.device,
    "getDeviceCount": lambda: machine.settings.devices,
    "setDevice": _set_device,
    "driverGetVersion": lambda: machine.settings.driver_version,
    "deviceGetAttribute": lambda attribute, device: {75: 9, 76: 0}[attribute],
    "memcpyAsync": _copy,
    "eventRecord": lambda event, stream: machine.find(event, Event).record(find(stream)),
    "streamWaitEvent": lambda stream, event: find(stream).wait_event(machine.find(event, Event)),
    "graphUpload": lambda executable, stream: simulator.graphs.find_executable(executable) and None,
    "graphLaunch": _launch_graph,
}
