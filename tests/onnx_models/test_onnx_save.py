"""What `save` writes passes the checker, and gives the same results in ONNX Runtime."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx_cases import assert_same, by_runtime, dense_layer, model, numbers

import anabranch as ab
from anabranch import ops
from op_cases import DTYPES, GRAPH_OPS, attributes_for, shapes_for

ONLY_FLOAT32_IN_THE_RUNTIME = """tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh erf
    convolution""".split()  # noqa: SIM905
REFUSED = """signbit copysign heaviside bitwise_count left_shift right_shift hypot nextafter spacing
    ldexp cbrt arctan2 logaddexp logaddexp2 gcd lcm erfc ndtr cumprod assign assign_add
    assign_subtract""".split()  # noqa: SIM905


def saved(graph, folder, **options):
    ab.onnx.save(graph, path := folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def assert_round_trip(graph, feeds, folder):
    path, expected = saved(graph, folder), ab.compile(graph).run(feeds)
    assert_same(by_runtime(path, feeds), expected)
    assert_same(ab.compile(path).run(feeds), expected)
    return path


EXPORTED = [it for it in GRAPH_OPS if it not in REFUSED]
ELEMENTWISE = [it for it in EXPORTED if ops.find(it).kind == "elementwise" and it != "cast"]
REAL = [it for it in DTYPES if "complex" not in it]
FLOATS = [-np.inf, -7, -2.5, -1, -1e-4, 0, 1e-9, 0.5, 1, 1.5, 3, 100, np.inf, np.nan]


def by_numpy(name, arrays, attributes):
    """None if the op refuses them."""
    op = ops.find(name)
    try:
        ops.table().infer(name, [(it.dtype.name, it.shape) for it in arrays], attributes)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return np.asarray(op.reference(*arrays, **op.defaults | attributes))
    except (ValueError, TypeError, IndexError):
        return None


def edge_values(dtype):
    if np.dtype(dtype).kind in "fb":
        return np.array(FLOATS, dtype)
    return np.append(
        np.int64([-7, -2, -1, 0, 1, 2, 7]).astype(dtype), np.array(np.iinfo(dtype).max, dtype)
    )


def is_left_out(name, dtypes, result):
    kind = np.result_type(*dtypes).kind
    return (
        (result == np.float64 and name in ONLY_FLOAT32_IN_THE_RUNTIME)
        or (name in ("power", "reciprocal", "isnan", "isinf", "isfinite") and kind != "f")
        or (name == "floor_divide" and kind == "f")
        or (name in ("floor_divide", "remainder", "fmod") and result == np.uint64)
    )


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_op_means_the_same_in_the_runtime(name, tmp_path):
    graph, feeds, expected, count = ab.Graph(), {}, [], ops.find(name).inputs[0]
    mixed = [("int8", "float32", "uint8"), ("bool", "int64", "float64"), ("uint8", "int16", "bool")]
    for dtypes in (*((it,) * count for it in REAL), *(it[:count] for it in mixed)):
        arrays = [edge_values(it).reshape(-1, *[1] * at) for at, it in enumerate(dtypes)]
        result = by_numpy(name, arrays, {})
        if result is not None and not is_left_out(name, dtypes, result.dtype):
            inputs = [graph.input(None, it.shape, it.dtype) for it in arrays]
            feeds |= {node.name: it for node, it in zip(inputs, arrays, strict=True)}
            graph.outputs = [*graph.outputs, graph.add(name, inputs)]
            expected.append(result)
    assert expected
    assert_same(by_runtime(saved(graph, tmp_path), feeds), expected)


@pytest.mark.generated
@settings(max_examples=settings().max_examples * 2)
@given(data=st.data(), name=st.sampled_from([it for it in EXPORTED if it not in ELEMENTWISE]))
def test_any_other_built_in_op_means_the_same_in_the_runtime(name, data, tmp_path):
    shapes = data.draw(shapes_for(name))
    attributes = data.draw(attributes_for(name, shapes))
    dtypes = [data.draw(st.sampled_from(["float32", "int64", *REAL])) for _ in shapes]
    if ops.find(name).kind in ("gather", "scatter"):
        dtypes[1] = "int32"
    rng, graph, feeds = np.random.default_rng(data.draw(st.integers(0, 99))), ab.Graph(), {}
    for at, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
        values = rng.integers(-2, 2, shape)
        if "float" in dtype:
            is_finite = name in ("cast", "convolution", "matmul")
            values = rng.choice(
                [0, 0.5, 1, 3] if is_finite else [-2.5, 0, 1, 3, np.nan, np.inf], shape
            )
        feeds[f"x{at}"] = np.asarray(values).astype(dtype)
        is_fixed = name == "squeeze" or data.draw(st.booleans())
        graph.input(f"x{at}", shape if is_fixed else [None] * len(shape), dtype)
    graph.outputs = [graph.add(name, graph.inputs, attributes=attributes)]
    expected = by_numpy(name, list(feeds.values()), attributes)
    assume(expected is not None and expected.dtype.kind != "c")
    assume(name != "convolution" or (expected.dtype == np.float32 and all(map(all, shapes))))
    # The runtime's optimiser drops an Expand that takes an axis from 1 to 0.
    assume(all(map(all, shapes)) or name not in ("gather", "scatter", "scatter_add"))
    assume(dtypes[0] != "uint64" or name not in ("max", "min", "argmax", "argmin"))
    assert_same(by_runtime(saved(graph, tmp_path), feeds), [expected])


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
def test_indices_may_be_wider_than_the_target(name, tmp_path):
    x, indices = np.zeros((2, 1), np.float32), np.array([[0, 1, 0], [-1, -1, 0]])
    graph, feeds = ab.Graph(), {"x": x, "at": indices, "values": np.float32([[1, 2, 3], [4, 5, 6]])}
    inputs = [graph.input(key, it.shape, it.dtype) for key, it in feeds.items()]
    graph.outputs = [graph.add(name, inputs, attributes={"axis": 0})]
    expected = by_numpy(name, list(feeds.values()), {"axis": 0})
    assert_same(by_runtime(saved(graph, tmp_path), feeds), [expected])


@pytest.mark.parametrize("name", [it for it in REFUSED if not it.startswith("assign")])
def test_an_op_that_onnx_lacks_is_refused_and_nothing_is_written(name, tmp_path):
    graph = ab.Graph()
    inputs = [graph.input(None, (2,), "int16") for _ in range(ops.find(name).inputs[0])]
    graph.outputs = [graph.add(name, inputs, name="culprit")]
    with pytest.raises(NotImplementedError, match=f"'culprit' cannot be saved.*{name}"):
        ab.onnx.save(graph, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_writes_unknown_ranks_and_bad_paths_are_refused(tmp_path):
    graph = ab.Graph()
    graph.outputs = [x := graph.input("x", None, "float32")]
    with pytest.raises(ab.Error, match="dtype and rank of 'x'"):
        saved(graph, tmp_path)
    x.declare(shape=(2,), dtype="float32")
    with pytest.raises(FileNotFoundError, match="cannot write"):
        saved(graph, tmp_path / "nowhere")
    graph.add("assign", [graph.variable(numbers(2)), x], name="write")
    with pytest.raises(ab.Error, match="'write' cannot be saved: assign has effects"):
        saved(graph, tmp_path)


def test_branches_and_loops_of_a_hand_built_graph(tmp_path):
    graph = ab.Graph()
    x, bound = graph.input("x", ("n",), float), graph.input("bound", (1,), float)
    step = graph.variable(np.array(0.5))
    loop = graph.add("While", [x, graph.constant(0), bound])
    condition, body = loop.add_subgraph("condition"), loop.add_subgraph("body")
    values, _, limit = (condition.input() for _ in range(3))
    condition.outputs = [condition.add("less", [condition.add("sum", [values]), limit])]
    values, count, limit = (body.input() for _ in range(3))
    choice = body.add("If", [body.add("less", [count, body.constant(2)]), values])
    first, later = choice.add_subgraph("if_true"), choice.add_subgraph("if_false")
    first.outputs = [first.input()]
    later.outputs = [later.add("add", [later.input(), step])]
    body.outputs = [choice, body.add("add", [count, body.constant(1)]), limit]
    graph.outputs = [loop[0], loop[1], loop[1], x]
    for bound in (9.0, -9.0):
        assert_round_trip(graph, {"x": np.ones(3), "bound": np.array([bound])}, tmp_path)


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_an_imported_model_keeps_its_names_and_opset_and_takes_built_in_ops(opset, tmp_path):
    text = """g (float[n, 3] x, float[3] w) => (float[n, 3] y) <float[3] w = {1, 2, 3}> {
        ["/a/Mul"] product = Mul(x, w)
        [last] y = Softmax(product)
    }"""
    graph = ab.onnx.load(model(text, opset))
    graph["last"].attributes["scope"] = "head/0"
    feeds = {"x": numbers(2, 3)}
    path = assert_round_trip(graph, feeds, tmp_path)
    assert ab.onnx.load(path) == graph
    assert [it.name for it in onnx.load(path).graph.output] == ["y"]
    graph.outputs = [graph.add("std", graph.outputs, attributes={"axis": 1})]
    assert_round_trip(graph, feeds | {"w": numbers(3)}, tmp_path)


def test_imported_loops_strings_and_sequences_are_saved(tmp_path):
    source = model("""g (int64 n, seq(float[2]) start) => (seq(float[2]) all, string[1] s)
        <string[1] word = {"a"}, float[2] w = {1, 2}> {
        all = Loop<body = b (int64 i, bool c, seq(float[2]) v) => (bool d, seq(float[2]) next) {
            d = Identity(c)
            next = SequenceInsert(v, w)
        }>(n, , start)
        s = Identity(word)
    }""")
    assert_round_trip(ab.onnx.load(source), {"n": np.array(2), "start": [numbers(2)]}, tmp_path)


def test_each_partition_runs_by_itself(tmp_path):
    class Products(ab.Engine):
        name = "products"

        def supports(self, node):
            return node.op == "onnx::MatMul"

    graph, values = ab.onnx.load(dense_layer()), {"x": numbers(2, 64)}
    expected = ab.compile(graph).run(values)
    _, *partitions = ab.Partitioning(graph, [Products()]).partitions
    assert len(partitions) == 2
    for partition in partitions:
        results = by_runtime(
            saved(partition, tmp_path), {it: values[it] for it in partition.inputs}
        )
        values |= zip(partition.outputs, results, strict=True)
    assert_same(results, expected)


def test_external_data_can_replace_the_files_that_it_was_loaded_from(tmp_path):
    feeds = {"x": numbers(2, 64)}
    path = saved(ab.onnx.load(dense_layer()), tmp_path, external_data=True)
    graph = ab.onnx.load(path)
    graph.replace("w", [graph.add("negative", [graph.constant(graph["w"].value)])])
    saved(graph, tmp_path, external_data=True)
    assert sorted(it.name for it in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 1000
    assert_same(by_runtime(path, feeds), ab.compile(graph).run(feeds))


# The saved file was written from this text. Every later release must open it, so it never changes.
FIRST_FORMAT = """
g (float[n, 3] x, int64 trips, float[3] bias) => (float[n, 3] y, int64[1, m] found)
<float[3] bias = {1, -2, 3}> {
    low = Constant <value = float {0}> ()
    start = Clip (x, low, "")
    y = Loop (trips, "", start) <body = b (int64 i, bool c, float[n, 3] v)
    => (bool d, float[n, 3] w) {
        d = Identity (c)
        w = Add (v, bias)
    }>
    flat_shape = Constant <value = int64[1] {-1}> ()
    flat = Reshape (y, flat_shape)
    found = NonZero (flat)
}"""


def test_a_model_saved_in_the_first_format_opens():
    program = ab.load(Path(__file__).parents[1] / "program" / "saved" / "version-1-onnx.anabranch")
    assert (program.input_names, program.output_names) == (["x", "trips"], ["y", "found"])
    feeds = {"x": np.float32([[-1, 4, 2]]), "trips": np.array(2)}
    for each in (feeds, feeds | {"bias": np.zeros(3, np.float32)}):
        assert_same(program.run(each), by_runtime(model(FIRST_FORMAT), each))
