"""A constant matrix is packed once, and its products do not change by a bit."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anabranch as ab


def layer(weights, how="constant", transposed=False, threads=None):
    graph = ab.Graph()
    right = graph.input("w") if how == "feed" else getattr(graph, how)(weights)
    if transposed:
        right = graph.add("transpose", [right])
    graph.outputs = [graph.add("matmul", [graph.input("x"), right])]
    return ab.compile(graph, threads=threads)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("k", "n", "threads"), [(70, 61, 1), (600, 277, 2), (2100, 19, 3)])
def test_a_constant_gives_the_bits_of_a_feed(dtype, transposed, k, n, threads):
    random = np.random.default_rng(0)
    w = random.normal(size=(n, k) if transposed else (k, n)).astype(dtype)
    fixed, fed = (layer(w, how, transposed, threads) for how in ("constant", "feed"))
    for rows in ((1,), (13,), (2, 3)):
        x = random.normal(size=(*rows, k)).astype(dtype)
        assert_array_equal(fixed.run({"x": x})[0], fed.run({"x": x, "w": w})[0])


def test_a_variable_is_read_afresh():
    w, x = np.ones((80, 80)), np.ones((4, 80))
    program = layer(w, "variable")
    program.run({"x": x})
    w *= 2
    assert_array_equal(program.run({"x": x})[0], x @ w)


def test_a_later_constant_at_the_same_address_is_packed_anew():
    x = np.ones((4, 80))
    for value in range(8):
        w = np.full((80, 80), float(value))
        assert_array_equal(layer(w).run({"x": x})[0], x @ w)
        gc.collect()
