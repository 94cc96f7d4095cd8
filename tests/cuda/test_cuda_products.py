"""Generated matrix products and convolutions. Small whole numbers make every sum exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from anabranch.codegen.cuda.launch import Extent
from anabranch.codegen.cuda.products import convolution, matmul


def numbers(memory, shape, dtype):
    real, imag = np.random.default_rng(shape).integers(-3, 4, (2, *shape))
    return memory.array((real + 1j * imag if "complex" in dtype else real).astype(dtype))


def multiply(memory, a, b, c, extents=None):
    extents = extents or [*map(Extent, (*c.shape, a.shape[-1]))]
    memory.perform(matmul(*map(memory.operand, (a, b, c)), extents, guarded=False))


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex128", "int8", "bool"])
def test_tiles_of_a_batch_with_odd_strides(memory, dtype):
    a = numbers(memory, (2, 19, 70), dtype).mT
    b = np.broadcast_to(numbers(memory, (19, 250), dtype)[:, ::-2], (2, 19, 125))
    c = memory.empty((2, 70, 125), dtype)
    multiply(memory, a, b, c)
    assert memory.names == ["product"]
    assert (c == a @ b).all()


@pytest.mark.parametrize(("dtype", "size"), [("float64", 750), ("float32", 1500)])
def test_larger_tiles_into_a_transposed_result(memory, dtype, size):
    a, b = numbers(memory, (size, 9), dtype), numbers(memory, (9, size), dtype)
    c = memory.array(np.zeros((size, size), dtype)).T
    multiply(memory, a, b, c, [memory.varying(size, 140), memory.varying(size, 99), Extent(9)])
    assert (c[:140, :99] == a[:140] @ b[:, :99]).all()
    assert not c[140:].any()
    assert not c[:, 99:].any()


@pytest.mark.parametrize("shape", [(130, 130), (130, 1), (5, 4)])
@pytest.mark.parametrize("terms", [0, 17, 40])
def test_the_number_of_terms_may_vary(memory, shape, terms):
    a, b = numbers(memory, (shape[0], 40), "float64"), numbers(memory, (40, shape[1]), "float64")
    a[:, terms:], c = np.nan, memory.empty(shape, "float64")
    multiply(memory, a, b, c, [*map(Extent, shape), memory.varying(40, terms)])
    assert (c == a[:, :terms] @ b[:terms]).all()


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 50_000), (1, 300, 200), (300, 1, 200)])
def test_vector_products_are_reductions(memory, m, n, k):
    a, b = numbers(memory, (m, k), "float16"), numbers(memory, (k, n), "float16")
    c = memory.empty((m, n), "float16")
    multiply(memory, a, b, c)
    assert set(memory.names) == {"reduce"}
    assert (c == a @ b).all()


@pytest.mark.parametrize(("groups", "filters", "name"), [(2, 20, "product"), (6, 1, "reduce")])
def test_convolutions_read_their_windows_in_place(memory, groups, filters, name):
    x = numbers(memory, (2, groups, 3, 33, 18), "float32")
    weights = numbers(memory, (groups, filters, 3, 3, 2), "float32")
    windows = np.moveaxis(sliding_window_view(x, (3, 2), (3, 4))[..., ::2, :, :, :], (3, 4), (5, 6))
    result = memory.empty((2, groups, filters, 16, 17), "float32")
    extents = [*map(Extent, (2, *weights.shape, 16, 17))]
    operands = map(memory.operand, (windows, weights, result))
    memory.perform(convolution(*operands, extents, guarded=False))
    assert memory.names == [name]
    assert (result == np.einsum("gfcij,bgcijyx->bgfyx", weights, windows)).all()
