"""A recording and its plan as text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from anabranch.recorder._buffers import Block, is_array
from anabranch.recorder._plan import RecorderPlan


def table(plan: RecorderPlan, mode: str, dirty: bool) -> str:
    graph = plan._graph
    labels = [_label(entry.buffer, number) for number, entry in enumerate(graph.buffers)]

    def label(buffer: Any) -> str:
        number = graph.find(buffer)
        return repr(buffer) if number is None else labels[number]

    def listing(buffers: Iterable[Any]) -> str:
        return ", ".join(map(label, buffers))

    stream_of = {op: number for number, ops in enumerate(plan.streams) for op in ops}
    senders = defaultdict(list)
    for sender, receiver in plan.events:
        senders[receiver].append(sender)
    ops = [["op", "name", "reads", "writes", "successors", "frees", "stream", "waits for"]]
    for op in plan.order:
        node = graph.nodes[op]
        declared = [str(op), node.name, listing(node.reads), listing(node.writes)]
        planned = [listing(plan.freed[op]), str(stream_of[op]), _numbers(senders[op])]
        ops.append([*declared, _numbers(node.successors), *planned])

    leaves = set(graph.analysis.leaves())
    buffers = [["buffer", "is", "kind", "uses", "leaf"]] + [
        [
            labels[number],
            _description(it.buffer),
            it.kind,
            str(it.uses),
            "yes" if number in leaves else "",
        ]
        for number, it in enumerate(graph.buffers)
    ]
    edges = [["edge", "hazard", "buffer"]] + [
        [f"{source} -> {target}", hazard, "" if region is None else labels[region]]
        for source, target, region, hazard in graph.analysis.edges()
    ]
    summary = [
        ["mode", mode],
        ["dirty", "yes" if dirty else "no"],
        ["start nodes", _numbers(graph.start_nodes)],
        ["arena", f"{plan.arena_bytes} bytes"],
        ["lower bound", f"{plan.lower_bound_bytes} bytes"],
        ["all blocks", f"{plan.block_bytes} bytes"],
    ]
    return "\n\n".join(map(_aligned, (summary, ops, buffers, edges)))


def _label(buffer: Any, number: int) -> str:
    if isinstance(buffer, Block):
        named = buffer.name and buffer._whole is None
        return str(buffer.name) if named else f"{buffer.name or 'block'}#{number}"
    return f"array#{number}" if is_array(buffer) else repr(buffer)


def _description(buffer: Any) -> str:
    if isinstance(buffer, Block):
        return f"{'kept ' * buffer._storage.keep}block {buffer.dtype}{list(buffer.shape)}"
    if isinstance(buffer, np.ndarray):
        return f"array {buffer.dtype}{list(buffer.shape)}"
    return "device array" if is_array(buffer) else "key"


def _numbers(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    # One op with thousands of successors must not widen every line.
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
