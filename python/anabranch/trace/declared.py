"""Records a call of a user's op: as the nodes of its kernel, or else as one opaque node.

Whatever a kernel or a reference returns is compared with the op's rule, and then copied. So a
result never shares memory with an input, another result or the op's own state.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.errors import located
from anabranch.ops import DTYPE_NAMES, Declaration, is_bfloat16, journal
from anabranch.ops.parameters import as_held
from anabranch.ops.rules import Fields, TypeRule
from anabranch.ops.state import can_change, state_of
from anabranch.ops.user import RegisteredOp, joined, overlaps
from anabranch.trace import fallback, scalars
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import as_array, dtype_of, weak_type
from anabranch.trace.operation import operation
from anabranch.trace.record import current
from anabranch.trace.registry import records_calls_of
from anabranch.trace.script import Slot
from anabranch.trace.values import Opaque, Traced, TracedArray, leaves, map_leaves

if TYPE_CHECKING:
    from anabranch.trace.sandbox import Sandbox

_ADVICE = "an input that it changes belongs in writes"


@records_calls_of(RegisteredOp)
def call(sandbox: "Sandbox", op: RegisteredOp, /, *args: Any, **kwargs: Any) -> Any:
    inputs, attributes = op._bind(args, kwargs)
    record = sandbox.record
    if not record.speaks_cupy:
        return _call(sandbox, op, inputs, attributes)
    from anabranch.trace.gpu import dialect

    return dialect.around_op(op.name, inputs, partial(_call, sandbox, op, inputs, attributes))


def _call(
    sandbox: "Sandbox",
    op: RegisteredOp,
    inputs: list[Any],
    attributes: dict[str, Any],
    may_use_cuda: bool = True,
) -> Any:
    declaration = op._declaration
    has_own = sandbox.record.device is not None and "cuda" in declaration.kernels
    engine = "cuda" if has_own and may_use_cuda else "cpu"
    with operation(op.name):
        _require_recordable(op, inputs, attributes)
        varies = any(type(it) is TracedArray and it.window.varies for it in inputs)
        if not varies and (results := op._trace(inputs, attributes)) is not NotImplemented:
            return results
        if varies or any(isinstance(it, Opaque) for it in inputs):
            return _call_unshaped(sandbox, op, inputs, attributes)
        for position in declaration.writes:
            nodes.writable(inputs[position])
        try:
            types = _infer(op, inputs, attributes)
        except ValueError as cause:
            raise located(cause, nodes.origin().location, f"{op.name}: ") from None
        if engine not in declaration.kernels or not sandbox.record.uses_kernels:
            if all(map(_is_complete, types)):
                return _call_reference(sandbox, op, inputs, attributes, types)
            return _call_unshaped(sandbox, op, inputs, attributes)
    return _call_kernel(sandbox, op, engine, inputs, attributes, types)


def _require_recordable(op: RegisteredOp, inputs: list[Any], keywords: dict[str, Any]) -> None:
    record = current()
    if not all(isinstance(it, Traced) or scalars.is_number(it) for it in inputs):
        record.refuse(f"an input of {op.name} is neither an array nor a number")
    for name, value in keywords.items():
        if not all(map(fallback.is_recordable, leaves(value))):
            record.refuse(f"{op.name} is given an object that cannot be recorded, as {name}")


def _types(inputs: Sequence[Any]) -> list[Fields]:
    """A Python number is taken to have the dtype that it would get beside the other inputs."""
    strong = [dtype_of(it) for it in inputs if not weak_type(it)]

    def type_of(value: Any) -> Fields:
        dtype = np.result_type(*strong, weak()) if (weak := weak_type(value)) else dtype_of(value)
        shape = value.shape if isinstance(value, TracedArray | np.ndarray) else ()
        if is_bfloat16(dtype):
            current().refuse("it gives bfloat16 to a registered op")
        return DTYPE_NAMES[nodes.native(dtype)], shape

    return [type_of(it) for it in inputs]


def _infer(op: RegisteredOp, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Fields]:
    rule = op._declaration.rule
    if not isinstance(rule, TypeRule):
        return op._table.infer(op.name, _types(inputs), dict.fromkeys(attributes))
    # Only the attributes that the rule looks at have to be fixed for the plan.
    known = {
        name: as_held(map_leaves(_fixed, value))
        for name, value in (op._declaration.defaults | attributes).items()
        if rule.parameters.takes(name)
    }
    return rule.apply(_types(inputs), known)


def _fixed(leaf: Any) -> Any:
    return leaf.concrete("an attribute") if isinstance(leaf, Traced) else leaf


def _is_complete(declared: Fields) -> bool:
    dtype, shape = declared
    return dtype is not None and shape is not None and all(type(it) is int for it in shape)


def _verify(results: Sequence[Any], types: Sequence[Fields], source: str) -> None:
    for number, (result, (dtype, shape)) in enumerate(zip(results, types, strict=True)):
        fits = shape is None or shape == result.shape or could_be(shape, result.shape)
        found = DTYPE_NAMES.get(nodes.native(result.dtype))
        if not fits or found is None or dtype not in (None, found):
            which = f" as output {number}" if len(types) > 1 else ""
            raise (TypeError if fits else ValueError)(
                f"its {source} returned {result.dtype} of shape {result.shape}{which}, "
                f"but its rule says {dtype} of shape {shape}"
            )


def could_be(declared: tuple[Any, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(a == b or type(a) is not int for a, b in pairs)


def _call_kernel(
    sandbox: "Sandbox",
    op: RegisteredOp,
    engine: str,
    inputs: list[Any],
    attributes: dict[str, Any],
    types: list[Fields],
) -> Any:
    kernel = sandbox.lift_constant(op._declaration.kernels[engine], f"the kernel of {op.name}")
    guarded = [
        TracedArray(it.window, it.kind, writeable=False)
        if isinstance(it, TracedArray) and position not in op._declaration.writes
        else it
        for position, it in enumerate(inputs)
    ]
    # A default comes from outside, like any other value that the kernel reaches.
    defaults = {
        name: sandbox.lift_constant(value, name)
        for name, value in op._parameters.beside(len(inputs), op._declaration.defaults).items()
        if name not in attributes
    }
    # The kernel's operations are the user's own, each with its line, even inside a graph's node.
    record = sandbox.record
    outer = record.origin, record.speaks_cupy
    record.origin, record.speaks_cupy = None, engine == "cuda"
    try:
        returned = op._split(kernel(*guarded, **defaults, **attributes))
    finally:
        record.origin, record.speaks_cupy = outer
    with operation(op.name):
        if any(isinstance(it, Opaque) for it in returned):
            current().refuse(f"the kernel of {op.name} returns a shape that depends on data")
        results = [as_array(it).window for it in returned]
        try:
            _verify(results, types, "kernel")
        except (TypeError, ValueError) as cause:
            raise located(cause, nodes.origin().location, f"{op.name}: ") from None
        return joined([nodes.returned(nodes.copy(it, nodes.native(it.dtype))) for it in results])


def _call_reference(
    sandbox: "Sandbox",
    op: RegisteredOp,
    inputs: list[Any],
    attributes: dict[str, Any],
    types: list[Any],
) -> Any:
    outputs = [TracedArray(current().allocate(shape, np.dtype(dtype))) for dtype, shape in types]
    operands, written = _operands(sandbox, op._declaration, inputs, attributes)
    function = partial(_Reference(op).run_into, types)
    emit(function, (*operands, *outputs), [*written, *outputs], [], op._declaration)
    return joined([nodes.returned(it.window) for it in outputs])


def _call_unshaped(
    sandbox: "Sandbox", op: RegisteredOp, inputs: list[Any], attributes: dict[str, Any]
) -> Any:
    """A shape depends on data, so the rule is applied at run time and the results stay objects."""
    operands, written = _operands(sandbox, op._declaration, inputs, attributes)
    for target in written:
        if not isinstance(target, Opaque):
            nodes.writable(target)
    slot = emit(_Reference(op).run_unshaped, operands, written, None)
    count = op._declaration.outputs
    return fallback.split(Opaque(slot, False), joined([...] * count)) if count else None


def _operands(
    sandbox: "Sandbox", op: Declaration, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[tuple[Any, ...], list[Any]]:
    """A node's arguments, and those that it writes. The state is there only for its hazards."""
    arrays = tuple(state_of(op))
    # As items they are read afresh by each run. A constant's contents would be taken as known.
    home = sandbox.record.frame.constant(arrays)
    lift = sandbox.lift if sandbox.record.device is None else _lift_state_on_host
    state = [
        lift(array, sandbox.tests.item(home, position, f"the state of {op.name}"))
        for position, array in enumerate(arrays)
    ]
    written = [inputs[position] for position in op.writes]
    if not op.pure:
        written += (it for it, array in zip(state, arrays, strict=True) if can_change(array))
    return (inputs, attributes, state), written


def _lift_state_on_host(array: Any, slot: Slot) -> TracedArray:
    """An input of its own, so that any other use of the array shows as an overlap."""
    view = current().add_input(array, slot)
    current().op_states.add(view.storage)
    return TracedArray(view, writeable=array.flags.writeable)


def emit(
    function: Callable[..., Any],
    operands: Sequence[Any],
    written: list[Any],
    outputs: list[Any] | None,
    op: Declaration | None = None,
) -> Slot:
    """Adds an opaque node that may call impure ops. Under `check=True` it notes those calls."""
    if (slot := current().journal if op is not None and op.pure else journal_slot()) is not None:
        function, operands = journal.run_with, (Opaque(slot, False), function, *operands)
    return fallback.emit(function, (tuple(operands), {}), written, outputs, op)


def journal_slot() -> Slot | None:
    """Where impure calls are noted. A function that a checked one calls uses the caller's."""
    record = current()
    if record.journal is not None:
        return record.journal
    tests, is_open = record.tests, journal.is_open()
    tests.expect("is", tests.pure_call(journal.is_open, name="being checked"), is_open)
    return tests.pure_call(journal.current, name="the journal") if is_open else None


class _Reference:
    """Runs the reference of one node."""

    def __init__(self, op: RegisteredOp) -> None:
        self._op, self._has_run = op, False

    def run_into(
        self,
        types: list[Fields],
        inputs: list[Any],
        attributes: dict[str, Any],
        state: object,
        *outputs: Any,
    ) -> None:
        for target, result in zip(outputs, self._run(types, inputs, attributes), strict=True):
            target[...] = result

    def run_unshaped(self, inputs: list[Any], attributes: dict[str, Any], state: object) -> Any:
        results = self._run(_infer(self._op, inputs, attributes), inputs, attributes)
        return joined([it.copy() if it.ndim else it[()] for it in results])

    def _run(self, types: list[Fields], inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        declaration = self._op._declaration
        written = [inputs[position] for position in declaration.writes]
        # `ufunc.at` and C code pass over the read-only flag, so the first run gets copies to spoil.
        # An op with state always does: it may keep them, and the Plan will reuse its own bytes.
        lends_copies = not (declaration.pure and self._has_run)
        copies = []

        def lend(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            if lends_copies and not overlaps(value, written):
                copies.append((value, array := value.copy("K")))
            else:
                array = value.view()
            array.flags.writeable = False
            return array

        lent = [it if at in declaration.writes else lend(it) for at, it in enumerate(inputs)]
        try:
            returned = self._op._apply(lent, attributes and map_leaves(lend, attributes))
        except ValueError as cause:
            if "read-only" in str(cause):
                raise ValueError(f"{cause}; {_ADVICE}") from cause
            raise
        if not self._has_run and any(a.tobytes() != b.tobytes() for a, b in copies):
            raise ValueError(f"it changed a read-only input; {_ADVICE}")
        self._has_run = True
        results = [np.asarray(it) for it in returned]
        _verify(results, types, "reference")
        return results
