"""Emits nodes on views. Broadcasting and byte order are settled here; promotion is not."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from anabranch.errors import error
from anabranch.ops import DTYPE_NAMES, is_bfloat16
from anabranch.trace.arrays import lengths
from anabranch.trace.entries import Origin
from anabranch.trace.record import current
from anabranch.trace.registry import NoKernelError
from anabranch.trace.values import Kind, TracedArray
from anabranch.trace.views import DType, Operand, Shape, Storage, View, iteration_order

BOOL, INT64 = np.dtype(np.bool), np.dtype(np.int64)
_VIEW_OR_COPY = "reshape ravel array asarray asanyarray ascontiguousarray asfortranarray".split()  # noqa: SIM905


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def supported(dtype: object) -> DType:
    result: DType = np.dtype(dtype)  # type: ignore[call-overload]
    if not is_supported(result):
        raise NoKernelError
    return result


def is_supported(dtype: DType) -> bool:
    return native(dtype) in DTYPE_NAMES or (is_bfloat16(dtype) and current().device is not None)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def accumulator(dtype: DType) -> DType:
    """The dtype in which NumPy adds up values of this one."""
    return np.dtype(np.float32) if dtype == np.float16 or is_bfloat16(dtype) else dtype


raw = View.as_native


def spread(operand: Operand, shape: Shape) -> Operand:
    return lengths.stretched(operand, shape) if isinstance(operand, View) else operand


def fitted(value: Operand, shape: Shape) -> Operand:
    """A value broadcast for assignment, which may also drop leading axes of extent 1."""
    if isinstance(value, View) and set(value.shape[: max(value.ndim - len(shape), 0)]) == {1}:
        value = value.without_axes(range(value.ndim - len(shape)))
    return spread(value, shape)


def elementwise(
    op: str, operands: Sequence[Operand], dtype: DType, order: Sequence[int] | None = None
) -> View:
    """A new array. Its layout follows the operands' unless `order` is given."""
    record = current()
    shape = lengths.common_shape([operand.shape for operand in operands])
    inputs = [spread(operand, shape) for operand in operands]
    if order is None:
        order = iteration_order([it for it in inputs if isinstance(it, View)], len(shape))
    result = record.allocate(shape, dtype, order)
    record.add("elementwise", inputs, [result], op)
    if dtype.kind == "b" or (dtype.kind in "iu" and not shape):
        _note_meaning(op, inputs, result)
    return result


def _note_meaning(op: str, inputs: Sequence[Operand], result: View) -> None:
    """Masks and integers are told by how they were computed, since they decide shapes."""
    meanings = current().meanings
    key = (op, result[1:], *map(_identity, inputs))
    result.storage.meaning = meanings.setdefault(key, len(meanings))


def meaning(view: View) -> int:
    """A number that is equal for views that are known to hold the same."""
    record = current()
    return record.meanings.setdefault((record.region.loop, _identity(view)), len(record.meanings))


def _identity(operand: Operand) -> object:
    if not isinstance(operand, View):
        return operand.dtype, operand.tobytes()
    storage = operand.storage
    # Inside a loop, an outer array may be written further down, before the next iteration.
    if storage.meaning is not None and storage.region.loop is current().region.loop:
        return storage.meaning, operand[1:]
    # The caller's arrays may overlap, so a write to any is a write to all.
    version = storage.writes if storage.slot is None else current().input_writes
    return storage.buffer, version, operand[1:]


def cast(operand: Operand, dtype: DType) -> Operand:
    """The operand in a native dtype. It is the operand itself if nothing has to change."""
    if isinstance(operand, View):
        return cast_view(operand, dtype)
    if operand.dtype == dtype:
        return operand
    source = operand.real if operand.dtype.kind == "c" and dtype.kind not in "cb" else operand
    with np.errstate(all="ignore"):
        result: np.generic = source.astype(dtype)
    return result


def cast_view(view: View, dtype: DType) -> View:
    if view.dtype == dtype:
        return view
    result = view.compact()
    if not result.dtype.isnative:
        result = elementwise("byteswap", [raw(result)], native(result.dtype))
    if result.dtype != dtype:
        result = elementwise("cast", [result], dtype)
    return result.broadcast(view.shape)


def encode(value: Operand, dtype: DType) -> Operand:
    """The bytes that an array of this dtype holds for the value, taken as native."""
    if isinstance(value, View) and value.dtype == dtype:
        return raw(value)
    value = cast(value, native(dtype))
    return value if dtype.isnative else elementwise("byteswap", [value], native(dtype))


def assign(target: View, value: Operand) -> None:
    """Write a value, broadcast and cast without any check."""
    if not isinstance(value, View) or value != target:
        current().add("copy", [spread(encode(value, target.dtype), target.shape)], [raw(target)])


def copy(value: Operand, dtype: DType | None = None, order: Sequence[int] | None = None) -> View:
    result = current().allocate(value.shape, value.dtype if dtype is None else dtype, order)
    assign(result, value)
    if not result.shape and result.dtype.kind in "iu":
        _note_meaning("copy", [value], result)
    return result


def in_memory(operand: Operand) -> View:
    return operand if isinstance(operand, View) else copy(operand)


def scalar(view: View) -> TracedArray:
    """The immutable NumPy scalar with the present value of a 0-d view."""
    return TracedArray(copy(view, native(view.dtype)), Kind.NUMPY_SCALAR)


def returned(view: View) -> TracedArray:
    """A new array as NumPy returns it: without axes it is a scalar."""
    return TracedArray(view, Kind.ARRAY if view.shape else Kind.NUMPY_SCALAR)


def writable(target: object) -> View:
    """The view of an array that is about to be written."""
    record = current()
    if not isinstance(target, TracedArray):
        record.refuse(f"it writes to a {type(target).__name__} that is not traced")
    if target.kind is not Kind.ARRAY:
        raise error(TypeError, "a scalar cannot be written in place", record.location())
    if not target.writeable:
        raise ValueError("assignment destination is read-only")
    if target.window.may_repeat_elements():
        record.refuse("it writes to an array whose elements overlap")
    return target.window


def by_layout(source: View, result: TracedArray) -> TracedArray:
    """A result that NumPy makes a view or a copy, as the layout of the source allows."""
    # A function that only reshapes on the way to its result does not show which it was.
    is_unsure = source.storage.doubt or (
        source.varies and result.window.storage is not source.storage
    )
    if is_unsure and origin().name in _VIEW_OR_COPY:
        source.storage.is_frozen = result.window.storage.is_frozen = True
    return result


def require_known_layout(view: View) -> None:
    if view.storage.doubt or (view.varies and view.ndim > 1):
        current().refuse("it uses the layout of an array, which depends on a branch or loop")


def require(condition: View, kind: type[Exception], message: str) -> None:
    """Fail in mid-run unless the condition holds everywhere."""
    record = current()
    record.add("check", [condition], [], origin=origin()._replace(failure=(kind, message)))


def origin() -> Origin:
    found = current().origin
    assert found is not None
    return found


def move_at_once(moves: dict[View, Operand]) -> None:
    """Copy as if every source were read before any target is written."""
    record = current()
    moves = {to: it for to, it in moves.items() if not (isinstance(it, View) and it == to)}

    def read(target: View) -> Storage | None:
        source = moves[target]
        return source.storage if isinstance(source, View) else None

    readers = Counter(read(it) for it in moves if read(it) is not it.storage)
    while moves:
        if not (ready := [it for it in moves if not readers[it.storage]]):
            # Only cycles are left.
            target = next(it for it in moves if read(it) not in (None, it.storage))
            readers[read(target)] -= 1
            moves[target] = copy(moves[target], order=target.memory_order())
        for target in ready:
            readers[read(target)] -= read(target) is not target.storage
            record.move(moves.pop(target), target)
