"""What ten times the size costs, at each door: in CPU time, from nothing to the first result.

Each size runs in a process of its own, after a warm-up, and with an empty cache of kernels.
"""

import argparse
import linecache
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import anabranch as ab
from benches import shapes
from benches.tables import Target, format_ratio, format_seconds, print_table, print_targets

Work = Callable[[], object]
MOST_RATIO = 15
"""About ten, with room for a logarithm and for falling out of the processor's caches."""

X = np.linspace(0, 1, 16)
CASES: dict[str, tuple[Callable[[int], Work], int]] = {}


def case(name: str, size: int) -> Callable[[Callable[[int], Work]], None]:
    """The function prepares work of a size, which is timed at `size` and at ten times that."""
    return lambda prepare: CASES.__setitem__(name, (prepare, size))


def first_call(lines: list[str], *arguments: Any) -> Work:
    text, name = "\n ".join(["def program(x):", *lines]), f"<{len(lines)} lines>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace := {"np": np})
    return lambda: ab.jit(namespace["program"], strict=True)(*arguments or [X.copy()])


@case("jit: lines of arithmetic", 500)
def _(size: int) -> Work:
    return first_call(["x = x * 0.5 + 1"] * size + ["return x"])


@case("jit: unrolled stencil steps", 300)
def _(size: int) -> Work:
    return first_call([f"for _ in [0] * {size}:", " x[1:-1] = (x[2:] + x[:-2]) / 2"])


@case("jit: writes to rows of one array", 500)
def _(size: int) -> Work:
    lines = [f"for i in list(range(1, {size})):", " x[i] += x[i - 1]"]
    return first_call(lines, np.zeros((size, 4)))


@case("jit: arguments, all updated", 300)
def _(size: int) -> Work:
    return first_call(["for it in x:", " it *= 0.5"], [X.copy() for _ in range(size)])


@case("jit: results", 300)
def _(size: int) -> Work:
    return first_call([f"return [x + i for i in range({size})]"])


@case("jit: pieces of a concatenation", 300)
def _(size: int) -> Work:
    return first_call([f"return np.concatenate([x + i for i in range({size})]) * 2"])


@case("jit: fallbacks", 200)
def _(size: int) -> Work:
    return first_call([f"for _ in [0] * {size}:", " x = np.sort(-x)", "return x"])


@case("jit: branches in a row", 30)
def _(size: int) -> Work:
    return first_call(["if x[0] > 0.5:", " x = x - 1", "else:", " x = x + 1"] * size + ["return x"])


@case("jit: loops in a row", 20)
def _(size: int) -> Work:
    return first_call(["for i in range(1, len(x)):", " x[i] += x[i - 1]"] * size)


@case("jit: loops in a row that must be unrolled", 8)
def _(size: int) -> Work:
    loop = ["for i in range(5):", " seen.append(x * i)"]
    return first_call(["seen = []", *loop * size, "return sum(seen)"])


@case("jit: statements in a loop", 30)
def _(size: int) -> Work:
    return first_call(["for i in range(1, len(x)):", *[" x[i] = x[i] * 0.5 + x[i - 1]"] * size])


@case("jit: variables that a loop carries", 20)
def _(size: int) -> Work:
    names = [f"s{it}" for it in range(size)]
    body = [f" {name} += v * {at}" for at, name in enumerate(names)]
    return first_call(
        [" = ".join([*names, "0.0"]), "for v in x:", *body, f"return {', '.join(names)}"]
    )


@case("jit: nested branches", 6)
def _(size: int) -> Work:
    lines = [" " * at + it for at in range(size) for it in (f"if x[0] < {at + 1}:", " x = x + 0.5")]
    return first_call([*lines, "return x"])


def network(size: int) -> ab.Graph:
    graph = ab.Graph()
    values = [graph.input("x", X.shape, X.dtype)]
    for sources in shapes.local(size)[:, 0].reshape(-1, 2).tolist():
        values.append(graph.add("maximum", [values[it] for it in sources]))
    graph.outputs = [graph.add("concatenate", values[-50:])]
    return graph


def chain(size: int) -> ab.Graph:
    graph = ab.Graph()
    value = graph.input("x")
    for _ in range(size // 2):
        value = graph.add("add", [value, graph.constant(X)])
    graph.outputs = [value]
    return graph


@case("Graph: build, infer and sort", 10_000)
def _(size: int) -> Work:
    return lambda: ((graph := network(size)).infer(), graph.sort("dfs"))


@case("Graph: to text and back", 10_000)
def _(size: int) -> Work:
    graph = network(size)
    return lambda: ab.Graph.parse(str(graph))


@case("compile: a chain with constants", 2000)
def _(size: int) -> Work:
    graph = chain(size)
    return lambda: ab.compile(graph).run({"x": X})


@case("save and load", 2000)
def _(size: int) -> Work:
    program, path = ab.compile(chain(size)), Path(os.environ["ANABRANCH_CACHE_DIR"], "saved")
    return lambda: (program.save(path), ab.load(path))


@case("ONNX: a chain with initialisers", 500)
def _(size: int) -> Work:
    from onnx.parser import parse_model

    weights = ", ".join(f"double[1] w{it} = {{{it}}}" for it in range(size))
    nodes = " ".join(f"v{it + 1} = Add(v{it}, w{it})" for it in range(size))
    header = f'<ir_version: 10, opset_import: ["": 18]> g (double[16] v0) => (double[16] v{size})'
    model = parse_model(f"{header} <{weights}> {{ {nodes} }}")
    return lambda: ab.compile(model).run({"v0": X})


@case("Recorder: record, plan and run", 5000)
def _(size: int) -> Work:
    def work() -> None:
        recorder, rows = ab.Recorder(), np.zeros((size, 16))
        for number in range(1, size):
            block = recorder.block(16)
            recorder.add(np.negative, reads=[rows[number // 2]], writes=[block])
            recorder.add(np.negative, reads=[block], writes=[rows[number]])
        recorder.run()

    return work


@case("plan.schedule: a training step", 10_000)
def _(size: int) -> Work:
    edges = shapes.training(size)
    return lambda: ab.plan.schedule(size, edges, np.ones(size, int))


def measure(name: str, factor: int) -> float:
    prepare, size = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANABRANCH_CACHE_DIR"] = folder
        ab.jit(lambda x: -x)(X)
        prepare(max(size // 100, 2) * 2)()
        work = prepare(size * factor)
        start = time.process_time()
        work()
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    words, ratios = parser.parse_args().words or [""], {}

    def row(name: str) -> list[str]:
        times = []
        for factor in (1, 10):
            with ProcessPoolExecutor(1) as process:
                times.append(process.submit(measure, name, factor).result())
        ratios[name] = times[1] / times[0]
        return [
            name,
            f"{CASES[name][1]:,}",
            *map(format_seconds, times),
            format_ratio(ratios[name]),
        ]

    names = [name for name in CASES if any(word in name for word in words)]
    print_table(["Case", "Size", "Time", "At ten times the size", "Ratio"], map(row, names))
    worst = max(ratios, key=ratios.__getitem__)
    measured = f"{format_ratio(ratios[worst])} ({worst})"
    print_targets(
        [
            Target(
                f"Ten times the size: at most {MOST_RATIO}x", measured, ratios[worst] <= MOST_RATIO
            )
        ]
    )


if __name__ == "__main__":
    main()
