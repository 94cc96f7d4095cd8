"""Engines to test with, a serial interpreter, and graphs with writes, views and control flow."""

import numpy as np
from hypothesis import strategies as st

import anabranch as ab
import plan_oracles

LOG = []


@ab.register_op("logged", pure=False)
def logged(value):
    LOG.append(value.tolist())
    return value + len(LOG)


def _assign(target, value):
    target[...] = value
    return target.copy()


FUNCTIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negative": np.negative,
    "less": np.less,
    "sum": np.sum,
    "identity": lambda value: value,
    "slice": lambda value: value[::-1],
    "assign": _assign,
    "assign_add": lambda target, value: _assign(target, target + value),
    "logged": logged,
}
VIEWS = ("identity", "slice")


def interpret(graph, arguments, *, copies_views=True, outer=None, functions=FUNCTIONS):
    """Runs every node of the graph in its serial order."""
    values = {**(outer or {}), **dict(zip(graph.inputs, arguments, strict=True))}

    def call(role, inputs):
        inner = node.subgraphs[role]
        return [np.array(it) for it in interpret(inner, inputs, outer=values, functions=functions)]

    for node in graph.sorted():
        inputs = [values[port] for port in node.inputs]
        if node.op in ("Const", "Variable"):
            values[node] = node.value
        elif node.op == "If":
            results = call("if_true" if inputs[0] else "if_false", inputs[1:])
            values.update(zip(node.outputs, results, strict=True))
        elif node.op == "While":
            inputs = [np.array(it) for it in inputs]
            while call("condition", inputs)[0]:
                inputs = call("body", inputs)
            values.update(zip(node.outputs, inputs, strict=True))
        elif node.op not in ("Data", "NoOp"):
            result = functions[node.op](*inputs)
            values[node] = np.array(result) if copies_views else np.asarray(result)
    return [values[port] for port in graph.outputs]


class Interpreter(ab.Engine):
    """Like most engines, it does not copy views."""

    def __init__(self, name, ops=(), *, functions=None, **options):
        self.name, self.ops, self.compiled = name, set(ops), []
        self.functions = FUNCTIONS | (functions or {})
        vars(self).update(options)

    def supports(self, node):
        return node.op in self.ops or node.name in self.ops

    def compile(self, graph):
        self.compiled.append(graph)
        return lambda *it: interpret(graph, it, copies_views=False, functions=self.functions)


class Remote:
    """A value on a device, which NumPy cannot read."""

    def __init__(self, array):
        self.array = array


class Device(Interpreter):
    device, uploads, downloads = "card", 0, 0

    def upload(self, array):
        self.uploads += 1
        return Remote(array.copy())

    def download(self, value):
        self.downloads += 1
        return value.array

    def compile(self, graph):
        function = super().compile(graph)
        return lambda *values: [Remote(it) for it in function(*(it.array for it in values))]


def chain(*ops, shape=(2,)):
    """x, and then one node of each op, called a, b, c and so on."""
    graph = ab.Graph()
    value = graph.input("x", shape, float)
    for name, op in zip("abcdefghijklmnopq", ops, strict=False):
        value = graph.add(op, [value], name=name)
    graph.outputs = [value]
    return graph


def members(partitioning):
    return [" ".join(it.nodes) for it in partitioning.partitions]


def random_edges(random, n):
    return plan_oracles.random_edges(np.random.default_rng(random.getrandbits(32)), n)


def random_graph(random, state, *, shares=True):
    """Of int64 vectors, so that results are exact. Every node is needed."""
    graph = ab.Graph()
    arrays = [state[:3], state[3:6], state[2:5] if shares else state[6:]]
    mutable = [graph.input("x", ("n",), int), graph.input("y", (3,), int)]
    mutable += [graph.variable(it) for it in arrays]
    _fill(random, graph, [*mutable, graph.constant([1, 2, 3])], mutable, 2)
    return graph


def _fill(random, graph, values, mutable, depth, results=None):
    values, made = list(values), []

    def pick():
        return random.choice(values[-3:] if random.random() < 0.6 else values)

    ops = ["add", "subtract", "multiply", "negative", *VIEWS, "assign", "assign_add", "logged"]
    for _ in range(random.randint(1, 2 + 6 * depth)):
        op = random.choice(ops * 2 + ["If", "While"] * bool(depth))
        if op == "If":
            test = graph.add("less", [graph.add("sum", [pick()]), graph.constant(9)])
            node = graph.add(op, [test, random.choice(mutable)])
            for role in ("if_true", "if_false"):
                inner = node.add_subgraph(role)
                operand = inner.input()
                _fill(random, inner, [*values, operand], [*mutable, operand], depth - 1, 1)
        elif op == "While":
            node = graph.add(op, [pick(), graph.constant(0)])
            test, body = node.add_subgraph("condition"), node.add_subgraph("body")
            test.input()
            test.outputs = [test.add("less", [test.input(), test.constant(2)])]
            _fill(random, body, [*values, body.input()], mutable, depth - 1, 1)
            body.outputs = [*body.outputs, body.add("add", [body.input(), body.constant(1)])]
        else:
            first = random.choice(mutable) if op.startswith("assign") else pick()
            is_unary = op in ("negative", "logged", *VIEWS)
            attributes = {"steps": -1} if op == "slice" else {}
            if random.random() < 0.1:
                attributes["stream"] = random.choice("st")
            elif random.random() < 0.2 and op not in VIEWS:
                attributes["together"] = random.choice("gh")
            elif random.random() < 0.05:
                attributes["engine"] = "reference"
            after = [pick().node] if random.random() < 0.15 else []
            inputs = [first] if is_unary else [first, pick()]
            node = graph.add(op, inputs, attributes=attributes, after=after)
        values.append(node)
        made.append(node)
    graph.outputs = [pick() for _ in range(results or random.randint(1, 3))]
    graph.targets = random.sample(made, len(made))


def random_engines(random, kind=Interpreter):
    def engine(name):
        ops = [op for op in (*FUNCTIONS, "If", "While") if random.random() < 0.65]
        least = random.choice([1, 1, 2, 3])
        options = {"min_size": least, "max_size": random.choice([None, None, least + 1])}
        options |= {"connected": random.random() < 0.3, "transfer_cost": random.choice([0, 0.01])}
        made = kind(name, ops, **options)
        made.cost = lambda node: len(node.name) % 3
        return made

    return [engine(name) for name in "AB"[: random.randint(1, 2)]]


seeds = st.integers(0, 2**32)
