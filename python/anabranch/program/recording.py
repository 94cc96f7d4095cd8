"""Evaluates a graph on the tracer's stand-ins, which records it just as `jit` records NumPy."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch import devices
from anabranch._native.ops import OpTable
from anabranch.errors import Error, error, located
from anabranch.ops import DTYPE_NAMES, Declaration
from anabranch.ops.user import RegisteredOp
from anabranch.program import bfloat16, feeds
from anabranch.program.evaluation import Arm, Evaluation
from anabranch.program.foreign import Foreign
from anabranch.program.foreign_calls import Kept, record_partition
from anabranch.program.operators import Cut, Operator, Padded
from anabranch.program.steps import OMITTED, Snapshot, Step, Type, is_complete, unknown_ops
from anabranch.program.tracing import Tracing, traced
from anabranch.trace import declared, fallback
from anabranch.trace.arrays import nodes
from anabranch.trace.bfloat16 import admitted
from anabranch.trace.control import branches, paths
from anabranch.trace.control.inputs import truth
from anabranch.trace.control.joins import ABSENT, Join
from anabranch.trace.entries import Origin
from anabranch.trace.record import Record
from anabranch.trace.refusals import Unrecordable
from anabranch.trace.results import Afterwards
from anabranch.trace.sandbox import Sandbox
from anabranch.trace.values import Opaque, TracedArray, apply, map_leaves

_MOST_SHAPE_ELEMENTS = 64
_ARRAYS = frozenset([TracedArray, np.ndarray])


class Recording(Evaluation):
    """Its values are traced arrays, real ones for what is known, `Opaque`s and `Padded`s."""

    def __init__(
        self, sandbox: Sandbox, graph: Snapshot, arrays: Sequence[Any], variables: Sequence[Any]
    ) -> None:
        super().__init__(graph, arrays, variables)
        self._sandbox, self._record = sandbox, sandbox.record
        self._tracing = tracing = Tracing(sandbox.record, graph, arrays, self.block)
        self.feeds = [
            tracing.known(it, "") if slot in graph.shape_like and not graph.block.writes else it
            for slot, it in zip(graph.block.inputs, arrays, strict=True)
        ]
        self._borrowed = {it.window.storage for it in self.mutable}
        self._symbols = feeds.verify(graph.inputs, arrays)
        self._unclaimed: dict[int, TracedArray] = {}
        """By id, the arrays that partitions fill. Each can be an output once, without a copy."""

    def step(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        record, location = self._record, step.location
        outer = record.origin, record.stream, record.group, record.scope
        record.scope = step.scope or record.scope
        record.origin, record.stream = Origin(location, step.op), step.stream or record.stream
        record.group = step.attributes.get("group", 0) if step.op == "If" else 0
        try:
            if not _ARRAYS.issuperset(map(type, inputs)):
                self._require_usable(step, inputs)
            if isinstance(step.meaning, Operator):
                return step.meaning.record(self._tracing, inputs)
            inputs = [*map(self._tracing.stand_in, inputs)]
            if isinstance(step.meaning, list):
                return self._placeholder(step, step.meaning, inputs)
            if isinstance(step.meaning, Foreign):
                record.origin = Origin(location, step.op, engine=step.meaning.engine.name)
                values = record_partition(record, step.meaning, inputs, self._symbols)
                self._unclaimed |= {id(it): it for it in values if type(it) is TracedArray}
                return values
            results = zip(super().step(step, inputs), step.types, strict=True)
            return [self._typed(_as_array(value), given) for value, given in results]
        except Error as cause:
            if not str(cause).startswith("node '"):
                cause.args = (f"{location}: {cause}",)
            raise
        except Exception as cause:
            raise located(cause, location, f"{step.op}: ") from cause
        except Cut as cut:
            cut.step, cut.location = step, cut.location or location
            raise
        except Unrecordable as refusal:
            if refusal.location == self.graph.name:
                refusal.location = location
            elif not refusal.location.startswith("node '"):
                refusal.location = f"{location}: {refusal.location}"
            raise
        finally:
            record.origin, record.stream, record.group, record.scope = outer

    def _require_usable(self, step: Step, inputs: list[Any]) -> None:
        unshaped = (Padded, Opaque) if isinstance(step.meaning, Operator) else (Padded,)
        for slot, value in zip(step.inputs, inputs, strict=True):
            if value is None and slot != OMITTED and step.op != "While":
                paths.give_up()  # The branch that was to make the value always fails.
            if type(value) in unshaped:
                raise Cut(f"the shape of '{self.graph.names[slot]}' depends on data")

    def _typed(self, value: Any, given: Type) -> Any:
        """Holds a value to its type in the graph. An `Opaque` whose type is known gets memory."""
        shape, dtype = given
        if isinstance(value, TracedArray) and value.window.varies:
            value = Opaque(fallback.emit(np.copy, ((value,), {}), [], None), True)
        extents: Any = shape and tuple([feeds.extent(it, self._symbols) for it in shape])
        if isinstance(value, TracedArray | np.generic):
            _require_type(value, extents, dtype)
        elif isinstance(value, Opaque) and is_complete(Type(extents, dtype)):
            array = TracedArray(self._record.allocate(extents, np.dtype(dtype)))
            fallback.emit(_fill, ((value, array), {}), [array], [])
            return array
        return value

    def choose(self, predicate: Any, if_true: Arm, if_false: Arm) -> list[Any]:
        join = Join("its branches", [])

        def leaves(arm: Arm) -> list[Any]:
            results = [ABSENT if it is None else it for it in arm()]
            join.names = [f"output {position}" for position in range(len(results))]
            return results

        # Even a constant predicate traces both sides, so that a dead value gets its shape.
        holds = truth(traced(predicate))
        results = branches.branch(holds, partial(leaves, if_true), partial(leaves, if_false), join)
        return [None if it is ABSENT else it for it in results]

    def built_in(self, op: Declaration, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        if any(isinstance(it, Opaque) for it in inputs):
            inputs = [traced(it) for it in inputs]
            written = [inputs[position] for position in op.writes]
            for target in written:
                nodes.writable(target)
            function = partial(_run_built_in, self.graph.table, op, attributes)
            return Opaque(fallback.emit(function, (tuple(inputs), {}), written, None), False)
        if bfloat16.is_involved([*inputs, *attributes.values()]):
            require_device(self._record)
            table, kernel = self.graph.table, op.kernels["cpu"]
            with admitted():
                inputs = [traced(it) for it in inputs]
                return bfloat16.apply(table, op, kernel, inputs, attributes, on_device=True)
        # Only now are all types known, and the rule is stricter than NumPy.
        types = [(DTYPE_NAMES[nodes.native(it.dtype)], it.shape) for it in inputs]
        self.graph.table.infer(op.name, types, attributes)
        # Literals make better kernels, but NumPy would not hand a call on literals alone over.
        if op.kind != "elementwise" or all(isinstance(it, np.generic) for it in inputs):
            inputs = [traced(it) for it in inputs]
        return op.kernels["cpu"](*inputs, **attributes)

    def call(self, op: RegisteredOp, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        attributes = map_leaves(self._attribute, dict(attributes))
        return declared.call(self._sandbox, op, *map(traced, inputs), **attributes)

    def _attribute(self, leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray)
        return self._sandbox.lift_constant(leaf, "an attribute") if is_array else leaf

    def _placeholder(self, step: Step, types: list[Type], inputs: list[Any]) -> list[Any]:
        """An opaque node for an op that is not declared. It can be planned, but not run."""
        outputs = []
        for shape, dtype in types:
            extents: Any = tuple(feeds.extent(it, self._symbols) for it in shape or ())
            if any(it is None or it < 0 for it in extents):
                raise error(ValueError, f"the feeds give no size to its result's shape {shape}")
            outputs.append(TracedArray(self._record.allocate(extents, np.dtype(dtype))))
        function = partial(_refuse, step)
        arguments: Any = ((*map(traced, inputs), *outputs), {})
        fallback.emit(function, arguments, outputs, [], Declaration(step.op, "opaque", function))
        return outputs

    def copy(self, value: Any) -> Any:
        if isinstance(value, Opaque):
            return apply(np.array, value, order="C")
        if bfloat16.is_involved([value]):
            require_device(self._record)
        return self._tracing.copy(value)

    def output(self, slot: int, value: Any) -> Any:
        if type(value) is Kept:
            return value.results
        if type(value) is Padded:
            return Afterwards(_cut, (self.copy(value.array), self.copy(value.length), value.axis))
        if type(value) is Opaque and self._record.device is not None:
            return Afterwards(devices.to_device, (self.copy(value),))
        if isinstance(value, np.ndarray) and value.size <= _MOST_SHAPE_ELEMENTS:
            self.graph.shape_like.add(slot)
        return self.copy(value) if self._unclaimed.pop(id(value), None) is None else value

    def is_borrowed(self, value: Any) -> bool:
        return isinstance(value, TracedArray) and value.window.storage in self._borrowed


def _cut(array: Any, length: Any, axis: int) -> Any:
    return Padded(array, devices.to_host(length), axis).cut().copy()


@np.errstate(all="ignore")
def _run_built_in(table: OpTable, op: Declaration, attributes: dict[str, Any], *inputs: Any) -> Any:
    """For operands whose shapes depend on data."""
    arrays = [np.asarray(it) for it in inputs]
    if bfloat16.is_involved(arrays):
        result = np.array(bfloat16.apply(table, op, op.reference, arrays, attributes))
    else:
        table.infer(op.name, [(it.dtype.name, it.shape) for it in arrays], attributes)
        result = np.array(op.reference(*arrays, **attributes))
    return result if result.ndim else result[()]


def require_device(record: Record) -> None:
    if record.device is None:
        record.refuse("it has bfloat16, which needs device='cuda'")


def _fill(value: Any, target: Any) -> None:
    _require_type(np.asarray(value), target.shape, target.dtype)
    target[...] = value


def _require_type(value: Any, shape: tuple[int | None, ...] | None, dtype: Any) -> None:
    if dtype is not None and nodes.native(value.dtype) != dtype:
        raise TypeError(f"it yields {value.dtype}, but the graph says {dtype}")
    if shape is not None and not declared.could_be(shape, value.shape):
        raise ValueError(f"it yields the shape {value.shape}, but the graph says {shape}")


def _refuse(step: Step, *operands: object) -> None:
    raise unknown_ops([step])


def _as_array(value: Any) -> Any:
    """A graph does not tell scalars from arrays without axes."""
    return value.viewed(value.window) if isinstance(value, TracedArray) else value
