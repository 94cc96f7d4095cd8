"""Models of one node, run here and by ONNX Runtime."""

import numpy as np
import onnxruntime
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import ValueInfoProto, helper, numpy_helper

import anabranch as ab

NOTHING, EVERYTHING = range(0), range(99)

onnxruntime.set_default_logger_severity(4)
_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


class Draws:
    """Hypothesis draws the seed and no more, which spreads few examples over many attributes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def flag(self):
        return self.number(0, 1)

    def maybe(self, value):
        return self.pick(value, None)

    def axes(self, rank, fewest=0, signed=True):
        chosen = self.random.permutation(rank)[: self.number(fewest, rank)]
        return [int(it) - rank * (signed and self.flag()) for it in chosen]

    def floats(self, *shape, dtype="f"):
        return self.random.standard_normal(shape).astype(dtype)

    def between(self, low, high, *shape):
        return self.random.uniform(low, high, shape).astype("f")

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)


def drawn(test):
    """Calls `test(Draws)` for a tenth as many examples as is usual, since each compiles kernels."""

    @settings(max_examples=settings().max_examples // 10)
    @given(st.integers(0, 2**32))
    def run(seed):
        test(Draws(seed))

    return run


def model_of(op, inputs, opset, outputs, attributes, fixed=NOTHING):
    """Arrays are fed, unless their positions are `fixed`. Lists are int64 constants."""
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    names = ["" if it is None else f"x{at}" for at, it in enumerate(inputs)]
    feeds, constants = {}, []
    for at, (name, value) in enumerate(zip(names, inputs, strict=True)):
        if isinstance(value, list) or (at in fixed and name):
            array = np.array(value, np.int64 if isinstance(value, list) else None)
            constants.append(numpy_helper.from_array(array, name))
        elif name:
            feeds[name] = np.asarray(value)
    node = helper.make_node(op, names, [f"y{at}" for at in range(outputs)], "it", **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
        for name, it in feeds.items()
    ]
    results = [ValueInfoProto(name=it) for it in node.output]
    graph = helper.make_graph([node], op, declared, results, constants)
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def ours(op, *inputs, opset=21, outputs=1, fixed=NOTHING, **attributes):
    model, feeds = model_of(op, inputs, opset, outputs, attributes, fixed)
    program = ab.compile(model)
    results = program.run(feeds)
    assert program.explain(feeds).fallbacks == []
    return results


def theirs(op, *inputs, opset=21, outputs=1, **attributes):
    model, feeds = model_of(op, inputs, opset, outputs, attributes)
    return onnxruntime.InferenceSession(model.SerializeToString(), _OPTIONS).run(None, feeds)


def assert_gives(expected, op, *inputs, tolerance=2e-5, **options):
    """On kernels, folded as a constant, and with only the first input constant."""
    mixed = [range(1)] if sum(isinstance(it, np.ndarray) for it in inputs) > 1 else []
    for fixed in (NOTHING, EVERYTHING, *mixed):
        for actual, wanted in zip(ours(op, *inputs, fixed=fixed, **options), expected, strict=True):
            note = f"{op} {options} of {[getattr(it, 'shape', it) for it in inputs]}, {fixed=}"
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), note
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=note)
            else:
                np.testing.assert_array_equal(actual, wanted, note)


def assert_agrees(op, *inputs, tolerance=2e-5, **options):
    assert_gives(theirs(op, *inputs, **options), op, *inputs, tolerance=tolerance, **options)
