"""Captures steps into as few CUDA graphs as the steps that need the host allow."""

from collections.abc import Callable, Iterator
from functools import partial

from anabranch.engines.cuda import control
from anabranch.engines.cuda.control import Code
from anabranch.engines.cuda.driver import (
    Arguments,
    Capture,
    Device,
    Executable,
    Graph,
    Handles,
    Memory,
    Stage,
    Stream,
)
from anabranch.engines.cuda.steps import (
    Child,
    Conditional,
    Control,
    Eager,
    Fill,
    Kernels,
    Library,
    Node,
    Step,
)

Body = tuple[Graph, list[Node], dict[int, int]]
"""A graph, what goes into it, and the handle of the loop that it is the body of, by its cell."""


class Replay:
    def __init__(self, device: Device, nodes: list[Node], table: int) -> None:
        """Nothing here touches the caller's arrays, so there is no write to undo."""
        self._device, self._table = device, table
        self.fills: list[Arguments] = []
        self._fills: list[tuple[int, Fill]] = []
        self._prepare(list(_steps(nodes)))
        self.stages = self._stages(nodes)
        """To be called in order."""

    def _prepare(self, steps: list[Step]) -> None:
        """Do ahead of the capture what happens only at a first use."""
        device = self._device
        calls = [call for it in steps if isinstance(it, Kernels) for call in it.calls]
        if any(isinstance(it, Fill) for it in steps):
            calls += control.samples(device.has_conditionals)
        device.load(calls)
        # A product writes only to the arena, which holds nothing between calls.
        for product, addresses, lane in {
            it.product: it for it in steps if isinstance(it, Library)
        }.values():
            product.launch(device, addresses, lane.scratch, device.current_stream())

    def _stages(self, nodes: list[Node]) -> list[Stage]:
        stages: list[Stage] = []
        for level in _levels(nodes):
            if not level[0].needs_host:
                stages.append(self._instantiate(level).launch)
                continue
            for step in (node.step for node in level):
                if isinstance(step, Conditional):
                    stages.append(partial(_drive, step.is_set, step.loops, self._stages(step.body)))
                else:
                    assert isinstance(step, Eager)
                    stages.append(step.run)
        return stages

    def _instantiate(self, nodes: list[Node]) -> Executable:
        root = Graph(self._device)
        # A body is captured after the graph around it, so no two captures are ever open.
        bodies: list[Body] = [(root, nodes, {})]
        while bodies:
            self._capture(*bodies.pop(), bodies)
        executable = Executable(root)
        self.fills += (executable.arguments(at, it.call, self._table) for at, it in self._fills)
        self._fills.clear()
        executable.upload(self._device.current_stream())
        return executable

    def _capture(
        self, graph: Graph, nodes: list[Node], loop: dict[int, int], bodies: list[Body]
    ) -> None:
        steps = [node.step for node in nodes]
        operations = (each for it in steps if isinstance(it, Control) for each in it.operations)
        decided = {it.cell for it in operations if it.code is Code.DECIDE}
        ends: dict[Node, Handles] = {}
        with graph.capture() as capture:
            conditionals = (it for it in steps if isinstance(it, Conditional))
            handles = loop | {it.cell: graph.condition() for it in conditionals}
            for node, step in zip(nodes, steps, strict=True):
                # A node that is missing is in an earlier graph.
                after = tuple(dict.fromkeys(at for it in node.after for at in ends.get(it, ())))
                if isinstance(step, Child):
                    ends[node] = (graph.add_child(step.graph, after),)
                elif isinstance(step, Conditional):
                    if step.cell not in decided:
                        again = Control(control.decide_by(step.cell, step.cell))
                        after = self._enqueue(capture, again, after, handles)
                    handle = handles[step.cell]
                    added, body = graph.add_conditional(handle, step.loops, after)
                    bodies.append((body, step.body, {step.cell: handle} if step.loops else {}))
                    ends[node] = (added,)
                else:
                    ends[node] = self._enqueue(capture, step, after, handles)

    def _enqueue(
        self, capture: Capture, step: Step, after: Handles, handles: dict[int, int]
    ) -> Handles:
        device, table, stream = self._device, self._table, capture.stream
        capture.follow(after)
        match step:
            case Kernels(calls, lane):
                for call in calls:
                    device.launch(call, table, lane.scratch, stream)
            case Library(product, addresses, lane):
                product.launch(device, addresses, lane.scratch, stream)
            case Control(operations):
                call = control.control_call(operations, handles, device.has_conditionals)
                device.launch(call, table, 0, stream)
            case Fill(call):
                device.launch(call, table, 0, stream)
                self._fills.append((capture.last_nodes()[0], step))
        return capture.last_nodes()


def capture_function(
    device: Device, function: Callable[[], object], kept: list[Memory]
) -> Child | str:
    """The work that a function puts on the current stream, or the reason why it cannot be a node.

    It gets a graph of its own, because a spoilt capture takes its whole graph with it.
    """
    graph, allocated = Graph(device), len(kept)
    try:
        with graph.capture() as capture, capture.stream, device.keeping_allocations(kept):
            function()
        reason = graph.why_not_a_child()
    except Exception as cause:
        # If the capture is not to blame, the function raises this again when it really runs.
        reason = f"capturing it raised {type(cause).__name__}: {cause}"
    if reason is None:
        return Child(graph)
    del kept[allocated:]
    return reason


def _steps(nodes: list[Node]) -> Iterator[Step]:
    for step in (node.step for node in nodes):
        yield step
        if isinstance(step, Conditional):
            yield from _steps(step.body)


def _levels(nodes: list[Node]) -> list[list[Node]]:
    """Alternating runs for the device and for the host, each node in the earliest that it can."""
    numbers: dict[Node, int] = {}
    levels: dict[int, list[Node]] = {}
    for node in nodes:
        earliest = max((numbers[it] for it in node.after), default=0)
        numbers[node] = earliest + (earliest % 2 != node.needs_host)
        levels.setdefault(numbers[node], []).append(node)
    return [levels[number] for number in sorted(levels)]


def _drive(
    is_set: Callable[[Stream], bool], loops: bool, stages: list[Stage], stream: Stream
) -> None:
    while is_set(stream):
        for stage in stages:
            stage(stream)
        if not loops:
            break
