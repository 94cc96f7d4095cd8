"""Layers spelt out node by node, in the built-in ops or in ONNX's, and with no useful names."""

import math

import numpy as np

import anabranch as ab

ONNX = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow",
    "matmul": "MatMul", "convolution": "Conv", "sqrt": "Sqrt", "reciprocal": "Reciprocal",
    "exp": "Exp", "log": "Log", "erf": "Erf", "tanh": "Tanh", "expit": "Sigmoid", "where": "Where",
    "isnan": "IsNaN", "mean": "ReduceMean", "sum": "ReduceSum", "max": "ReduceMax",
}  # fmt: skip
SIDE = 4
"""All extents are equal, so that a formula along a wrong axis still runs."""


class Builder:
    """`choose` takes one of a formula's equal spellings."""

    def __init__(self, is_onnx=False, dtype=np.float32, choose=lambda it: it[0]):
        self.graph, self.feeds = ab.Graph(), {}
        self.is_onnx, self.dtype, self._choose = is_onnx, dtype, choose
        self.random = np.random.default_rng(0)

    def either(self, *spellings):
        return self._choose(spellings)()

    def flag(self):
        return self._choose((True, False))

    def input(self, shape=(SIDE,) * 3, dtype=None):
        values = self.random.normal(size=shape)
        values = values > -0.5 if dtype is bool else values.astype(dtype or self.dtype)
        self.feeds[name := f"x{len(self.feeds)}"] = values
        return Value(self, self.graph.input(name, shape, values.dtype))

    def constant(self, value):
        if isinstance(value, Value):
            return value
        return Value(self, self.graph.constant(np.asarray(value, self.dtype)))

    def weights(self, *shape):
        return self.constant(self.random.uniform(0.5, 1.5, shape))

    def op(self, name, *operands, **attributes):
        ports = [self.constant(it).port for it in operands]
        if name in ("add", "multiply") and not self.flag():
            ports.reverse()
        if not self.is_onnx:
            return Value(self, self.graph.add(name, ports, attributes=attributes))
        op, attributes = f"onnx::{ONNX.get(name, name)}", {"opset": 18} | attributes
        node = self.graph.add(op, ports, attributes=attributes, outputs=1)
        node.declare(dtype=bool if name == "isnan" else self.dtype)
        return Value(self, node)

    def reduce(self, name, x, axis):
        if not self.is_onnx:
            return self.op(name, x, axis=axis, keepdims=True)
        if name != "sum" and self.flag():
            return self.op(name, x, axes=[axis], opset=13)
        return self.op(name, x, Value(self, self.graph.constant([axis])))

    def over(self, a, b):
        return self.either(
            lambda: a / b, lambda: a * self.op("reciprocal", b), lambda: a * self.op("divide", 1, b)
        )

    def square(self, x):
        by_name = [lambda: self.op("square", x)] * (not self.is_onnx)
        return self.either(lambda: x**2, lambda: x * x, *by_name)

    def finish(self, *values):
        self.graph.outputs = [it.port for it in values]
        return self.graph


class Value:
    def __init__(self, builder, port):
        self.builder, self.port = builder, port


for _method, _op in {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "matmul": "matmul",
}.items():  # fmt: skip
    setattr(Value, f"__{_method}__", lambda a, b, op=_op: a.builder.op(op, a, b))


def _normalised(b, x, spread):
    padded = spread + 1e-3
    result = b.either(lambda: b.over(x, b.op("sqrt", padded)), lambda: x * padded**-0.5)
    result = result * b.weights(SIDE) if b.flag() else result
    return result + b.input((SIDE,)) if b.flag() else result


def layer_norm(b, x=None):
    x, axis = x or b.input(), -1 if b.flag() else 1
    mean = b.reduce("mean", x, axis)
    centred = x - mean
    spread = b.either(
        lambda: b.reduce("mean", b.square(centred), axis),
        lambda: b.reduce("mean", b.square(x - mean), axis),
        *[lambda: b.reduce("var", x, axis % 3)] * (not b.is_onnx),
    )
    return _normalised(b, centred, spread)


def rms_norm(b, x=None):
    x = x or b.input()
    return _normalised(b, x, b.reduce("mean", b.square(x), -1 if b.flag() else 0))


def gelu(b, x=None):
    x, slope = x or b.input(), math.sqrt(2 / math.pi)
    gate = b.either(
        lambda: b.op("erf", x / math.sqrt(2)),
        lambda: b.op("erf", x * math.sqrt(0.5)),
        lambda: b.op("tanh", (x + x**3 * 0.044715) * slope),
        lambda: b.op("tanh", (x + b.square(x) * x * 0.044715) * slope),
        lambda: b.op("tanh", x * slope * (x * 0.044715 * x + 1)),
    )
    gate += 1
    return b.either(lambda: x * 0.5 * gate, lambda: x * gate / 2, lambda: x * (gate * 0.5))


def softmax(b, x=None, axis=None, is_logarithm=None):
    x, axis = x or b.input(), axis or (-1 if b.flag() else 1)
    shifted = x - b.reduce("max", x, axis)
    powers = b.op("exp", shifted)
    total = b.reduce("sum", powers, axis)
    is_logarithm = not b.flag() if is_logarithm is None else is_logarithm
    return shifted - b.op("log", total) if is_logarithm else b.over(powers, total)


def attention(b):
    query, key, value = b.input(), b.input(), b.input()
    scores = b.either(
        lambda: query @ key / 3, lambda: (query * 0.7) @ (key * 0.7), lambda: query @ key
    )
    for _ in range(2):
        scores = b.either(
            lambda it=scores: it + b.input((SIDE,)),
            lambda it=scores: b.op("where", b.input((SIDE, SIDE), bool), it, -np.inf),
            lambda it=scores: b.op("where", b.input((SIDE, 1), bool), -np.inf, it),
            lambda it=scores: it,
        )
    is_whole = b.is_onnx and b.flag()
    weights = b.op("Softmax", scores, axis=-1) if is_whole else softmax(b, scores, -1, False)
    return (b.op("where", b.op("isnan", weights), 0, weights) if b.flag() else weights) @ value


def product(b):
    x, weights = b.input(), b.weights(SIDE, SIDE, 1)
    result = b.either(lambda: b.op("convolution", x, weights), lambda: x @ b.weights(SIDE, SIDE))
    result += b.weights(SIDE)
    result = result + x if b.flag() else result
    result = b.either(
        lambda: b.op("Relu", result) if b.is_onnx else b.op("maximum", result, 0),
        lambda: b.op("tanh", result),
        lambda: b.op("expit", result),
        lambda: result * b.op("expit", result),
        lambda: gelu(b, result),
    )
    return result + b.input() if b.flag() else result


def batch_norm(b):
    groups = 1 if b.flag() else 2
    operands = [b.input(), b.weights(SIDE, SIDE // groups, 1)]
    operands += [b.weights(SIDE)] * (b.is_onnx and b.flag())
    x = b.op("convolution", *operands, **{"group" if b.is_onnx else "groups": groups})
    if b.is_onnx and b.flag():
        return b.op("BatchNormalization", x, *(b.weights(SIDE) for _ in range(4)), epsilon=0.25)
    mean, variance, scale, bias = (b.weights(SIDE, 1) for _ in range(4))
    deviation = b.op("sqrt", variance + 0.25)
    return b.either(
        lambda: (x - mean) / deviation * scale + bias,
        lambda: bias - (mean - x) * (scale / deviation),
    )


FORMULAS = [layer_norm, rms_norm, gelu, softmax, attention, product, batch_norm]
"""Each has the name of the pass that finds it."""


def made(fusions):
    return [it.pass_name for it in fusions if it.refusal is None]


def refusals(fusions):
    return [it.refusal for it in fusions if it.refusal is not None]
