"""Graphs and ONNX models on a CUDA device."""

import numpy as np
import pytest
from engine_checks import on_host, ramp
from gpu_fixture import open_gpu
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab


def accumulator(state):
    graph = ab.Graph()
    term = graph.add("multiply", [graph.input("x", ["n"], float), graph.constant(ramp(4))])
    total = graph.variable(state)
    graph.targets = [update := graph.add("assign_add", [total, term])]
    graph.outputs = [graph.add("negative", [term])]
    return graph, total, update


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("is_on_device", [False, True])
def test_feeds_and_variables_may_be_on_either_side(gpu, cp, is_on_device, check):
    state = gpu.to_device(np.zeros(4)) if is_on_device else np.zeros(4)
    graph, total, _ = accumulator(state)
    assert total.value is state and total.shape == (4,)
    program = ab.compile(graph, device="cuda", check=check)
    (first,) = program.run({"x": gpu.to_device(np.ones(4))})
    (second,) = program.run({"x": [2, 2, 2, 2]})
    assert type(first) is cp.ndarray and type(second) is np.ndarray
    assert_array_equal([gpu.to_host(first), second], [-ramp(4), -2 * ramp(4)])
    assert_array_equal(gpu.to_host(state) if is_on_device else state, 3 * ramp(4))


def test_steps_are_one_launch_and_constants_are_uploaded_once():
    with open_gpu(devices=2) as gpu:
        graph, total, _ = accumulator(gpu.to_device(np.zeros(4)))
        program, feeds = ab.compile(graph, device="cuda"), {"x": gpu.to_device(np.ones(4))}
        program.run(feeds, steps=2)
        before = gpu.machine.counts.copy()
        program.run(feeds, steps=3)
        assert (
            gpu.graph_launches == 2
            and gpu.machine.counts["allocations"] == before["allocations"] + 1
        )
        assert_array_equal(gpu.to_host(total.value), 5 * ramp(4))
        assert "Variable" in str(graph) and "15" in str(graph)


def test_a_program_makes_its_own_device_current():
    with open_gpu(devices=2) as gpu:
        program = ab.compile(accumulator(np.zeros(4))[0], device="cuda:1")
        assert_array_equal(program.run({"x": np.ones(4)})[0], -ramp(4))
        with pytest.raises(ValueError, match="different devices"):
            program.run({"x": gpu.to_device(np.ones(4))})


def test_bad_devices_and_feeds(gpu):
    graph, x = accumulator(np.zeros(4))[0], gpu.to_device(np.ones(4))
    for words, options in [
        ("device must be", {"device": "gpu"}),
        ("no GPU 99", {"device": "cuda:99"}),
        ("tf32", {"tf32": 1}),
    ]:
        with pytest.raises(ab.Error, match=words):
            ab.compile(graph, **options)
    with pytest.raises(TypeError, match="is for the CPU"):
        ab.compile(graph).run({"x": x})
    with pytest.raises(TypeError, match="has the dtype int64"):
        ab.compile(graph, device="cuda").run({"x": x.view(np.int64)})


def test_an_onnx_model_in_stages(gpu, cp):
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        model (float[2, 3] x, int64[2] shape) => (float[?, ?] y, int64[?, ?] at, float[?, ?] z) {
            y = Reshape(x, shape)
            at = NonZero(y)
            z = Cast<to = 1>(at)
        }""")
    feeds = {"x": ramp(2, 3, dtype=np.float32) % 2, "shape": np.array([3, 2])}
    expected, program = ab.compile(model).run(feeds), ab.compile(model, device="cuda")
    moved = {name: gpu.to_device(it) for name, it in feeds.items()}
    for outputs in program.run(feeds), map(gpu.to_host, program.run(moved)):
        for found, wanted in zip(outputs, expected, strict=True):
            assert_allclose(found, wanted, strict=True)


def in_bfloat16():
    """A graph, its feeds and its results, which are those of float32 with each op rounded."""
    narrow = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    x, w = (ramp(2, 600) % 7).astype(narrow), (ramp(600, 3) % 5).astype(narrow)
    graph, tenth = ab.Graph(), np.array(0.1, narrow)
    fed, at = graph.input("x", (2, "n"), "bfloat16"), graph.constant(np.array([[1], [0]]))
    product = graph.add("matmul", [fed, graph.constant(w)])
    scaled = graph.add("multiply", [product, graph.constant(tenth)])
    graph.outputs = [
        scaled,
        graph.add("sum", [fed], attributes={"axis": 1}),
        graph.add("concatenate", [product, scaled]),
        graph.add("gather", [scaled, at], attributes={"axis": 1}),
        graph.add(
            "scatter", [product, at, graph.constant(tenth[None, None])], attributes={"axis": 1}
        ),
        graph.add("add", [scaled, graph.constant(np.float32(1))]),
        graph.add("cast", [at], attributes={"dtype": narrow}),
    ]
    total = (x.astype("float32") @ w.astype("float32")).astype(narrow)
    scattered = total.copy()
    scattered[[0, 1], [1, 0]] = tenth
    expected = [
        total * tenth,
        x.astype("float32").sum(1).astype(narrow),
        np.concatenate([total, total * tenth]),
        (total * tenth)[[[0], [1]], [[1], [0]]],
        scattered,
        (total * tenth).astype("float32") + 1,
        np.array([[1], [0]], narrow),
    ]
    return graph, {"x": x}, [(it.dtype, it.shape, it.tobytes()) for it in expected]


@pytest.mark.parametrize("is_on_device", [False, True])
def test_bfloat16_is_computed_in_float32_and_rounded_after_each_op(gpu, cp, is_on_device):
    graph, feeds, expected = in_bfloat16()
    program = ab.compile(graph, device="cuda", check=True)
    feeds = {"x": gpu.to_device(feeds["x"])} if is_on_device else feeds
    found = on_host(gpu, program.run(feeds))
    assert [(it.dtype, it.shape, it.tobytes()) for it in found] == expected
    assert not program.explain(feeds).fallbacks


def test_bfloat16_survives_as_text_and_is_refused_on_the_cpu():
    graph, feeds, _ = in_bfloat16()
    assert ab.Graph.parse(str(graph)).difference(graph) is None
    constant = ab.Graph()
    constant.outputs = [constant.constant(feeds["x"])]
    for model, given in (graph, feeds), (constant, {}):
        with pytest.raises(ab.Error, match="bfloat16, which needs device='cuda'"):
            ab.compile(model).run(given)


def test_bfloat16_does_not_mix_with_float16():
    pytest.importorskip("ml_dtypes")
    graph = ab.Graph()
    graph.add("add", [graph.input(it, (2,), it) for it in ("bfloat16", "float16")])
    with pytest.raises(ab.Error, match="no common dtype"):
        graph.infer()
