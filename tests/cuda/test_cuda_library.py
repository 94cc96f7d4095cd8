"""Matrix products by cuBLASLt: layouts, staging, bias and precision."""

import numpy as np
import pytest
from engine_checks import ORDERS, check, ramp
from gpu_fixture import open_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

import anabranch as ab
from anabranch.engines.cuda import products
from anabranch.engines.cuda.building import Builder
from anabranch.ops.convolution import convolve

RANDOM = np.random.default_rng(0)


def integers(*shape, dtype=np.float32):
    """Small ones, whose products are exact in any order."""
    return RANDOM.integers(-2, 3, shape).astype(dtype)


def assert_counts(gpu, **counts):
    if gpu.simulated:
        assert {name: gpu.machine.counts[name] for name in counts} == counts


@pytest.fixture
def eager_staging(monkeypatch):
    """Lets small products reach the library, since the simulator is slow."""
    monkeypatch.setattr(products, "WORTH_STAGING", 0)


@pytest.fixture
def copies(monkeypatch):
    """For each copy that stages an operand, whether it is in a loop."""
    found, copy = [], Builder.copy

    def note(builder, at, source, target):
        found.append(at.in_loop)
        copy(builder, at, source, target)

    monkeypatch.setattr(Builder, "copy", note)
    return found


def product(a, b):
    return a @ b


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_new_operands_reach_the_library(gpu, dtype, eager_staging):
    calls = [(integers(5, 7, dtype=dtype), integers(7, 3, dtype=dtype)) for _ in range(2)]
    assert check(gpu, product, *calls).fallbacks == []
    assert_counts(gpu, products=1, instantiations=1)


def test_only_what_repays_its_copies_is_staged(gpu):
    check(gpu, product, (integers(8, 8), integers(8, 8)))
    check(gpu, product, (integers(600, 600), integers(600)))
    check(gpu, product, (integers(5, 7, dtype=int), integers(7, 3, dtype=int)))
    assert_counts(gpu, products=0)
    check(gpu, product, (integers(64, 64), integers(64, 64)))
    assert_counts(gpu, products=1)


def test_operands_in_the_arena_are_not_staged(gpu, copies):
    check(gpu, lambda a, b: ((a + 1) @ (b + 1).T) * 2, (integers(5, 7), integers(3, 7)))
    assert_counts(gpu, products=1)
    assert copies == []


LAYOUTS = {
    "plain": lambda x: x[..., :4, :4],
    "transposed": lambda x: x[..., :4, :4].swapaxes(-1, -2),
    "shifted": lambda x: x[..., 1:5, 1:5],
    "stepped": lambda x: x[..., ::2, ::2],
    "reversed": lambda x: x[::-1, :, 3::-1, :4],
    "one matrix": lambda x: x[0, 0, :4, :4],
    "one batch axis": lambda x: x[0, :, :4, :4],
    "outer batch axis": lambda x: x[:, :1, :4, :4],
    "vector": lambda x: x[0, 0, :4, 0],
}


@pytest.mark.generated
@settings(max_examples=settings.default.max_examples // 3)
@given(*[st.sampled_from(list(LAYOUTS))] * 2, st.booleans(), st.booleans())
def test_layouts(first, second, in_arena, into_transpose):
    def function(x, y):
        x, y = (np.cumsum(it, axis=-1) for it in (x, y)) if in_arena else (x, y)
        a, b = LAYOUTS[first](x), LAYOUTS[second](y)
        if not into_transpose or min(a.ndim, b.ndim) < 2:
            return a @ b
        result = np.zeros_like(x, shape=np.broadcast_shapes(a.shape, b.shape))
        np.matmul(a, b, out=result.swapaxes(-1, -2))
        return np.cumsum(result, axis=-1)

    with open_gpu() as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "WORTH_STAGING", 0)
        check(gpu, function, (integers(2, 3, 8, 8), integers(2, 3, 8, 8)))
        if "vector" not in (first, second):
            assert_counts(gpu, products=1)


def layers(x, w, bias):
    return (x @ w + bias) @ w


@pytest.mark.parametrize(("dtype", "fused"), [("float32", 1), ("complex64", 0)])
def test_a_bias_is_fused_where_the_library_can(gpu, dtype, fused, eager_staging):
    calls = [[integers(*it, dtype=dtype) for it in ((5, 8), (8, 8), (8,))] for _ in range(2)]
    check(gpu, layers, *calls)
    assert_counts(gpu, products=2, biases=fused)


@pytest.mark.parametrize("shape", [(8, 1), (8, 8), ()])
def test_other_sums_are_no_bias(gpu, shape, eager_staging):
    check(gpu, layers, (integers(8, 8), integers(8, 8), integers(*shape)))
    assert_counts(gpu, biases=0)


def test_weights_are_staged_outside_a_loop_unless_it_writes_them(gpu, eager_staging, copies):
    def reads(h, w):
        return ab.fori_loop(0, 3, lambda i, h: (h @ w) % 3, h + 1) + 1

    def writes(h, w):
        def body(i, h):
            w[i] += 1
            return (h @ w) % 3

        return ab.fori_loop(0, 3, body, h + 1) + 1

    for function in (reads, writes):
        check(gpu, function, *[(integers(4, 4), integers(4, 4)) for _ in range(2)])
    assert copies == [False, True, True, True]


@pytest.mark.parametrize("order", ORDERS)
def test_each_stream_has_its_own_workspace_and_staging(order, eager_staging):
    def function(a, b, c):
        return a @ b @ c, b @ c @ a, c @ a @ b

    with open_gpu(**order) as gpu:
        calls = [[integers(4, 4) for _ in range(3)] for _ in range(4)]
        assert check(gpu, function, *calls).streams > 1


def test_a_generated_kernel_steps_in_where_the_library_has_no_algorithm(eager_staging):
    with open_gpu(has_algorithms=False) as gpu:
        check(gpu, layers, (integers(5, 8), integers(8, 8), integers(8)))
        assert_counts(gpu, products=0)


def test_empty_products(gpu):
    check(gpu, product, (ramp(3, 0), ramp(0, 4)))
    check(gpu, product, (ramp(0, 3), ramp(3, 4)))


def test_tf32_is_used_only_on_request(gpu):
    x = np.full((128, 128), 1 + 2.0**-15, np.float32)
    check(gpu, product, (x, np.eye(128, dtype=np.float32)))
    assert_counts(gpu, CUBLAS_COMPUTE_32F=1, CUBLAS_COMPUTE_32F_FAST_TF32=0)
    check(gpu, product, (x, np.eye(128, dtype=np.float32)), tf32=True, rtol=1e-3)
    assert_counts(gpu, CUBLAS_COMPUTE_32F=1, CUBLAS_COMPUTE_32F_FAST_TF32=1)


def test_convolution(gpu):
    x, w = integers(2, 4, 6, 5), integers(6, 2, 3, 2)
    options = {"strides": [2, 1], "dilations": [1, 1], "pads": [[1, 0], [0, 1]], "groups": 2}
    graph = ab.Graph()
    graph.outputs = [
        graph.add("convolution", [graph.input("x"), graph.constant(w)], attributes=options)
    ]
    program, feeds = ab.compile(graph, device="cuda"), {"x": gpu.to_device(x)}
    assert np.array_equal(gpu.to_host(program.run(feeds)[0]), convolve(x, w, **options))
    assert program.explain(feeds).fallbacks == []
