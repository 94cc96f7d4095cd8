"""A third-party engine: it runs arithmetic as one generated Python function, and fuses a*b + c."""

from collections.abc import Callable

import numpy as np

import anabranch as ab

FORMS = {"add": "{} + {}", "multiply": "{} * {}", "muladd": "{} * {} + {}"}


@ab.register_engine
class Arithmetic(ab.Engine):
    name = "arithmetic"

    def supports(self, node: ab.types.Node) -> bool:
        return node.op in FORMS

    def cost(self, node: ab.types.Node) -> float:
        return super().cost(node) / 2

    def rewrite(self, graph: ab.Graph) -> None:
        for node in graph.nodes("add"):
            product, addend = node.inputs
            if product.node.op == "multiply" and len(product.consumers) == 1:
                graph.replace(node, graph.add("muladd", [*product.node.inputs, addend]))
                graph.remove(product.node)

    def compile(self, graph: ab.Graph) -> Callable:
        names = {node: f"v{number}" for number, node in enumerate(graph)}
        constants = {names[node]: node.value for node in graph.nodes("Const")}
        lines = [f"def run({', '.join(names[node] for node in graph.inputs)}):"]
        for node in (node for node in graph.sorted() if node.op in FORMS):
            lines.append(f"{names[node]} = {FORMS[node.op].format(*map(names.get, node.inputs))}")
        lines.append(f"return [{', '.join(names[port] for port in graph.outputs)}]")
        exec("\n    ".join(lines), constants)
        return constants["run"]


graph = ab.Graph("gate")
x = graph.input("x", ("n",), float)
scaled = graph.add("add", [graph.add("multiply", [x, x]), graph.constant(1.0)], name="scaled")
graph.outputs = [graph.add("multiply", [scaled, graph.add("tanh", [scaled], name="gate")])]

program = ab.compile(graph, engines=["arithmetic"], check=True)
feeds = {"x": np.arange(3.0)}
print(program.run(feeds)[0], program.explain(feeds), sep="\n")
