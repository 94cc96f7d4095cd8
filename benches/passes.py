"""Time and memory of all the graph passes, from verifying to the finished Plan.

Graphs are built straight in the IR, since tracing a million ops would take longer than planning
them. Each is planned in a process of its own, whose peak memory includes the graph itself.
"""

import argparse
import random
import resource
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from anabranch import _native, ops
from anabranch.engines import reference
from benches.tables import print_table

View = tuple[Any, ...]


class Builder:
    """Square float64 matrices of a few sizes."""

    def __init__(self) -> None:
        self.graph = _native.Graph(ops.table())
        self.nodes = 0

    def array(self, n: int, storage: str | None = None) -> View:
        buffer = self.graph.add_buffer(8 * n * n)
        if storage is not None:
            self.graph.set_buffer(buffer, storage, 8 * n * n, 8)
        return buffer, "float64", 0, (), (n, n), (8 * n, 8)

    def apply(self, op: str, *inputs: View, out: View | None = None) -> View:
        out = out or self.array(inputs[0][4][0])
        if op == "matmul":
            self.graph.add_node(op, None, 0, inputs, [out], 0)
        else:
            self.graph.add_node("elementwise", op, 0, inputs, [out], 0)
        self.nodes += 1
        return out

    def total(self, values: list[View]) -> None:
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=False)
            values = [self.apply("add", *pair) for pair in pairs] + values[len(values) & ~1 :]
        self.apply("negative", values[0], out=self.array(values[0][4][0], "output"))


def transposed(view: View) -> View:
    return (*view[:5], view[5][::-1])


def chain(builder: Builder, size: int) -> None:
    value = weights = builder.array(64, "input")
    while builder.nodes < size:
        value = builder.apply("tanh", builder.apply("matmul", value, weights))
    builder.total([value])


def fan(builder: Builder, size: int) -> None:
    source = builder.array(64, "input")
    arms = (builder.array(64, "input") for _ in range(size // 3))
    builder.total([builder.apply("tanh", builder.apply("matmul", source, arm)) for arm in arms])


def scattered(builder: Builder, size: int) -> None:
    choose = random.Random(0)
    values = {n: deque([builder.array(n, "input")], maxlen=200) for n in (16, 32, 64, 96)}
    unread: dict[int, dict[View, None]] = {n: {} for n in values}
    while builder.nodes + sum(map(len, unread.values())) < size:
        n = choose.choice(list(values))
        inputs = [values[n][-1 - int(choose.expovariate(0.05)) % len(values[n])] for _ in "ab"]
        values[n].append(builder.apply(choose.choice(["add", "multiply", "matmul"]), *inputs))
        unread[n][values[n][-1]] = None
        for view in inputs:
            unread[n].pop(view, None)
    for views in unread.values():
        builder.total(list(views))


def training(builder: Builder, size: int) -> None:
    layers, value = [], builder.array(64, "input")
    for _ in range(size // 7):
        weights = builder.array(64, "input")
        output = builder.apply("tanh", builder.apply("matmul", value, weights))
        layers.append((value, weights, output))
        value = output
    for source, weights, output in reversed(layers):
        local = builder.apply("multiply", value, builder.apply("square", output))
        step = builder.apply("matmul", transposed(source), local)
        value = builder.apply("matmul", local, transposed(weights))
        builder.apply("subtract", weights, step, out=weights)


SHAPES: dict[str, Callable[[Builder, int], None]] = {
    "chain": chain,
    "wide fan": fan,
    "random": scattered,
    "training": training,
}


def measure(shape: str, size: int, streams: int | None) -> list[str]:
    builder = Builder()
    SHAPES[shape](builder, size)
    start = time.perf_counter()
    plan = builder.graph.plan(0, (streams, None, None, False, None), reference.evaluate)
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    waste = plan.arena_bytes / plan.lower_bound_bytes
    return [f"{seconds:.2f} s", f"{megabytes:,.0f} MiB", str(plan.streams), f"{waste:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--streams", type=int, help="the most streams; by default, automatic")
    options = parser.parse_args()
    rows = []
    for size in options.sizes:
        for shape in options.shapes:
            with ProcessPoolExecutor(1) as process:
                figures = process.submit(measure, shape, size, options.streams).result()
            rows.append([shape, f"{size:,}", *figures])
    print_table(["Graph", "Ops", "Time", "Peak memory", "Streams", "Arena over bound"], rows)


if __name__ == "__main__":
    main()
