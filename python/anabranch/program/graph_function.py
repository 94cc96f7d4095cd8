"""A graph as a function that `jit` can take."""

from typing import Any

from anabranch import devices
from anabranch.program import bfloat16
from anabranch.program.evaluation import Evaluation
from anabranch.program.recording import Recording, require_device
from anabranch.program.steps import Snapshot
from anabranch.trace.entries import Origin
from anabranch.trace.registry import records_calls_of
from anabranch.trace.sandbox import Sandbox
from anabranch.trace.views import Place

_MOST_NODES_PER_STEP = 32


class GraphFunction:
    """A graph as the function `(repeats, *feeds) -> outputs`, which the tracer knows to record."""

    def __init__(self, graph: Snapshot, definition: Snapshot) -> None:
        """`definition` is what runs when this is really called, as by `check=True`."""
        self.graph, self.variables = graph, tuple(graph.variables.values())
        self._definition = definition
        self.__name__ = graph.name

    def __call__(self, repeats: Any, *arrays: Any) -> list[Any]:
        variables = tuple(self._definition.variables.values())
        given = (*arrays, *variables)
        copies = [devices.to_host(it) for it in given]
        count = len(arrays)
        outputs = Evaluation(self._definition, copies[:count], copies[count:]).run(repeats)
        for array, copy in zip(given, copies, strict=True) if self.graph.block.writes else ():
            if copy is not array:
                devices.assign(array, copy)
        return outputs


@records_calls_of(GraphFunction)
def _record(sandbox: Sandbox, function: GraphFunction, repeats: Any, *arrays: Any) -> list[Any]:
    record = sandbox.record
    if bfloat16.is_involved(
        [*(it.type.dtype for it in function.graph.inputs), *function.variables]
    ):
        require_device(record)
    # The limit guards against unrolling, and a graph has no more nodes than it was given.
    record.most_nodes += _MOST_NODES_PER_STEP * function.graph.size
    record.most_operations = record.most_nodes
    # As items they are read afresh by each run. A constant's contents would be taken as known.
    home = record.frame.constant(function.variables)
    variables = [
        sandbox.lift(array, sandbox.tests.item(home, position, f"variable {position}"))
        for position, array in enumerate(function.variables)
    ]
    # A graph means the same on every device, and wherever its arrays come from.
    record.speaks_cupy = False
    for storage, _ in record.inputs if record.device is not None else ():
        storage.place = Place.DEVICE
    record.origin = Origin(f"graph '{function.graph.name}'", "its outputs")
    try:
        return Recording(sandbox, function.graph, arrays, variables).run(repeats)
    finally:
        record.origin = None
