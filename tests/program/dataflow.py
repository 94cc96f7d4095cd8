"""Random graphs in the dataflow form, and an interpreter for them that passes dead tokens."""

import functools
from typing import NamedTuple

import numpy as np

import anabranch as ab

DEAD = object()
FUNCTIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "bitwise_xor": np.bitwise_xor,
    "less": np.less,
    "sum": np.sum,
    "identity": np.asarray,
    "LoopCond": np.asarray,
    "NextIteration": np.asarray,
}


def interpret(graph, feeds, loops):
    """The outputs, and the total that was added to the variable. A token's tag is the trip of each
    loop that it is in; `loops` has the NextIteration nodes and the LoopCond of each Exit's loop.
    """
    added = []

    def token(port, tag):
        result = fire(port.node, tag)
        if port.node.op == "Switch" and result is not DEAD and port in port.node.outputs:
            return result[0] if bool(result[1]) == (port == port.node.outputs[1]) else DEAD
        return result

    @functools.cache
    def fire(node, tag):
        if node.op == "Enter":
            return token(node.inputs[0], tag[:-1])
        if node.op == "Exit":
            ends, condition = loops[node]
            for trip in range(100):
                goes_on = fire(condition, (*tag, trip))
                if goes_on is DEAD or not goes_on:
                    return token(node.inputs[0], (*tag, trip))
                for end in ends:
                    fire(end, (*tag, trip))
        if node.op == "Merge" and node.inputs[1].node.op == "NextIteration":
            *outer, trip = tag
            return token(node.inputs[1], (*outer, trip - 1)) if trip else token(node.inputs[0], tag)
        values = [token(port, tag) for port in node.inputs]
        if node.op == "Merge":
            live = [value for value in values if value is not DEAD]
            assert len(live) <= 1
            return live[0] if live else DEAD
        if any(it is DEAD for it in [*values, *(fire(it.node, tag) for it in node.after)]):
            return DEAD
        match node.op:
            case "Data":
                return feeds[node.name]
            case "Const" | "Variable":
                return node.value
            case "Switch":
                return values
            case "assign_add":
                return added.append(values[1])
        return FUNCTIONS[node.op](*values)

    outputs = [token(port, ()) for port in graph.outputs]
    for target in graph.targets:
        fire(target, ())
    return outputs, sum(added)


class Value(NamedTuple):
    port: object
    guard: dict
    """The side of each predicate, by its number, under which it is live."""


class Builder:
    """Values are vectors of three int64s. Any may meet any other, so Switches chain, branches
    interleave, and values flow from one branch to a later one on the same predicate.
    """

    def __init__(self, choose):
        self.choose, self.graph = choose, ab.Graph()
        self.predicates, self.loops, self.effect_guards = [], {}, {}
        self.total = np.zeros(3, np.int64)
        graph = self.graph
        scope = [Value(graph.input(name, (3,), "int64"), {}) for name in "abc"]
        effects = self.grow(scope, [], graph.variable(self.total), choose.randint(3, 25), 0)
        graph.outputs = [self.lower(self.pick(scope), {}, scope).port for _ in range(3)]
        graph.targets = effects

    def pick(self, items):
        return self.choose.choice(items[-4:] if self.choose.random() < 0.7 else items)

    def grow(self, scope, tests, variable, steps, depth):
        choose, add, effects = self.choose, self.graph.add, []
        for _ in range(steps):
            a = self.pick(scope)
            b = self.pick([it for it in scope if agree(it.guard, a.guard)])
            guard = a.guard | b.guard
            match choose.choice(["op"] * 3 + ["test", "merge", "effect", "loop"] + ["switch"] * 3):
                case "op":
                    op = choose.choice(["add", "subtract", "multiply", "bitwise_xor"])
                    scope.append(Value(add(op, [a.port, b.port]), guard))
                case "test":
                    tests.append(len(self.predicates))
                    sums = [add("sum", [it.port]) for it in (a, b)]
                    self.predicates.append(Value(add("less", sums), guard))
                case "switch" if tests:
                    test, side = self.pick(tests), choose.random() < 0.5
                    needed = self.predicates[test].guard | {test: side}
                    if agree(needed, a.guard):
                        scope.append(self.switch(a, test, side))
                case "merge" if len(a.guard) > len(scope[0].guard):
                    scope.append(self.lower(a, dict(sorted(a.guard.items())[:-1]), scope))
                case "effect":
                    effects.append(add("assign_add", [variable, a.port]))
                    self.effect_guards[effects[-1]] = a.guard
                case "loop" if depth < 2:
                    exits = self.loop([a, b], guard, variable, tests, depth)
                    scope += exits
                    effects.append(exits[0].port)
                    self.effect_guards[effects[-1]] = guard
        return effects

    def switch(self, value, test, side):
        predicate = self.predicates[test]
        port = predicate.port
        if self.choose.random() < 0.3:
            port = self.graph.add("identity", [port])
        group = {"group": 1} if self.choose.random() < 0.1 else {}
        node = self.graph.add("Switch", [value.port, port], attributes=group)
        return Value(node.outputs[int(side)], value.guard | predicate.guard | {test: side})

    def lift(self, value, guard):
        for test, side in sorted(guard.items()):
            if test not in value.guard:
                value = self.switch(value, test, side)
        return value

    def lower(self, value, guard, scope):
        """Merge the value with others until it is live under `guard` alone."""
        value = self.lift(value, guard)
        while len(value.guard) > len(guard):
            *rest, (test, side) = sorted(
                value.guard.items(), key=lambda it: (it[0] not in guard, it)
            )
            wanted = dict(rest) | {test: not side}
            other = self.pick([it for it in scope if it.guard.items() <= wanted.items()])
            ports = [value.port, self.lift(other, wanted).port]
            self.choose.shuffle(ports)
            value = Value(self.graph.add("Merge", ports), dict(rest))
        return value

    def loop(self, inputs, guard, variable, outer_tests, depth):
        graph, choose = self.graph, self.choose
        frame = {"frame_name": f"loop{len(graph)}"}

        def enter(port):
            entering = self.lift(Value(port, {}), guard)
            return graph.add("Enter", [entering.port], attributes=frame)

        def number(value):
            attributes, anchor = {"value": np.array(value)}, inputs[0].port.node
            return enter(graph.add("Const", attributes=attributes, after=[anchor]))

        merges = [
            graph.add("Merge", [it]) for it in (number(0), *(enter(it.port) for it in inputs))
        ]
        invariant, variable = enter(inputs[1].port), enter(variable)
        limit, one = number(choose.randint(0, 3)), number(1)
        condition = graph.add("LoopCond", [graph.add("less", [merges[0], limit])])
        test = len(self.predicates)
        self.predicates.append(Value(condition, {}))
        head = [Value(it, {}) for it in (*merges[1:], invariant)]
        head.append(Value(graph.add("add", [merges[1], invariant]), {}))
        scope, inside = [self.switch(it, test, True) for it in head], {test: True}
        tests = []
        for outer in outer_tests:
            if self.predicates[outer].guard.items() <= guard.items() and outer not in guard:
                tests.append(len(self.predicates))
                self.predicates.append(Value(enter(self.predicates[outer].port), {}))
        effects = self.grow(scope, tests, variable, choose.randint(1, 8), depth + 1)
        effects = [it for it in effects if self.effect_guards[it] == inside] + [
            self.lower(Value(self.after(it, scope[0]), self.effect_guards[it]), inside, scope).port
            for it in effects
            if self.effect_guards[it] != inside
        ]
        count = graph.add("add", [self.switch(Value(merges[0], {}), test, True).port, one])
        nexts = [self.lower(self.pick(scope), inside, scope).port for _ in inputs]
        ends = [graph.add("NextIteration", [count], after=[it.node for it in effects])]
        ends += [graph.add("NextIteration", [it]) for it in nexts]
        for merge, end in zip(merges, ends, strict=True):
            merge.inputs = [*merge.inputs, end]
        exits = [
            graph.add("Exit", [self.switch(it, test, False).port]) for it in head[::3] + head[1:2]
        ]
        self.loops.update(dict.fromkeys(exits, (ends, condition)))
        return [Value(it, guard) for it in exits]

    def after(self, node, value):
        return self.graph.add("identity", [value.port], after=[node])


def agree(a, b):
    return all(b.get(test, side) == side for test, side in a.items())
