"""Small uses of each door that check their own results. Each number makes other kernels."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal

import anabranch as ab
from sources import function_from

OPS = ("add", "subtract", "maximum", "minimum")
X, Y = np.arange(50.0), np.arange(50.0)[::-1] % 7


def op_names(number):
    return [OPS[number >> shift & 3] for shift in range(0, 14, 2)]


def expression(number):
    ufuncs = [getattr(np, name) for name in op_names(number)]

    def program(x, y):
        for ufunc in ufuncs:
            x = ufunc(x, y)
        return x

    return program


def graph_of(number):
    graph = ab.Graph()
    x, y = graph.input("x"), graph.input("y")
    for name in op_names(number):
        x = graph.add(name, [y, x])
    graph.outputs = [x]
    return graph


def expected_of_graph(number, x=X, y=Y):
    for name in op_names(number):
        x = getattr(np, name)(y, x)
    return x


def use_jit(number):
    program = expression(number)
    assert_array_equal(ab.jit(program, strict=True)(X, Y), program(X, Y))


def use_loop(number):
    """From new source, with a fallback."""
    steps = "".join(f"  x[i] = np.{name}(x[i], x[i - 1] % 5)\n" for name in op_names(number))
    program = function_from(f"def program(x):\n for i in range(len(x)):\n{steps} return np.sort(x)")
    assert_array_equal(ab.jit(program, strict=True)(X.copy()), program(X.copy()))


def use_compile(number):
    program = pickle.loads(pickle.dumps(ab.compile(ab.Graph.parse(str(graph_of(number))))))
    assert_array_equal(program.run({"x": X, "y": Y})[0], expected_of_graph(number))


def use_recorder(number):
    recorder, total = ab.Recorder(streams=2), np.zeros(50)
    block = recorder.block(50)
    recorder.add(lambda x, out: np.add(x, number, out), reads=[X], writes=[block])
    recorder.add(np.negative, reads=[block], writes=[total])
    recorder.run()
    assert_array_equal(total, -X - number)


USES = (use_jit, use_loop, use_compile, use_recorder)


def use_everything(number):
    for use in USES:
        use(number)


def layer(weights, **options):
    """A product with a constant, which is packed by the first run."""
    graph = ab.Graph()
    product = graph.add("matmul", [graph.input("x"), graph.constant(weights)])
    graph.outputs = [graph.add("negative", [product])]
    return ab.compile(graph, **options)


def integers(*shape, seed=0, dtype=np.float64):
    """Small ones, so that every order of summation is exact."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)
