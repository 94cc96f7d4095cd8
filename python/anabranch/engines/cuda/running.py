"""The path of a call: from its objects to a launch."""

import weakref
from operator import attrgetter, mod
from typing import Any

import numpy as np

from anabranch.engines.cuda.description import Description, Key, walk
from anabranch.engines.cuda.driver import Device
from anabranch.engines.cuda.instance import Instance
from anabranch.engines.cuda.table import VECTOR_BYTES, packer
from anabranch.engines.cuda.timing import Clock
from anabranch.engines.cuda.views import alignment_of
from anabranch.engines.cuda.workspace import Workspace
from anabranch.ops.declaration import Array
from anabranch.timing import Span, device_spans

_address = attrgetter("data.ptr")
_FLOATS = {float, np.float64}


class DevicePlan:
    """Called with the objects that `operands` names. Gives the symbols, and then what is kept."""

    def __init__(
        self, plan: Description, device: Device, idle: list[Workspace], clock: Clock | None = None
    ) -> None:
        """The plans of a function share `idle`. A call that finds none there makes another."""
        self._plan, self._device, self._clock = plan, device, clock
        self._timed: DevicePlan | None = None
        keys: dict[str, list[Key]] = {
            kind: list(dict.fromkeys(it.key for it in plan.buffers if it.kind == kind))
            for kind in ("array", "host array", "constant", "scalar")
        }
        self._results = _result_layouts(plan)
        self._arrays = [*keys["array"], *keys["host array"], *self._results]
        self._scalars, self._constants = keys["scalar"], keys["constant"]
        targets = {host.target for host in plan.hosts}
        objects = dict.fromkeys(
            it for host in plan.hosts for it in host.objects if it not in targets
        )
        self.operands = [*self._scalars, *keys["array"], *keys["host array"], *objects]
        self._first_array = len(self._scalars)
        self._first_on_host = self._first_array + len(keys["array"])
        self._first_object = self._first_on_host + len(keys["host array"])
        self._needs_host = bool(plan.hosts or keys["host array"])
        self._pack_floats = packer(len(self._scalars), len(self._arrays), floats=True)
        self._pack_bytes = packer(len(self._scalars), len(self._arrays), floats=False)
        self._idle, self._instances = idle, dict[Workspace, Instance]()

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        if (spans := device_spans.get()) is not None:
            return self._time(spans, operands)
        if self._needs_host:
            return self._call_with_host(operands)
        first, workspace = self._first_array, self._take()
        try:
            addresses = [*map(_address, operands[first:])]
            instance, words = self._prepare(workspace, operands[:first], addresses)
            return (instance.run(words),)
        finally:
            self._idle.append(workspace)

    def leave(self, workspace: Workspace) -> None:
        self._instances.pop(workspace, None)

    def _time(self, spans: list[Span], operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """By a second copy of the plan, which one call has at a time."""
        timed, self._timed = self._timed, None
        timed = timed or DevicePlan(self._plan, self._device, self._idle, Clock())
        assert timed._clock is not None
        token = device_spans.set(None)  # A fallback may call other jitted functions.
        try:
            results = timed(*operands)
        finally:
            device_spans.reset(token)
        spans += timed._clock.take()
        self._timed = timed
        return results

    def _call_with_host(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        device = self._device
        uploads = [device.upload(it) for it in operands[self._first_on_host : self._first_object]]
        results = {key: device.empty(*layout) for key, layout in self._results.items()}
        arrays = *operands[self._first_array : self._first_on_host], *uploads, *results.values()
        objects = dict(zip(self.operands, operands, strict=True)) | results
        scalars, workspace = operands[: self._first_array], self._take()
        try:
            instance, words = self._prepare(workspace, scalars, [*map(_address, arrays)])
            instance.state.objects = objects
            try:
                symbols = instance.run(words)
            finally:
                instance.state.objects = {}
        finally:
            self._idle.append(workspace)
        return symbols, *(objects.get(key) for key in self._plan.kept)

    def _take(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self._device)

    def _prepare(
        self, workspace: Workspace, scalars: tuple[Any, ...], addresses: list[int]
    ) -> tuple[Instance, bytes]:
        """An instance that suits the call, and the cells that the call fills."""
        if _FLOATS.issuperset(map(type, scalars)):
            words = self._pack_floats(*scalars, *addresses)
        else:
            words = self._pack_bytes(*map(_bytes, scalars), *addresses)
        if (instance := self._instances.get(workspace)) is None:
            return self._capture(workspace, addresses, {}), words
        alignments = instance.alignments
        if words != instance.state.words and any(map(mod, addresses, alignments.values())):
            # Alignments only ever fall, so this soon ends.
            return self._capture(workspace, addresses, alignments), words
        return instance, words

    def _capture(
        self, workspace: Workspace, addresses: list[int], earlier: dict[Key, int]
    ) -> Instance:
        plan, device = self._plan, self._device
        device.bind()
        alignments = {
            key: alignment_of(earlier.get(key, VECTOR_BYTES), address)
            for key, address in zip(self._arrays, addresses, strict=True)
        }
        constants = {key: _resident(device, plan.constants[key]) for key in self._constants}
        instance = self._instances[workspace] = Instance(
            plan, device, workspace, constants, self._scalars, alignments, self._clock
        )
        workspace.tenants.add(self)
        for number, reason in instance.uncaptured.items():
            plan.hosts[number].report_uncaptured(reason)
        return instance


def _bytes(scalar: Any) -> bytes:
    return np.asarray(scalar).tobytes()


def _result_layouts(plan: Description) -> dict[Key, tuple[Any, ...]]:
    """The shape, dtype and strides of each result, from the instruction that makes it."""
    layouts = {}
    for instruction, _ in walk(plan.streams):
        if instruction[0] == "host":
            _, number, _, outputs = instruction
            for (base, _), dtype, extents, strides in outputs[::-1][: plan.hosts[number].results]:
                if base >= 0 and (buffer := plan.buffers[base]).kind == "result":
                    layouts[buffer.key] = [most for _, most in extents], np.dtype(dtype), strides
    return layouts


_RESIDENT: "weakref.WeakValueDictionary[tuple[int, int], _Resident]" = weakref.WeakValueDictionary()


class _Resident:
    """A constant's copy on a device. The plans for all shapes of a model share its weights."""

    def __init__(self, device: Device, array: Array) -> None:
        self._original = array  # Its id stays taken.
        self.data = device.upload(array).data
        # Any stream may read it.
        device.synchronize(device.current_stream())


def _resident(device: Device, array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if (found := _RESIDENT.get(key := (device.ordinal, id(array)))) is None:
        found = _RESIDENT[key] = _Resident(device, array)
    return found
