"""Records a partition that another engine runs as one opaque call."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anabranch.program import feeds
from anabranch.program.foreign import Expected, Foreign, Results
from anabranch.program.tracing import traced
from anabranch.trace import declared, fallback
from anabranch.trace.arrays import nodes
from anabranch.trace.record import Record
from anabranch.trace.values import Opaque, TracedArray


class Kept(NamedTuple):
    """A partition's `Results`, with the types of all its outputs."""

    results: Opaque
    types: list[Expected]


def record_partition(
    record: Record, foreign: Foreign, inputs: list[Any], symbols: dict[str, int]
) -> list[Any]:
    """Its exported outputs, and last a `Kept`. `symbols` has the sizes that the feeds give."""

    def type_of(position: int, value: Any) -> Expected | None:
        if isinstance(value, Kept):
            return value.types[foreign.resident[position]]
        return None if isinstance(value, Opaque) else (value.shape, nodes.native(value.dtype))

    types: list[Any] = [
        (shape and tuple(feeds.extent(it, symbols) for it in shape), dtype)
        for shape, dtype in foreign.types([type_of(*it) for it in enumerate(inputs)])
    ]
    outputs = {
        index: TracedArray(record.allocate(shape, dtype))
        for index, (shape, dtype) in enumerate(types[at] for at in foreign.exported)
        if dtype is not None and shape is not None and None not in shape and min((0, *shape)) == 0
    }
    inputs = [it.results if isinstance(it, Kept) else traced(it) for it in inputs]
    written = [inputs[position] for position in foreign.writes]
    for target in written:
        nodes.writable(target)
    arguments = inputs, *outputs.values()
    function = partial(_run_partition, foreign, types, list(outputs))
    kept = Opaque(declared.emit(function, arguments, [*written, *outputs.values()], None), False)
    values = [
        outputs[index]
        if index in outputs
        else Opaque(fallback.emit(_unshaped, ((kept, index), {}), [], None), False)
        for index in range(len(foreign.exported))
    ]
    return [*values, Kept(kept, types)]


def _run_partition(
    foreign: Foreign, types: list[Expected], planned: list[int], inputs: list[Any], *out: Any
) -> Results:
    """The results whose size the plan knows go into `out`. The others stay objects."""
    results = foreign.run(types, inputs)
    arrays = results.on_host
    for index, target in zip(planned, out, strict=True):
        target[...] = arrays.pop(index)
    return Results(results.on_device, {index: np.array(it) for index, it in arrays.items()})


def _unshaped(results: Results, index: int) -> Any:
    array = results.on_host[index]
    return array if array.ndim else array[()]
