"""Shapes that depend on data, and ops that only ONNX's evaluator has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_cases import agreeing, assert_same, by_runtime, model, numbers

import anabranch as ab

DETECTOR = model("""g (float[1, n, 4] corners, float[1, 1, n] logits)
    => (float[?, 4] boxes, float[?] top)
    <int64[1] most = {20}, float[1] overlap = {0.3}, float[1] least = {0.5}, int64 last = {2},
     int64[1] rest = {-1}, int64[2] rows = {-1, 4}, int64[1] three = {3}> {
    scores = Sigmoid(logits)
    kept = NonMaxSuppression(corners, scores, most, overlap, least)
    which = Gather<axis = 1>(kept, last)
    all = Reshape(corners, rows)
    boxes = Gather(all, which)
    flat = Reshape(scores, rest)
    theirs = Gather(flat, which)
    count = Shape(which)
    k = Min(count, three)
    top, where = TopK(theirs, k)
}""")


def detections(seed):
    return {"corners": numbers(1, 12, 4, seed=seed), "logits": numbers(1, 1, 12, seed=seed + 1)}


def test_what_follows_a_shape_that_depends_on_data_runs_natively():
    runs = [*map(detections, range(4)), {**detections(0), "logits": np.full((1, 1, 12), -9, "f")}]
    report = agreeing(DETECTOR, *runs[:4]).explain(runs[0])
    assert report.fallbacks == [] and len(report.boundaries) == 1
    assert "the shape of 'kept' depends on data" in str(report)
    assert [it.shape for it in ab.compile(DETECTOR).run(runs[4])] == [(0, 4), (0,)]


def test_threads_may_find_the_stages_together():
    program, runs = ab.compile(DETECTOR), [*map(detections, range(4))] * 2
    with ThreadPoolExecutor(4) as pool:
        for feeds, results in zip(runs, pool.map(program.run, runs), strict=True):
            assert_same(results, by_runtime(DETECTOR, feeds))


def test_a_result_whose_size_depends_on_data_needs_one_plan():
    source = model("g (float[2, 3] x) => (int64[2, ?] y) { r = Relu(x)  y = NonZero(r) }")
    program = agreeing(source, *({"x": numbers(2, 3, seed=it)} for it in range(5)), check=True)
    assert program.cache_info().misses == 1


def test_a_feed_that_decides_a_shape_is_fixed_for_a_plan():
    source = model(
        "g (float[6] x, int64[2] s) => (float[?, ?] y) { r = Reshape(x, s)  y = Exp(r) }"
    )
    shapes = [(2, 3), (3, 2), (2, 3), (-1, 1), (3, 2)]
    runs = [{"x": numbers(6, seed=at), "s": np.int64(it)} for at, it in enumerate(shapes)]
    program = agreeing(source, *runs)
    assert program.cache_info().misses == 3 and program.explain(runs[0]).boundaries == []
    runs[0]["s"][:] = 1, 6
    assert program.run(runs[0])[0].shape == (1, 6)


def test_a_computed_range_has_a_plan_for_each_length_and_not_for_each_input():
    source = model("""g (int64[3] lengths) => (bool[3, ?] mask)
        <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        longest = ReduceMax<keepdims = 0>(lengths)
        steps = Range(zero, longest, one)
        column = Unsqueeze(lengths, last)
        mask = Less(steps, column)
    }""")
    program = agreeing(source, feeds := {"lengths": (1, 4, 2)}, {"lengths": (0, 0, 0)})
    misses = program.cache_info().misses
    assert program.run({"lengths": [4, 3, 3]})[0].sum() == 10
    assert program.cache_info().misses == misses and program.explain(feeds).fallbacks == []


def test_strings_and_sequences_fall_back_and_the_rest_does_not():
    source = model(
        """g (string[n] words, float[n] x) => (string[n] twice, seq(float[?]) parts, float[?] y)
            <int64 first = {0}> {
            twice = StringConcat(words, words)
            [exp] e = Exp(x)
            parts = SplitToSequence(e)
            part = SequenceAt(parts, first)
            y = Neg(part)
        }""",
        20,
    )
    feeds = {"words": ["a", "ß"], "x": numbers(2)}
    report = agreeing(source, feeds).explain(feeds)
    ops = ["onnx::StringConcat", "onnx::SplitToSequence", "onnx::SequenceAt"]
    assert [it.op for it in report.fallbacks] == ops and report.kernels == 2
    assert "strings" in report.fallbacks[0].reason


def test_narrow_weights_and_casts_fall_back():
    source = model(
        """g (float[2] x) => (float[2] y) <int4[2] w = {225}, float scale = {0.5}> {
            weights = DequantizeLinear(w, scale)
            narrow = Cast<to = 16>(x)
            wide = Cast<to = 1>(narrow)
            y = Mul(wide, weights)
        }""",
        21,
    )
    assert ab.compile(source).run({"x": [1.001, 3.0]})[0].tolist() == [0.5, -3]


def test_random_ops_are_drawn_on_every_run():
    program = ab.compile(
        model("g () => (float[9] y) { r = RandomUniform<shape = [9]>()  y = Neg(r) }")
    )
    assert program.run()[0].tolist() != program.run()[0].tolist()


def test_variables_are_written_once_per_step_and_never_by_explain():
    graph, count = ab.Graph(), np.zeros(1, np.int64)
    variable, one = graph.variable(count), graph.constant(np.ones(1, np.int64))
    before = graph.add("onnx::Identity", [variable], outputs=1)
    written = graph.add("assign_add", [variable, one], after=[before])
    filled = graph.add("onnx::Expand", [one, variable], after=[written], outputs=1)
    graph.outputs = [before, graph.add("assign_add", [variable, graph.add("sum", [filled])])]
    program = ab.compile(graph)
    assert program.explain().fallbacks == [] and count == 0
    assert [it.item() for it in program.run(steps=2)] == [2, 6] and count == 6


def test_an_error_in_a_later_stage_names_its_node():
    source = model("""g (float[3] x) => (float[?, ?] y) {
        at = NonZero(x)
        f = Cast<to = 1>(at)
        [culprit] y = Add(f, x)
    }""")
    program = ab.compile(source)
    with pytest.raises(ValueError, match="node 'culprit'") as caught:
        program.run({"x": [1, 0, 1]})
    assert isinstance(caught.value, ab.Error)
    assert program.run({"x": [1, 1, 1]})[0].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("device", ["cpu", "card"])
def test_an_engine_works_on_both_sides_of_a_cut_and_inside_a_loop(device):
    class Negating(ab.Engine):
        name = "negating"

        def supports(self, node):
            return node.op == "onnx::Neg"

        def compile(self, graph):
            assert len(graph.nodes("onnx::Neg")) == len(graph.inputs) == len(graph.outputs)
            return lambda *arrays: [-it for it in arrays]

    source = model("""g (float[n] x, int64 trips) => (float[1, ?] y) {
        a = Neg(x)
        at = NonZero(a)
        b = Cast<to = 1>(at)
        c = Neg(b)
        y = Loop<body = body (int64 i, bool on, float[1, ?] v) => (bool still, float[1, ?] w) {
            still = Identity(on)
            minus = Neg(v)
            w = Add(minus, minus)
        }>(trips, , c)
    }""")
    engine = Negating()
    engine.device = device
    runs = [{"x": np.float32(it), "trips": 3} for it in ([0, 1, 2], [1, 1, 1])]
    report = agreeing(source, *runs, engines=[engine]).explain(runs[0])
    assert not {it.op for it in report.fallbacks} & {"onnx::NonZero", "onnx::Cast", "onnx::Add"}
