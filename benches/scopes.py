"""Measure scope fusion on TensorFlow's InceptionV3, and on long chains of layers.

ANABRANCH_CORPUS names the folder that has tensorflow/InceptionV3.meta.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import anabranch as ab
from anabranch.scopes import Pattern, Replacement, rewrite, tree
from anabranch.scopes._passes import Selection
from anabranch.types import ScopeMatch
from benches.tables import Target, format_seconds, print_table, print_targets

BATCH_NORM = Pattern(
    suffix="BatchNorm",
    ops={"FusedBatchNorm": 1},
    attributes={"FusedBatchNorm": {"is_training": False}},
)


def load_tensorflow(corpus: Path) -> ab.Graph:
    """Its names, ops, edges and boolean attributes. Constants are left without values."""
    from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

    contents = (corpus / "tensorflow/InceptionV3.meta").read_bytes()
    protos, graph = MetaGraphDef.FromString(contents).graph_def.node, ab.Graph("InceptionV3")
    for proto in protos:
        flags = {key: it.b for key, it in proto.attr.items() if it.HasField("b")}
        if proto.op == "Const":
            graph.constant(0, name=proto.name)
        else:
            graph.add(proto.op, name=proto.name, attributes=flags)
    for proto in protos:
        graph[proto.name].inputs = [it for it in proto.input if not it.startswith("^")]
        graph[proto.name].after = [it[1:] for it in proto.input if it.startswith("^")]
    return graph


def fuse_batch_norm(match: ScopeMatch) -> Replacement:
    """One op that takes the variables themselves."""
    inputs = {
        "FusedBatchNorm": [0],
        "BatchNorm/ReadVariableOp": [1],
        "FusedBatchNorm/ReadVariableOp": [2],
        "FusedBatchNorm/ReadVariableOp_1": [3],
    }
    return Replacement("BatchNorm", inputs=inputs, outputs={"FusedBatchNorm": [0]})


def softmaxes(count: int) -> ab.Graph:
    graph, along = ab.Graph(), {"axis": -1, "keepdims": True}
    x = graph.input("x", (2, 3), "float32")
    for _ in range(count):
        shifted = graph.add("subtract", [x, graph.add("max", [x], attributes=along)])
        powers = graph.add("exp", [shifted])
        x = graph.add("divide", [powers, graph.add("sum", [powers], attributes=along)])
    graph.outputs = [x]
    return graph


def least_seconds(call: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    rows, targets = [], []
    for graph in map(softmaxes, (2_000, 20_000)):
        seconds = least_seconds(lambda it=graph: Selection(True).make_composites(it.copy()), 2)  # type: ignore[misc]
        rows.append([f"all built-in passes, {len(graph):,} nodes", format_seconds(seconds)])
    if corpus := os.environ.get("ANABRANCH_CORPUS"):
        graph = load_tensorflow(Path(corpus))
        count = len(tree(graph).find(BATCH_NORM))
        seconds = least_seconds(lambda: tree(graph).find(BATCH_NORM))
        label = f"finding {count} batch norms among {len(graph):,} nodes"
        rows.append([label, format_seconds(seconds)])
        targets.append(
            Target("Found by scope in under 50 ms", format_seconds(seconds), seconds < 0.05)
        )
        ab.register_scope_pass("inception", BATCH_NORM, fuse_batch_norm)
        seconds = least_seconds(lambda: rewrite(graph))
        rows.append(["copying that graph, and replacing them", format_seconds(seconds)])
    else:
        print("InceptionV3 is left out, since ANABRANCH_CORPUS is not set")
    print_table(["", "time"], rows)
    print_targets(targets)


if __name__ == "__main__":
    main()
