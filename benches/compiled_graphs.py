"""Measure what `compile` adds to `jit`, and what repeating a step inside one call saves."""

import time

import numpy as np

import anabranch as ab
from benches.tables import Target, format_seconds, print_table, print_targets
from benches.timing import time_interleaved

STEPS = 1000
CHAIN = 100_000


def descend(w: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    residual = w * x - y
    w -= residual * x * 0.01
    return residual


def descent_graph(weights: np.ndarray) -> ab.Graph:
    graph = ab.Graph()
    w, x, y = graph.variable(weights), graph.input("x"), graph.input("y")
    residual = graph.add("subtract", [graph.add("multiply", [w, x]), y])
    change = graph.add("multiply", [graph.add("multiply", [residual, x]), graph.constant(0.01)])
    graph.outputs, graph.targets = [residual], [graph.add("assign_subtract", [w, change])]
    return graph


def measure_chain() -> float:
    graph = ab.Graph()
    value, one = graph.input("x", (), int), graph.constant(1)
    for _ in range(CHAIN):
        value = graph.add("add", [value, one])
    graph.outputs = [value]
    start = time.perf_counter()
    if ab.compile(graph).run({"x": 0}) != [CHAIN]:
        raise SystemExit("The chain gave a wrong sum")
    return time.perf_counter() - start


def main() -> None:
    w, x, y = np.zeros(8), np.ones(8), np.ones(8)
    program, jitted, feeds = ab.compile(descent_graph(w)), ab.jit(descend), {"x": x, "y": y}
    calls = {
        "program.run": lambda: program.run(feeds),
        "jit": lambda: jitted(w, x, y),
        "numpy": lambda: descend(w, x, y),
        f"program.run(steps={STEPS})": lambda: program.run(feeds, steps=STEPS),
    }
    for call in calls.values():
        call()
    times = time_interleaved(calls, batch=100)
    times[f"compile and first run of {CHAIN:,} chained additions"] = measure_chain()
    print_table(("Call", "Time"), ((name, format_seconds(it)) for name, it in times.items()))
    ratio = times["program.run"] / times["numpy"]
    print_targets(
        [Target("a tiny step takes no longer than in NumPy", f"{ratio:.2f}x", ratio <= 1)]
    )


if __name__ == "__main__":
    main()
