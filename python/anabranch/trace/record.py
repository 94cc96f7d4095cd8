"""The record of one run of a function: its graph, and the tests under which it holds."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from anabranch import _native, ops
from anabranch.engines import reference
from anabranch.errors import Error, error
from anabranch.trace.frames import under_handler, user_frames
from anabranch.trace.script import Frame, Layout, Script, Slot
from anabranch.trace.views import DType, Shape, Storage, View, byte_span, dense_strides

Array = np.ndarray[Any, Any]
Operand = View | np.generic

MOST_NODES = 400_000
"""Python loops are unrolled, so a long one has to be given up on."""
MOST_BYTES = 2**56
_MOST_PINS = 32


class Unrecordable(BaseException):
    """The function must run as plain Python. Its own `except Exception` must not see this."""

    def __init__(self, reason: str, location: str) -> None:
        self.reason, self.location = reason, location


class Raises(Unrecordable):
    """The function raises an error of its own. Only plain Python has the effects that precede it,
    and real values to put in it.
    """


class Origin(NamedTuple):
    """Where nodes came from, and what it means if one fails."""

    location: str
    name: str
    axes: Shape = ()
    """The axis that each index of a gather or scatter applies to."""
    failure: tuple[type[Exception], str] | None = None

    def error(self, bound: tuple[int, int] | None, culprit: int) -> Error:
        if bound is None:
            assert self.failure is not None
            return error(*self.failure, self.location)
        message = (
            f"index {culprit} is out of bounds for axis {self.axes[bound[0]]} with size {bound[1]}"
        )
        return error(IndexError, message, self.location)


class Call(NamedTuple):
    """An opaque call: `function(*objects, *input arrays, *output arrays)`, kept in `target`."""

    function: Callable[..., object]
    objects: list[Slot]
    target: Slot
    results: int = 0
    """So many of the last outputs are not passed. The function returns arrays for them instead."""


class External(NamedTuple):
    """Where a buffer that is not a temporary comes from."""

    kind: Literal["input", "scalar", "output", "result"]
    slot: Slot
    offset: int = 0
    """Of the buffer from the first element of the array in the slot."""


class Record:
    def __init__(self, apply: Callable[..., Any], location: str) -> None:
        self.apply = apply
        """Records `function(*args, **kwargs)`, given the three."""
        self.graph = _native.Graph(ops.table())
        self.frame = Frame()
        self.tests = Script(self.frame)
        self.origins: list[Origin] = []
        self.origin: Origin | None = None
        """That of the user's operation being recorded."""
        self.calls: dict[int, Call] = {}
        self.inputs: list[tuple[Storage, Array]] = []
        self.externals: dict[int, External] = {}
        self.refusal: Unrecordable | None = None
        self.input_writes = 0
        self.longest_sum = 0
        """The most terms that any node adds up in an order of its own."""
        self.meanings: dict[object, int] = {}
        self.open_contexts = 0
        """How many context managers written in Python have been entered and not left."""
        self.error_state = np.geterr()
        """How the caller treats floating-point errors."""
        self._start, self._nodes, self._operations = location, 0, 0
        self._scalars: dict[Slot, View] = {}
        self._pinned: dict[Slot, Callable[[], object]] = {}
        self._unevaluated: deque[tuple[str, str | None, int, Sequence[Operand], Sequence[View]]] = (
            deque()
        )

    def location(self) -> str:
        frame = next(user_frames(), None)
        return self._start if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def refuse(self, reason: str, kind: type[Unrecordable] = Unrecordable) -> NoReturn:
        # Remembered, in case the function swallows the exception with a bare `except`.
        self.refusal = self.refusal or kind(reason, self.location())
        raise self.refusal

    def count_operation(self) -> None:
        """Views and arithmetic on scalars add no nodes, but they too take time and memory."""
        self._operations += 1
        self._limit(self._operations)

    def _limit(self, count: int) -> None:
        if count > MOST_NODES:
            self.refuse(f"its loops unroll into more than {MOST_NODES:,} operations")

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
        """A new dense temporary, with its axes in memory in the given order."""
        strides = dense_strides(shape, dtype.itemsize, order)
        _, size = byte_span(shape, strides, dtype.itemsize)
        if size > MOST_BYTES:
            raise ValueError(f"an array of shape {shape} is too big")
        storage = Storage(self.graph.add_buffer(size), size, Layout(dtype, shape, strides))
        return View(storage, dtype, 0, (), shape, strides)

    def add_input(self, array: Array, slot: Slot) -> View:
        flags = array.flags
        layout = Layout(array.dtype, array.shape, array.strides, flags.writeable, flags.aligned)
        start, size = byte_span(array.shape, array.strides, array.itemsize)
        storage = Storage(self.graph.add_buffer(size), size, layout, start)
        self.make_external(storage, External("input", slot, -start))
        if slot < 0:
            storage.data = array.reshape(-1).view(np.uint8)
        else:
            self.tests.test("has_layout", slot, detail=layout)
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
            view.storage.data = np.frombuffer(value.tobytes(), np.uint8)
            view.storage.pins, self._pinned[slot] = frozenset([slot]), pin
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
        self._nodes += 1
        self._limit(self._nodes)
        origin = origin or self.origin or Origin(self.location(), kind)
        if not self.origins or self.origins[-1] is not origin or kind == "call":
            self.origins.append(origin)
        if kind in ("call", "check", "index", "gather", "scatter"):
            self._refuse_under_handler(origin.name)
        number = len(self.origins) - 1
        self.graph.add_node(
            kind, op, attribute, [*map(_fields, inputs)], [*map(_fields, outputs)], number
        )

        if kind == "matmul" or (kind == "reduce" and op in ("add", "multiply")):
            shape = inputs[0].shape
            summed = [n for axis, n in enumerate(shape) if attribute >> axis & 1] or shape[-1:]
            self.longest_sum = max(self.longest_sum, math.prod(summed))

        pins = None if kind == "call" else _joint_pins((*inputs, *outputs))
        for view in outputs:
            storage = view.storage
            storage.writes += 1
            storage.pins, storage.meaning = pins, None
            self.input_writes += storage.slot is not None
        if pins is not None and outputs:
            self._unevaluated.append((kind, op, attribute, inputs, outputs))
        return number

    def _refuse_under_handler(self, name: str) -> None:
        """An error in mid-run comes after the Python has finished, too late for its `except`."""
        if under_handler():
            self.refuse(f"{name} can fail inside a try statement")
        if self.open_contexts:
            self.refuse(f"{name} can fail inside a with statement")

    def contents(self, view: View, purpose: str) -> Array:
        """The values that a view holds by now, if they do not depend on the caller's arrays."""
        if view.storage.pins is None or view.terms:
            self.refuse(f"{purpose} depends on the values in an array")
        for slot in sorted(view.storage.pins):
            self._pinned[slot]()
        while self._unevaluated:
            kind, op, attribute, inputs, outputs = self._unevaluated.popleft()
            if isinstance(inputs[0], View) and inputs[0].storage.layout is COUNTER:
                kind, inputs = "count", ()
            try:
                reference.run(kind, op, attribute, [*map(_array, inputs)], [*map(_array, outputs)])
            except reference.FailedCheckError:
                self.refuse("an index is out of bounds")
        array = _array(view)
        array.flags.writeable = False
        return array

    def count(self, length: int) -> View:
        """A new array of the int64 values from 0 up to `length`."""
        result = self.allocate((length,), COUNTER.dtype)
        size = result.storage.size
        counter = Storage(self.graph.add_buffer(size), size, COUNTER)
        self.graph.set_buffer(counter.buffer, "counter", size, 8)
        self.add("copy", [result._replace(storage=counter)], [result])
        return result


COUNTER = Layout(np.dtype(np.int64), (), ())
active: ContextVar[Record] = ContextVar("record")


def current() -> Record:
    try:
        return active.get()
    except LookupError:
        raise error(RuntimeError, "a traced value was used after its function was traced") from None


def _fields(operand: Operand) -> Any:
    name = ops.DTYPE_NAMES[operand.dtype]
    if isinstance(operand, View):
        return operand.storage.buffer, name, *operand[2:]
    return name, operand.tobytes()


def _joint_pins(operands: Sequence[Operand]) -> frozenset[Slot] | None:
    pins: frozenset[Slot] = frozenset()
    for operand in operands:
        if isinstance(operand, View):
            if operand.storage.pins is None or operand.terms:
                return None
            pins |= operand.storage.pins
    return pins if len(pins) <= _MOST_PINS else None


def _array(operand: Operand) -> Array:
    if not isinstance(operand, View):
        return np.asarray(operand)
    storage = operand.storage
    if operand.size == 0:
        return np.empty(operand.shape, operand.dtype).view()
    if storage.data is None:
        storage.data = np.zeros(storage.size, np.uint8)
    return np.ndarray(operand.shape, operand.dtype, storage.data, operand.offset, operand.strides)
