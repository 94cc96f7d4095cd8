"""Records a NumPy call that has no kernel as one opaque node.

The call is first tried on dummy arrays with the real layouts. That shows the structure and dtypes
of its result, and whether the result is merely a view. The shapes are believed only for functions
known to take them from their arguments' shapes; any other result stays an `Opaque`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.ops import Declaration
from anabranch.trace import bounded, catalogue, scalars, selections
from anabranch.trace.arrays import nodes
from anabranch.trace.arrays.operands import constant
from anabranch.trace.entries import Call, External
from anabranch.trace.invocation import Invocation
from anabranch.trace.probe import Arguments, Probe, recordable
from anabranch.trace.record import current
from anabranch.trace.script import Slot
from anabranch.trace.values import (
    Attribute,
    Kind,
    Opaque,
    Scalar,
    Traced,
    TracedArray,
    leaves,
    map_leaves,
)
from anabranch.trace.views import Array, DType, View, stride_order

_PLAIN_DATA = (
    str,
    bytes,
    int,
    float,
    complex,
    range,
    type,
    np.generic,
    np.dtype,
    np.ndarray,
    np.ufunc,
)
_ANSWERS: dict[object, type] = {
    len: int,
    np.size: int,
    Attribute("size"): int,
    Attribute("ndim"): int,
    float: float,
}
"""Questions whose answer has one type, whatever they are asked of."""


def is_recordable(leaf: object) -> bool:
    return leaf is None or leaf is Ellipsis or isinstance(leaf, (Traced, *_PLAIN_DATA))


def fix_int(value: Any) -> Any:
    is_int = isinstance(value, Scalar) and isinstance(value.value, int | np.integer)
    return value.concrete() if is_int else value


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    record, name = current(), nodes.origin().name
    if feature := catalogue.declined_feature(function, args, kwargs):
        record.refuse(f"it uses {feature}")
    arguments: Arguments = map_leaves(fix_int, (args, kwargs))
    for leaf in leaves(arguments):
        if not is_recordable(leaf):
            record.refuse(f"{name} is given an object that cannot be recorded")
    written = catalogue.written_arguments(function, *arguments)
    for target in written:
        if not isinstance(target, Opaque):
            nodes.writable(target)
    traced = [leaf for leaf in leaves(arguments) if isinstance(leaf, Traced)]
    arrays = [leaf for leaf in traced if isinstance(leaf, TracedArray)]

    if args and type(args[0]) is Opaque and (answer := _answer(function, arguments)) is not None:
        return answer
    if any(isinstance(leaf, Opaque) for leaf in traced) or catalogue.only_writes(function):
        return _unprobed(function, arguments, written, arrays)
    fixed_shape = catalogue.has_fixed_shape(function, *arguments)
    if any(it.window.varies for it in arrays):
        return _varying(function, arguments, written, arrays, fixed_shape)
    # With nothing of the caller's among its arrays, the call is a constant. Its floats stay
    # run-time values unless they may decide a shape.
    pins = [it.window.storage.pins if it.window.is_fixed else None for it in arrays]
    varies = any(pins) or len(traced) > len(arrays)
    is_constant = None not in pins and not written and not (varies and fixed_shape)
    probe = Probe(function, arguments, written, is_constant)
    if is_constant or fixed_shape:
        return _fixed(function, arguments, written, probe, is_constant)
    if any(probe.view_of(leaf) is not None for leaf in leaves(probe.result)):
        record.refuse(f"{name} returns a view that depends on the values in an array")
    return _unshaped(function, arguments, written, probe.result)


def _answer(function: Callable[..., Any], arguments: Arguments) -> Any:
    """The answer to a question about an opaque value, if its type is sure."""
    value = arguments[0][0]
    if value.example is not None and function in (np.ndim, Attribute("ndim")):
        return value.example.ndim
    if value.example is not None and function in (np.shape, Attribute("shape")):
        return tuple(_answer(np.size, ((value, axis), {})) for axis in range(value.example.ndim))
    if function not in _ANSWERS:
        return None
    answer = current().allocate((), np.dtype(_ANSWERS[function]))
    emit(function, arguments, [], [answer])
    return TracedArray(answer, Kind.PYTHON_SCALAR)


def _unshaped(
    function: Callable[..., Any], arguments: Arguments, written: list[Any], example: Any
) -> Any:
    if (
        catalogue.picks_elements(function, *arguments)
        and not written
        and bounded.is_adoptable(example)
    ):
        return bounded.call(function, arguments, example, bounded.total_size(arguments), emit)
    whole = Opaque(emit(function, arguments, written, None), False)
    if catalogue.has_fixed_type(function, *arguments):
        whole.example = _small(example)
    return split(whole, example)


def _small(example: Any) -> Array | None:
    if type(example) is not np.ndarray or not example.ndim:
        return None
    return np.full((2,) * example.ndim, example.dtype.kind not in "iu", example.dtype)


def _typed_trial(function: Callable[..., Any], arguments: Arguments) -> Any:
    """A result of the type that the call is sure to give, or None."""
    opaque = [leaf for leaf in leaves(arguments) if isinstance(leaf, Opaque)]
    if not opaque or any(it.example is None for it in opaque):
        return None
    if not catalogue.has_fixed_type(function, *arguments):
        return None
    return Probe(function, arguments, [], real=False, may_fail=True).result


def _varying(
    function: Callable[..., Any],
    arguments: Arguments,
    written: list[Any],
    arrays: list[TracedArray],
    fixed_shape: bool,
) -> Any:
    """The call is tried on the largest arrays that it may get, which bounds its result."""
    if written:
        return _unprobed(function, arguments, written, arrays)
    probe, is_largest = bounded.largest_trial(function, arguments)
    if probe.result is None:
        return _unprobed(function, arguments, written, arrays)
    is_view = any(probe.view_of(leaf) is not None for leaf in leaves(probe.result))
    if is_view or catalogue.may_return_view(function):
        current().refuse(f"{nodes.origin().name} makes a view of an array whose shape varies")
    if fixed_shape and is_largest and bounded.is_adoptable(probe.result):
        return bounded.call(function, arguments, probe.result, None, emit)
    return _unshaped(function, arguments, written, probe.result)


def _unprobed(
    function: Callable[..., Any],
    arguments: Arguments,
    written: list[Any],
    arrays: list[TracedArray],
) -> Any:
    may_alias = any(it.kind is Kind.ARRAY for it in arrays) and not catalogue.returns_no_view(
        function, *arguments
    )
    if len(written) > 1 or (may_alias and not written):
        current().refuse(
            f"{nodes.origin().name} mixes arrays with values whose shape depends on data"
        )
    returns_target = written and not catalogue.only_writes(function)
    trial = None if written else _typed_trial(function, arguments)
    if isinstance(trial, np.generic) and scalars.is_number(trial):
        # In the Plan's own memory, it can be computed with and carried like any other scalar.
        emit(function, arguments, [], [answer := current().allocate((), trial.dtype)])
        return TracedArray(answer, Kind.NUMPY_SCALAR)
    slot = emit(function, arguments, written, [] if written else None)
    if written:
        return written[0] if returns_target else None
    result = Opaque(slot, catalogue.keeps_axes(function, *arguments))
    if (example := _small(trial)) is not None:
        result.has_axes, result.example = True, example
    return result


def split(whole: Opaque, example: Any) -> Any:
    """Give a run-time result the tuple structure of its example, so that it can be unpacked."""
    if not isinstance(example, tuple):
        whole.has_axes = isinstance(example, np.ndarray) and example.ndim > 0
        return whole
    items = (
        Opaque(emit(operator.getitem, ((whole, at), {}), [], None), False)
        for at in range(len(example))
    )
    return getattr(type(example), "_make", tuple)(map(split, items, example))


def _fixed(
    function: Callable[..., Any],
    arguments: Arguments,
    written: list[Any],
    probe: Probe,
    is_constant: bool,
) -> Any:
    outputs: list[View | None] = []
    fresh: list[Array] = []
    stand_ins: dict[int, Any] = {}

    def stand_in(example: Any) -> Any:
        outputs.append(None)
        # One array may be returned twice, as by `diag_indices`. Equal numbers may just be interned.
        if not isinstance(example, np.ndarray) or id(example) not in stand_ins:
            stand_ins[id(example)] = new_stand_in(example)
        return stand_ins[id(example)]

    def new_stand_in(example: Any) -> Any:
        if (view := probe.view_of(example)) is not None:
            return view
        if isinstance(example, np.ndarray):
            recordable(example.dtype)
            if type(example) is not np.ndarray or any(
                np.may_share_memory(example, it) for it in fresh
            ):
                current().refuse(f"the result of {nodes.origin().name} cannot be recorded")
            fresh.append(example)
        if is_constant or example is None:
            return constant(example) if isinstance(example, np.ndarray) else example
        if not (isinstance(example, np.ndarray) or scalars.is_number(example)):
            current().refuse(f"{nodes.origin().name} returns a {type(example).__name__}")
        array = np.asarray(example)
        order = stride_order(array.strides)
        outputs[-1] = window = current().allocate(array.shape, array.dtype, order)
        return TracedArray(window, Kind.of(example))

    result = map_leaves(stand_in, probe.result)
    if written or any(view is not None for view in outputs):
        emit(function, arguments, written, outputs)
    return result


def emit(
    function: Callable[..., Any],
    arguments: Arguments,
    written: list[Any],
    outputs: list[View | None] | None,
    op: Declaration | None = None,
) -> Slot:
    """Add the node. With `outputs`, the result's leaves become those; else it is kept whole."""
    record = current()
    arguments, written = map_leaves(selections.carried_out, (arguments, written))
    unique = {id(leaf): leaf for leaf in leaves(arguments) if isinstance(leaf, Traced)}.values()
    objects = [leaf for leaf in unique if not isinstance(leaf, TracedArray)]
    arrays = [leaf for leaf in unique if isinstance(leaf, TracedArray)]
    targets = [leaf for leaf in arrays if any(leaf is target for target in written)]
    sources = [leaf for leaf in arrays if not any(leaf is target for target in written)]
    slots = [run_time_slot(leaf) for leaf in objects]
    layouts = None if outputs is None else [it and it.storage.layout for it in outputs]
    operands = [*objects, *sources, *targets]
    invocation = Invocation(function, arguments, operands, layouts, nodes.origin().location)
    results = [view for view in outputs or [] if view is not None]
    views = [*(it.window for it in targets), *results]
    number = record.add("call", [nodes.raw(it.window) for it in sources], [*map(nodes.raw, views)])
    if op is not None:
        record.graph.describe_call(number, op.cost, op.pure)
    for view in results:
        record.make_external(view.storage, External("result", record.frame.new_slot()))
    call = Call(invocation, slots, record.frame.new_slot(), len(results))
    if record.speaks_cupy or record.device_slots:
        from anabranch.trace.gpu.calls import placed

        call = placed(call, function, arguments, operands, written, layouts)
    record.calls[number] = call
    return call.target


def number(function: Callable[..., Any], args: tuple[Any, ...], dtype: DType) -> TracedArray:
    """The result of a call that is sure to be a Python number of this dtype."""
    record = current()
    with record.operation(function.__name__):
        result = record.allocate((), dtype)
        emit(function, (args, {}), [], [result])
    return TracedArray(result, Kind.PYTHON_SCALAR)


def run_time_slot(value: Traced) -> Slot:
    """The slot that holds a scalar or an opaque value."""
    assert isinstance(value, Scalar | Opaque)
    assert value.slot is not None
    return value.slot
