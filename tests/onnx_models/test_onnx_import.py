"""The forms that models really have, and what the graph keeps of them."""

import gc
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import settings
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import agreeing, assert_same, dense_layer, model, numbers, with_external_data

import anabranch as ab
from anabranch.onnx._ops import lowering
from kernel_counts import statistics

X = {"x": np.float32([1, -2, 3])}


def test_a_path_a_string_and_a_message_all_compile(tmp_path):
    source = dense_layer()
    before = source.SerializeToString()
    onnx.save(source, path := tmp_path / "layer.onnx")
    for given in (source, path, str(path), ab.onnx.load(path)):
        (y,) = ab.compile(given).run({"x": (x := numbers(2, 64))})
        assert_same([y], [np.maximum(x @ numbers(64, 32, seed=1), 0)])
    assert source.SerializeToString() == before


def test_nodes_keep_their_names_scopes_and_types():
    source = dense_layer()
    scope = ": Net/blocks: ModuleList/blocks.0: Block/blocks.0.act: ReLU/relu: aten.relu.default"
    source.graph.node[1].metadata_props.add(key="namespace", value=scope)
    graph = ab.onnx.load(source)
    assert [(it.name, it.op) for it in graph] == [
        ("x", "Data"),
        ("w", "Const"),
        ("/layer/MatMul", "onnx::MatMul"),
        ("/layer/Relu", "onnx::Relu"),
    ]
    assert graph["/layer/Relu"].attributes["scope"] == "blocks/0/act"
    assert (graph["/layer/MatMul"].shape, graph["/layer/MatMul"].dtype) == (("n", 32), np.float32)
    assert graph.attributes["output_names"] == ("y",)
    assert ab.Graph.parse(str(graph)) == graph


def test_names_may_be_missing_repeated_or_those_of_values():
    source = model("g (float[3] x) => (float[3] y) { a = Neg(x)  b = Abs(a)  y = Add(a, b) }")
    for names in (["", "", ""], ["n", "n", "n"], ["x", "y", "a"], ["x:0", "a:1", ""]):
        for node, name in zip(source.graph.node, names, strict=True):
            node.name = name
        assert ab.compile(source).run(X)[0].tolist() == [0, 4, 0]


def test_an_imported_graph_can_be_edited_and_mixed_with_built_in_ops():
    graph = ab.onnx.load(dense_layer())
    graph.replace("/layer/Relu", ["/layer/MatMul"])
    total = graph.add("sum", graph.outputs, attributes={"axis": 1})
    graph.outputs = [graph.add("onnx::Abs", [total], outputs=1)]
    assert total.shape == ("n",)
    x = numbers(2, 64)
    assert_same(ab.compile(graph).run({"x": x}), [abs((x @ numbers(64, 32, seed=1)).sum(1))], 1e-4)


def test_unsorted_nodes_and_omitted_inputs_and_outputs():
    source = model("""g (float[3] x) => (float[3] y, int64[?] counts) {
        y = Clip(negative, , high)
        _, , , counts = Unique(y)
        high = Constant<value_float = -1.0>()
        negative = Neg(x)
    }""")
    y, counts = ab.compile(source).run(X)
    assert (y.tolist(), counts.tolist()) == ([-1, -1, -3], [1, 2])


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
def test_an_op_has_the_meaning_of_the_models_opset(opset):
    source = model("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset)
    agreeing(source, {"x": numbers(2, 3, 4)}, check=True)


def test_local_functions_are_inlined_with_their_attributes_and_scopes():
    source = model(
        """g (float[3] x) => (float[3] y, float[3] z, float[3] same) {
            [first] y, same = mine.twice<slope = 0.25>(x)
            z = mine.leaky(x)
        }
        <domain: "mine", opset_import: ["": 18, "mine": 1]>
        twice<slope>(a) => (c, a) {
            [one] b = mine.leaky<alpha: float = @slope>(a)
            c = mine.leaky<alpha: float = @slope>(b)
        }
        <domain: "mine", opset_import: ["": 18]>
        leaky<alpha: float = 0.5>(x) => (y) { [op] y = LeakyRelu<alpha: float = @alpha>(x) }""",
        mine=1,
    )
    assert "first/one/op" in ab.onnx.load(source)
    results = [it.tolist() for it in ab.compile(source).run(X)]
    assert results == [[1, -0.125, 3], [1, -1, 3], [1, -2, 3]]


def test_an_op_without_a_lowering_runs_natively_by_its_definition():
    source = model("g (float[2, 3, 2, 2] x) => (float[] y) { y = MeanVarianceNormalization(x) }")
    feeds = {"x": numbers(2, 3, 2, 2)}
    assert agreeing(source, feeds, tolerance=1e-4).explain(feeds).fallbacks == []


@pytest.mark.parametrize("ir_version", [3, 8])
def test_an_initialiser_that_is_an_input_is_a_default(ir_version):
    text = "g (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"
    program = ab.compile(model(text, ir_version=ir_version))
    for _ in range(2):
        assert program.run(X)[0].tolist() == [1, -4, 9]
        assert program.run({**X, "w": [2, 2, 2]})[0].tolist() == [2, -4, 6]


def test_sparse_initialisers_are_made_dense():
    source = model("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    values, at = (
        numpy_helper.from_array(np.float32([5]), "w"),
        numpy_helper.from_array(np.int64([1])),
    )
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [3]))
    assert ab.compile(source).run(X)[0].tolist() == [1, 3, 3]


def test_outputs_are_new_arrays_even_if_they_are_inputs_constants_or_repeated():
    text = "g (float[3] x) => (float[3] x, float[3] w, float[3] y, float[3] y)"
    program = ab.compile(model(text + " <float[3] w = {1, 2, 3}> { y = Neg(x) }"))
    for result in program.run(X):
        result += 10
        assert result.max() < 20
    assert X["x"].tolist() == [1, -2, 3] and program.run(X)[1].tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["past + 1", 'a "b"', "größe", "min", "?", "0x", "a.b/c"])
def test_a_dimension_may_have_any_name(name):
    source = model("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
    for value in (*source.graph.input, *source.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = name
    agreeing(source, {**X, "z": X["x"]})


def test_wrong_annotations_do_not_change_results():
    text = "g (float[n] x) => (float[7, 1] y) <float[5] a> { a = Neg(x)  y = Abs(a) }"
    assert ab.compile(model(text)).run(X)[0].tolist() == [1, 2, 3]


def test_shape_arithmetic_folds_away_and_a_new_shape_compiles_no_kernel():
    source = model("""g (float[n, m, 8] x) => (float[n, ?] y)
        <int64[1] zero = {0}, int64[1] rest = {-1}> {
        shape = Shape(x)
        n = Gather(shape, zero)
        target = Concat<axis = 0>(n, rest)
        flat = Reshape(x, target)
        y = Tanh(flat)
    }""")
    program = agreeing(source, feeds := {"x": numbers(20, 30, 8)})
    assert (program.explain(feeds).kernels, program.explain(feeds).partitions) == (1, 1)
    compilations = statistics().compilations
    assert program.run({"x": numbers(21, 33, 8)})[0].shape == (21, 264)
    assert statistics().compilations == compilations


def test_constants_fold_once_and_all_plans_share_them():
    source = model("""g (float[n, 512] x) => (float[n, 512] y) {
        turned = Transpose(w)
        scaled = Neg(w)
        a = Add(x, scaled)
        y = Add(a, turned)
    }""")
    source.graph.initializer.append(numpy_helper.from_array(numbers(512, 512), "w"))
    program, feeds = ab.compile(source, cache_size=8), [numbers(512, 512), numbers(1, 512)]
    program.run({"x": feeds[0]})
    tracemalloc.start()
    program.explain({"x": feeds[1]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512 * 512 * 4
    w = numbers(512, 512)
    assert_same(program.run({"x": feeds[1]}), [feeds[1] - w + w.T])


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data_is_read_from_beside_the_model(tmp_path, offset, monkeypatch):
    path = with_external_data(tmp_path, "weights/w.bin", offset)
    monkeypatch.chdir(tmp_path / "weights")
    program = ab.compile(path)
    gc.collect()
    assert_same(program.run(feeds := {"x": numbers(2, 64)}), ab.compile(dense_layer()).run(feeds))


def test_external_data_over_two_gigabytes_is_mapped_and_not_read(tmp_path):
    rows = 2**21 + 1
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 1024)
        file.write(np.arange(256, dtype="<f4").tobytes())
    source = model("g (int64[n] ids) => (float[n, 256] y) { y = Gather(table, ids) }")
    table = source.graph.initializer.add(
        name="table", dims=[rows, 256], data_type=TensorProto.FLOAT
    )
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (path := tmp_path / "large.onnx").write_bytes(source.SerializeToString())
    graph = ab.onnx.load(path)
    program = ab.compile(graph)
    assert program.run({"ids": [-1, 0]})[0].tolist() == [list(range(256)), [0] * 256]
    # A change to the file shows through, so nothing on the way has made a copy.
    with (tmp_path / "table.bin").open("r+b") as file:
        file.write(np.float32(7).tobytes())
    assert graph["table"].value[0, 0] == program.run({"ids": [0]})[0][0, 0] == 7


def test_links_into_one_store_are_followed_as_in_a_hub_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    with_external_data(blobs, "w.bin").rename(blobs / "aa")
    (blobs / "w.bin").rename(blobs / "bb")
    (snapshot / "model.onnx").symlink_to("../blobs/aa")
    (snapshot / "w.bin").symlink_to("../blobs/bb")
    assert np.array_equal(ab.onnx.load(snapshot / "model.onnx")["w"].value, numbers(64, 32, seed=1))


def test_the_reference_engine_and_the_check_run_a_model():
    feeds = {"x": numbers(2, 64)}
    assert agreeing(dense_layer(), feeds, reference=True).explain(feeds).fallbacks
    agreeing(dense_layer(), feeds, check=True)


def test_the_check_notices_a_wrong_lowering(monkeypatch):
    monkeypatch.setitem(lowering._LOWERINGS, "Relu", lowering.find("Abs"))
    with pytest.raises(AssertionError, match="differs"):
        ab.compile(dense_layer(), check=True, scope_passes=False).run({"x": numbers(2, 64)})


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("ConvTranspose<group = 2>(x, w, b)", [11, 22]),
        ("Gelu(x)", [0.8413447460685429] * 2),
        ("HardSwish(x)", [2 / 3] * 2),
    ],
)
def test_the_check_does_not_follow_the_evaluators_faults(node, expected):
    source = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        g (double[1, 2, 1] x) => (double[1, 2, 1] y)
        <double[2, 1, 1] w = {{1, 2}}, double[2] b = {{10, 20}}> {{ y = {node} }}""")
    (y,) = ab.compile(source, check=True).run({"x": np.ones((1, 2, 1))})
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-14)


def test_an_op_of_another_domain_can_be_registered():
    source = model(
        "g (float[3] x) => (float[3] y) { y = test.ops.Shift<by = 2.0>(x) }", **{"test.ops": 1}
    )
    ab.register_op("test.ops::Shift", lambda x, *, by: x + np.float32(by))
    assert ab.compile(source).run(X)[0].tolist() == [3, 0, 5]


def test_an_engine_can_take_some_of_the_nodes():
    class Rectifier(ab.Engine):
        name = "rectifier"

        def supports(self, node):
            return node.op == "onnx::Relu"

        def compile(self, graph):
            return lambda x: [np.maximum(x, 0)]

    feeds = {"x": numbers(2, 64)}
    report = agreeing(dense_layer(), feeds, engines=[Rectifier()], check=True).explain(feeds)
    assert (report.partitions, report.fallbacks) == (2, [])


@pytest.mark.generated
def test_a_long_chain_is_imported_run_and_saved(tmp_path):
    count = 100_000 if settings().max_examples > 100 else 1500
    source = model(f"g (int64 v0) => (int64 v{count}) <int64 one = {{1}}> {{ v1 = Add(v0, one) }}")
    for at in reversed(range(1, count)):
        source.graph.node.add(op_type="Add", input=[f"v{at}", "one"], output=[f"v{at + 1}"])
    ab.onnx.save(ab.onnx.load(source), path := tmp_path / "chain.onnx")
    assert ab.compile(path).run({"v0": 0})[0] == count


def test_the_backend_runs_models_and_nodes():
    backend, x = ab.onnx.backend, numbers(2, 64)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    prepared = backend.prepare(dense_layer(), "CPU", threads=1, rtol=0.1)
    (y,) = backend.run_model(dense_layer(), [x])
    for inputs in (x, [x], {"x": x}):
        assert np.array_equal(prepared.run(inputs)["y"], y)
    with pytest.raises(ab.Error, match=r"takes the inputs \['x'\], but is given 2"):
        prepared.run([x, x])
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(node, [X["x"], np.float32(2)]).y.tolist() == [1, -2, 2]
    node = helper.make_node("Clip", ["x"], ["y"], max=0.0)
    assert backend.run_node(node, [X["x"]], opset_version=9).y.tolist() == [0, -2, 0]
    assert backend.is_compatible(dense_layer())
    assert not backend.is_compatible(model("g (float[3] x) => (float[3] y) { y = Frob(x) }"))


def test_the_weights_of_a_file_are_held_once_while_it_loads(tmp_path):
    source = model("g (float[n] x) => (float[n] y) { a = Add(x, first)  y = Mul(a, second) }")
    weights = {"first": numbers(2**20), "second": numbers(2**20, seed=1)}
    source.graph.initializer.extend(
        numpy_helper.from_array(it, name) for name, it in weights.items()
    )
    onnx.save(source, path := tmp_path / "model.onnx")
    tracemalloc.start()
    graph = ab.onnx.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * path.stat().st_size
    assert graph == ab.onnx.load(source)


def test_a_reshape_of_an_old_opset_has_a_rank_so_that_what_follows_can_be_saved():
    text = """g (float[a, b] x, int64[3] shape) => (float[c] y) <int64[1] flat = {-1}> {
        cube = Reshape(x, shape)
        kept = Relu(cube)
        y = Reshape(kept, flat)
    }"""
    graph = ab.onnx.load(model(text, 11))
    assert (graph["cube"].op, graph["kept"].shape) == ("onnx::Reshape", (None, None, None))
