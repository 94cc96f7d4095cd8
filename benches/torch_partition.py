"""Partitioning fx graphs, beside torch.fx: `python -m benches.torch_partition`.

torch.fx is slow on the 48 layers, so it runs once. `--without-torch` leaves it out.
"""

import argparse
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.fx.passes.infra import partitioner as theirs
from torch.fx.passes.operator_support import create_op_support

from anabranch.torch import CapabilityBasedPartitioner
from benches import torch_models
from benches.tables import Target, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

aten = torch.ops.aten
UNSUPPORTED = {aten.softmax.int, aten.layer_norm.default}
SUPPORT = create_op_support(
    lambda _, node: node.op == "call_function" and node.target not in UNSUPPORTED
)


def exported_gpt2(layers: int) -> fx.GraphModule:
    model, tokens = torch_models.gpt2(32, 1, 8, layers, attn_implementation="eager")
    return torch.export.export(model.eval(), (tokens,)).graph_module


def random_graph(size: int, writes: bool) -> fx.GraphModule:
    """Each node reads recent ones. A tenth are unsupported, and a tenth may write in place."""
    rng, graph = random.Random(0), fx.Graph()
    values = [graph.placeholder("x")]
    for _ in range(size - 2):
        a, b, draw = rng.choice(values[-3:]), rng.choice(values[-20:]), rng.random()
        if draw < 0.1:
            values.append(graph.call_function(aten.softmax.int, (a, 0)))
        else:
            op = aten.add_.Tensor if writes and draw < 0.2 else aten.add.Tensor
            values.append(graph.call_function(op, (a, b)))
    graph.output(values[-1])
    return fx.GraphModule({}, graph)


def propose(kind: type, module: fx.GraphModule) -> list[Any]:
    partitions: list[Any] = kind(module, SUPPORT, True).propose_partitions()
    return partitions


def time_once(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def time_ours(module: fx.GraphModule) -> tuple[float, int]:
    """The time to propose, and the number of partitions."""
    call = partial(propose, CapabilityBasedPartitioner, module)
    return time_interleaved({"ours": call})["ours"], len(call())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-torch", action="store_true")
    arguments = parser.parse_args()
    gpt2 = exported_gpt2(48)
    modules = {
        "GPT-2, 48 layers": gpt2,
        "random": random_graph(40_000, writes=False),
        "random, with writes": random_graph(40_000, writes=True),
    }
    ours = {name: time_ours(module) for name, module in modules.items()}
    print_table(
        ("Graph", "Nodes", "Partitions", "Time"),
        (
            (name, f"{len(modules[name].graph.nodes):,}", f"{count:,}", format_seconds(seconds))
            for name, (seconds, count) in ours.items()
        ),
    )
    large = ours["random"][0]
    targets = [Target("40,000 fx nodes in under 0.14 s", format_seconds(large), large < 0.14)]
    if not arguments.without_torch:
        seconds, partitions = time_once(lambda: propose(theirs.CapabilityBasedPartitioner, gpt2))
        proposing, count = ours["GPT-2, 48 layers"]
        ratio = seconds / proposing
        measured = f"{ratio:,.0f}x: torch.fx takes {format_seconds(seconds)}"
        targets += [
            Target("GPT-2 at least 500x as fast as torch.fx", measured, ratio >= 500),
            Target(
                "No more partitions", f"{count} and {len(partitions)}", count <= len(partitions)
            ),
        ]
    print_targets(targets)
    fusing, _ = time_once(CapabilityBasedPartitioner(gpt2, SUPPORT, True).partition_and_fuse)
    print(f"partition_and_fuse on GPT-2: {format_seconds(fusing)}")


if __name__ == "__main__":
    main()
