"""The record of one run of a function: its graph, and the tests under which it holds."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from anabranch import devices
from anabranch.engines import reference
from anabranch.errors import error
from anabranch.spans import byte_span
from anabranch.trace import aliases
from anabranch.trace.builder import Builder
from anabranch.trace.entries import Call, External, Origin
from anabranch.trace.extents import ZERO, Length, VaryingError, varies, widest
from anabranch.trace.foresight import COUNTER, Foresight
from anabranch.trace.guesses import Guesses
from anabranch.trace.script import Frame, Layout, Script, Slot
from anabranch.trace.sites import Sites
from anabranch.trace.views import (
    Array,
    Doubt,
    DType,
    Offset,
    Operand,
    Place,
    Region,
    Shape,
    Storage,
    View,
    dense_layout,
    whole,
)

MOST_BYTES = 2**56
_ROOM, _ROOM_PER_FIXED_BYTE = 2**28, 16
"""The most that is set aside for an array whose shape varies. A larger bound may be far more than
the array ever needs, so NumPy then allocates it at run time."""


class Record(Builder):
    """Adds buffers to the builder's nodes, and follows what each node does to them."""

    def __init__(
        self, apply: Callable[..., Any], location: str, sites: Sites | None = None
    ) -> None:
        super().__init__(location)
        self.apply = apply
        """Records `function(*args, **kwargs)`, given the three."""
        self.device: int | None = None
        """The number of the CUDA device that the Plan runs on, if any."""
        self.speaks_cupy = False
        """Whether the code that is being traced sees CuPy arrays."""
        self.on_cupy: object = None
        """The function that the user's operation applies, if CuPy is to run it for want of one."""
        self.device_slots: set[Slot] = set()
        """The results of the calls that CuPy runs."""
        self.op_states: set[Storage] = set()
        """On a device, the inputs that ops change on the host, behind the Plan's back."""
        self.frame = Frame()
        self.tests = Script(self.frame)
        self.calls: dict[int, Call] = {}
        self.inputs: list[tuple[Storage, Array]] = []
        self.externals: dict[int, External] = {}
        self.uses_kernels = True
        """Whether a user's op is recorded as its kernel, if it has one."""
        self.journal: Slot | None = None
        """Where each run notes its impure calls, if the plain function is to run as well."""
        self.guesses = Guesses()
        self.input_writes = 0
        self.longest_sum = 0
        """The most terms that any node adds up in an order of its own."""
        self.meanings: dict[object, int] = {}
        self.error_state = np.geterr()
        """How the caller treats floating-point errors."""
        self.outer_streams: list[str | None] = []
        self.outer_scopes: list[str] = []
        """What the open `ab.stream` and `ab.scope` blocks go back to."""
        self.symbols: dict[object, int] = {}
        """The latest symbol for each way of computing one."""
        self.has_extents = False
        """Whether any shape may vary at run time."""
        self.without_effects: Callable[..., AbstractContextManager[None]] = nullcontext
        """Refuses if Python objects change inside the `with`, be they global or reached from the
        argument. It is the sandbox that can tell."""
        self.has_links = self.has_bools = False
        """Whether any array is linked, and whether a stand-in for a Python bool may exist."""
        self.fixes_bounds = self.has_free_bounds = False
        """Whether to fix loop bounds that are known before the run, and whether any is not."""
        self.varying: dict[object, Any] = {}
        """For each loop in the source, what was learnt when it was last traced."""
        self.watches: list[Callable[[], bool]] = []
        """Asked before each operation and at the end, for as long as they return True."""
        self.sites = sites or Sites()
        self.foresight = Foresight(self.sites)
        self.type_tests = self.peels = 0
        """How often the plan has had to ask for a scalar's type, and a loop has been peeled."""
        self._counter: Storage | None = None
        self._largest = 0
        """The bytes in the largest temporary of fixed shape."""
        self.operations = 0
        self._scalars: dict[Slot, View] = {}

    def count_operation(self) -> None:
        """Views and arithmetic on scalars add no nodes, but they too take time and memory."""
        self.operations += 1
        self.require_budget(self.operations)
        if self.watches:
            self.watch()

    def watch(self) -> None:
        self.watches = [watch for watch in self.watches if watch()]

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
        """A new dense temporary, with its axes in memory in the given order."""
        if self.has_extents and varies(shape):
            return self._allocate_bounded(shape, dtype, order)
        layout, size = dense_layout(shape, dtype, None if order is None else tuple(order))
        if size > self._largest:
            if size > MOST_BYTES:
                raise ValueError(f"an array of shape {shape} is too big")
            self._largest = size
        storage = Storage(self.graph.add_buffer(size), size, layout, self.region)
        return View(storage, dtype, 0, (), shape, layout.strides)

    def _allocate_bounded(self, shape: Shape, dtype: DType, order: Sequence[int] | None) -> View:
        if not self.has_room(math.prod(widest(shape)) * dtype.itemsize):
            raise VaryingError("the bound on the size of an array is too large")
        largest, view = self._largest, self.allocate(widest(shape), dtype, order)
        self._largest = largest
        self.pad(view.storage, shape)
        return view.restrided(shape, view.strides)

    def has_room(self, size: int) -> bool:
        """Whether so many bytes may be set aside for an array that perhaps needs far fewer."""
        largest = max([self._largest, *(storage.size for storage, _ in self.inputs)])
        return size <= max(_ROOM, _ROOM_PER_FIXED_BYTE * largest)

    def pad(self, storage: Storage, shape: Shape) -> None:
        """Note that a buffer is laid out for the bounds of this shape."""
        storage.extents, storage.pins = shape, None
        if not whole(storage).is_dense():
            storage.doubt = Doubt.STRIDES

    def add_input(self, array: Array, slot: Slot) -> View:
        layout = Layout.of(array)
        start, size = byte_span(array.shape, array.strides, array.itemsize)
        storage = Storage(self.graph.add_buffer(size), size, layout, self._top, start)
        storage.holders = 1  # The caller.
        self.make_external(storage, External("input", slot, -start))
        if slot < 0:
            storage.data = array.reshape(-1).view(np.uint8)
        else:
            if devices.is_cupy(array):
                detail = type(array), self.device, *layout[:3]
                self.tests.test("has_device_layout", slot, detail=detail)
            else:
                self.tests.test("has_layout", slot, detail=layout)
                storage.place = Place.HOST
            self.inputs.append((storage, array))
            storage.pins = None
        return View(storage, array.dtype, start, (), array.shape, array.strides)

    def add_constant(self, array: Array) -> View:
        """A read-only snapshot of an array that was computed while tracing."""
        array = np.array(array, order="C")
        return self.add_input(array, self.frame.constant(array))

    def add_scalar(self, value: np.generic, slot: Slot, pin: Callable[[], object]) -> View:
        """The run-time scalar in `slot`. `pin` makes the record hold for this value only."""
        if slot not in self._scalars:
            view = self._scalars[slot] = self.allocate((), value.dtype)
            self.make_external(view.storage, External("scalar", slot))
            view.storage.region = self._top
            view.storage.data = np.frombuffer(value.tobytes(), np.uint8)
            view.storage.pins, self.foresight.pinned[slot] = frozenset([slot]), pin
        return self._scalars[slot]

    def make_external(self, storage: Storage, external: External) -> None:
        storage.slot = external.slot
        self.externals[storage.buffer] = external
        kind = "output" if external.kind == "output" else "input"
        alignment = storage.layout.dtype.alignment if storage.layout.aligned else 1
        self.graph.set_buffer(storage.buffer, kind, storage.size, alignment)

    def add(
        self,
        kind: str,
        inputs: Sequence[Operand],
        outputs: Sequence[View],
        op: str | None = None,
        attribute: int = 0,
        origin: Origin | None = None,
    ) -> int:
        """Add a node. Its views must have native byte order. Returns the number of its origin."""
        number = self._add(kind, inputs, outputs, op, attribute, origin)
        for view in outputs:
            if view.storage.is_frozen:
                self.refuse("it writes to an array that may be read-only or a copy, by the path")
        if self.has_links:
            aliases.propagate(self, outputs)
        return number

    def move(self, source: Operand, target: View) -> None:
        """Copy bytes, and leave alone whatever is linked to the target."""
        source = source.as_native() if isinstance(source, View) else source
        self._add("copy", [source], [target.as_native()], None, 0, None)

    def copy_if(self, flag: View, source: View, target: View) -> None:
        taken, skipped = Region(self.region), Region(self.region)
        with self.inside(taken):
            self.move(source, target)
        with self.inside(skipped):
            pass
        self.add_if(flag, taken, skipped)

    def _add(
        self,
        kind: str,
        inputs: Sequence[Operand],
        outputs: Sequence[View],
        op: str | None,
        attribute: int,
        origin: Origin | None,
    ) -> int:
        number = self.add_node(kind, inputs, outputs, op, attribute, origin)
        if kind == "matmul" or (kind == "reduce" and op in ("add", "multiply")):
            shape = inputs[0].shape
            summed = [n for axis, n in enumerate(shape) if attribute >> axis & 1] or shape[-1:]
            self.longest_sum = max(self.longest_sum, math.prod(widest(summed)))
        elif kind == "convolution":
            self.longest_sum = max(self.longest_sum, math.prod(inputs[1].shape[2:]))

        self.foresight.follow((kind, op, attribute, inputs, outputs), self.region)
        reorders = Doubt.ORDER in [it.storage.doubt for it in inputs if type(it) is View]
        for view in outputs:
            storage = view.storage
            if reorders and view.ndim > 1 and not storage.writes and storage.slot is None:
                storage.doubt = Doubt.ORDER
            storage.writes += 1
            storage.meaning = None
            self.input_writes += storage.slot is not None
        return number

    def contents(self, view: View, purpose: str) -> Array:
        """The values that a view holds by now, if they do not depend on the caller's arrays."""
        if view.storage.pins is None or not view.is_fixed:
            if self.refusal is None:
                self.sites.causes = self.foresight.causes(view)
            is_data = None in self.sites.causes or not self.sites.causes
            source = "the values in an array" if is_data else "a loop's index or variables"
            self.refuse(f"{purpose} depends on {source}")
        try:
            return self.foresight.contents(view, view.storage.pins)
        except reference.FailedCheckError:
            self.refuse("an index is out of bounds")

    def count(self, length: Length) -> View:
        """A new array of the int64 values from 0 up to `length`."""
        return self.count_from(ZERO, (length,))

    def count_from(self, start: Offset, shape: Shape) -> View:
        """The same from a form that is not negative. Without an axis it is the form's value."""
        result = self.allocate(shape, COUNTER.dtype)
        terms = tuple((symbol, 8 * coefficient) for symbol, coefficient in start[1])
        counter = result._replace(storage=self._counting(), offset=8 * start[0], terms=terms)
        self.add("copy", [counter], [result])
        return result

    def value_of(self, symbol: int) -> View:
        return self.count_from((0, ((symbol, 1),)), ())

    def _counting(self) -> Storage:
        if self._counter is None:
            buffer = self.graph.add_buffer(MOST_BYTES)
            self.graph.set_buffer(buffer, "counter", MOST_BYTES, 8)
            self._counter = Storage(buffer, MOST_BYTES, COUNTER, self._top)
        return self._counter


active: ContextVar[Record] = ContextVar("record")


def current() -> Record:
    try:
        return active.get()
    except LookupError:
        raise error(RuntimeError, "a traced value was used after its function was traced") from None
