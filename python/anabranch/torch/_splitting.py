"""Shares an ATen graph of known shapes out between compiled programs and torch."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.operator_support import create_op_support

from anabranch import compiling
from anabranch.report import Fallback, Report
from anabranch.torch import _cuda
from anabranch.torch._aten import Translation, is_view, refusal
from anabranch.torch._aten.translation import compiled_for, memory_order
from anabranch.torch._crossing import as_array, thread_pauser
from anabranch.torch._fusing import schedule
from anabranch.torch._partitioner import CapabilityBasedPartitioner


class Compiled:
    """One partition. Its results have the strides that torch expects of them."""

    def __init__(
        self,
        name: str,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        device: Any,
        options: Mapping[str, Any],
    ) -> None:
        translation = Translation(name, device)
        for node in nodes:
            translation.add(node)
        values, graph, members = translation.values, translation.graph, set(nodes)
        examples = [it.meta["val"] for it in outputs]
        # A program's outputs are in C order, so each leaves with its axes in memory order.
        graph.outputs = [
            values[node].permute(memory_order(example)).port
            for node, example in zip(outputs, examples, strict=True)
        ]
        self.inputs = [node for node in values if node not in members]
        self.report: Report | None = None
        self._names = [it.name for it in graph.inputs]
        self._layouts = [(tuple(it.shape), it.stride()) for it in examples]
        self._dtypes, self._device = [it.dtype for it in examples], device
        self._program = compiling.compile(graph, device=str(device), **options)
        self._pause = thread_pauser()

    def run(self, *tensors: Any) -> list[Any]:
        if self._device.type == "cuda":
            with (visit := _cuda.Visit(self._device)).entered():
                arrays = self._program.run(self._feeds(map(visit.as_array, tensors)))
            results = zip(arrays, self._dtypes, self._layouts, strict=True)
            return [visit.as_tensor(array, dtype, *layout) for array, dtype, layout in results]
        feeds = self._feeds(map(as_array, tensors))
        if self._pause:
            self._pause()
        pairs = zip(map(torch.from_numpy, self._program.run(feeds)), self._layouts, strict=True)
        # In place, since autograd has stricter rules for a view.
        return [tensor.as_strided_(*layout) for tensor, layout in pairs]

    def _feeds(self, arrays: Iterable[Any]) -> dict[str, Any]:
        feeds = dict(zip(self._names, arrays, strict=True))
        if self.report is None:
            self.report = self._program.explain(feeds)
        return feeds


def split(
    module: GraphModule, name: str, options: Mapping[str, Any]
) -> tuple[GraphModule, list[Compiled], list[Fallback]]:
    """A module that calls the compiled partitions, and runs the other nodes as they are."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    device = compiled_for(node.meta.get("val") for node in calls)
    reasons = _reasons(calls, device)
    support = create_op_support(lambda _, node: reasons.get(node, "") is None)
    partitions = CapabilityBasedPartitioner(module, support, True).propose_partitions()

    graph, copies, programs = Graph(), dict[Node, Node](), list[Compiled]()
    for position, nodes in schedule(module, [it.nodes for it in partitions]):
        outputs, in_torch = ([], nodes) if position is None else _exports(nodes)
        if outputs:
            programs.append(Compiled(f"{name}_{len(programs)}", nodes, outputs, device, options))
            call = graph.call_function(programs[-1].run, (*map(copies.get, programs[-1].inputs),))
            for at, output in enumerate(outputs):
                copies[output] = graph.call_function(operator.getitem, (call, at))
        for node in in_torch:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    fallbacks = [
        Fallback(op=str(node.target), reason=reason, location=f"node '{node.name}'")
        for node, reason in reasons.items()
        if reason is not None and node.target is not operator.getitem
    ]
    return GraphModule(module, graph), programs, fallbacks


def _reasons(calls: Sequence[Node], device: Any) -> dict[Node, str | None]:
    reasons: dict[Node, str | None] = {}
    for node in calls:
        is_item = node.target is operator.getitem
        reasons[node] = (
            reasons.get(node.args[0], "it is an input") if is_item else refusal(node, device)
        )
    return reasons


def _exports(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The results that others need of a partition, and the views that torch then takes.

    A view never leaves a program. Taken again outside, it costs no copy and aliases as it should.
    """
    inside = set(nodes)
    outputs, views = [], []
    for node in reversed(nodes):
        if inside.issuperset(node.users):
            continue
        if is_view(node):
            inside.remove(node)
            views.append(node)
        else:
            outputs.append(node)
    return outputs[::-1], views[::-1]
