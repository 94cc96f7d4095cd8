"""Random graphs of writes and impure ops, against an interpreter that runs every node in order."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import anabranch as ab

LOG = []


def accumulate(total, x):
    total += 2 * x[::-1]
    return total


MEANINGS = {
    "subtract": np.subtract,
    "less": np.less,
    "sum": np.sum,
    "identity": lambda x: x,
    "slice": lambda x: x[::-1],
    "assign": lambda variable, x: np.positive(x, out=variable),
    "assign_add": lambda variable, x: np.add(variable, x, out=variable),
    "effects.accumulate": accumulate,
    "effects.fused": accumulate,
    "effects.tick": lambda x: LOG.append(x.tolist()) or x + len(LOG),
}
ab.register_op("effects.accumulate", accumulate, writes=[0])
ab.register_op("effects.fused", accumulate, writes=[0], kernels={"cpu": accumulate})
ab.register_op("effects.tick", MEANINGS["effects.tick"], pure=False)
WRITERS = ["assign", "assign_add", "effects.accumulate", "effects.fused"]
OTHERS = ["subtract", "identity", "slice", "effects.tick"]
NOTES = [{}, {}, {}, {"stream": "a"}, {"stream": "b"}, {"engine": "reference"}]


def extend(graph, chance, values, variables, depth=0):
    """Adds nodes, and returns one of the values."""
    values = list(values)

    def pick():
        return chance.choice(values + variables)

    for _ in range(chance.randint(0, 3) if depth else 8):
        op = chance.choice(WRITERS + OTHERS + ["If", "While"] * (depth < 2))
        if op == "If":
            predicate = graph.add("less", [graph.add("sum", [pick()]), graph.constant(3)])
            node = graph.add("If", [predicate, pick()])
            for arm in map(node.add_subgraph, ("if_true", "if_false")):
                arm.outputs = [extend(arm, chance, [*values, arm.input()], variables, depth + 1)]
        elif op == "While":
            node = graph.add("While", [pick(), graph.constant(chance.randint(0, 2))])
            test, body = map(node.add_subgraph, ("condition", "body"))
            test.input()
            test.outputs = [test.add("less", [test.constant(0), test.input()])]
            state = extend(body, chance, [*values, body.input()], variables, depth + 1)
            body.outputs = [state, body.add("subtract", [body.input(), body.constant(1)])]
        else:
            first = [chance.choice(variables)] if op in WRITERS else [pick()] * (op == "subtract")
            attributes = chance.choice(NOTES) | ({"steps": -1} if op == "slice" else {})
            node = graph.add(op, [*first, pick()], attributes=attributes)
        values.append(node)
    return pick()


def interpret(graph, arguments, values):
    values.update(zip(graph.inputs, arguments, strict=True))
    for node in graph:
        inputs, inner = [values[it] for it in node.inputs], node.subgraphs
        if node.op in ("Const", "Variable"):
            values[node] = node.value
        elif node.op == "If":
            arm = inner["if_true" if inputs[0] else "if_false"]
            (values[node],) = interpret(arm, inputs[1:], values)
        elif node.op == "While":
            state = [np.array(it) for it in inputs]
            while interpret(inner["condition"], state, values)[0]:
                state = interpret(inner["body"], state, values)
            values[node] = state[0]
        elif node.op != "Data":
            values[node] = np.array(MEANINGS[node.op](*inputs))
    return [np.array(values[it]) for it in graph.outputs]


@settings(max_examples=settings.default.max_examples // 2)
@given(st.integers(0, 2**32), st.integers(1, 2), st.booleans(), st.booleans())
def test_no_effect_is_lost_or_moved(seed, steps, check, prunes):
    graph, states, x = ab.Graph(), np.empty((2, 3), int), np.array([4, 0, 1])
    values = [graph.input("x", ["n"], int), graph.constant([3, 1, 2])]
    graph.outputs = [extend(graph, random.Random(seed), values, list(map(graph.variable, states)))]

    def outcome(run):
        states[...] = [1, 2, 3], [0, -1, 5]
        LOG.clear()
        return run()[0].tolist(), states.tolist(), list(LOG)

    expected = outcome(lambda: [interpret(graph, [x], {}) for _ in range(steps)][-1])
    if prunes:
        graph.prune()
    assert outcome(lambda: ab.compile(graph, check=check).run({"x": x}, steps=steps)) == expected
