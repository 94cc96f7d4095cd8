"""Where ONNX's reference evaluator is wrong, a program is not."""

import numpy as np
import onnx
import pytest
from onnx_cases import agreeing, by_runtime, model, numbers

import anabranch as ab

ML = {"ai.onnx.ml": 1}


def test_a_tensor_is_inserted_at_any_position():
    source = model("""g (float[1] x, int64 at) => (float[3] y) {
        minus = Neg(x)
        twice = Add(x, x)
        pair = SequenceConstruct(x, minus)
        all = SequenceInsert(pair, twice, at)
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    program = agreeing(source, *({"x": numbers(1), "at": at} for at in range(-2, 3)))
    with pytest.raises(ab.Error, match="no position 3 in a sequence of 2"):
        program.run({"x": numbers(1), "at": 3})


def test_strings_are_sliced_backwards_from_any_start():
    source = model("""g (string[3] x, int64[1] start) => (string[n] y)
        <int64[1] end = {-9}, int64[1] axis = {0}, int64[1] step = {-1}> {
        y = Slice(x, start, end, axis, step)
    }""")
    words = np.array(["a", "b", "c"], object)
    agreeing(source, *({"x": words, "start": np.array([at])} for at in (-7, -3, 1, 7)))


def test_bfloat16_is_summed_in_single_precision():
    source = model("""g (bfloat16[n] x) => (bfloat16[1] total, bfloat16[n] shares, int64[1] at) {
        total = ReduceSum(x)
        shares = Softmax(x)
        at = ArgMax(x)
    }""")
    x = np.ones(1024, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    total, shares, at = ab.compile(source).run({"x": x})
    assert (total.dtype, shares.dtype, at.dtype) == (x.dtype, x.dtype, np.int64)
    assert (total.tolist(), {*shares.tolist()}) == ([1024], {1 / 1024})


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_rows_are_normalised(norm):
    text = 'g (float[n, 2] x) => (float[n, 2] y) { y = ai.onnx.ml.Normalizer<norm = "%s">(x) }'
    agreeing(model(text % norm, **ML), {"x": np.float32([[1, -4], [0, 0], [-1, -2]])})


@pytest.mark.parametrize(
    ("key", "labels"), [("int64", "int64s = [7, 3]"), ("string", 'strings = ["b", "a"]')]
)
def test_a_classifier_labels_its_scores(key, labels):
    node = f"y = ai.onnx.ml.ZipMap<classlabels_{labels}>(x)"
    source = model(f"g (float[n, 2] x) => (seq(map({key}, float)) y) {{ {node} }}", **ML)
    feeds = {"x": numbers(3, 2)}
    assert ab.compile(source).run(feeds) == by_runtime(source, feeds)


def test_categories_are_mapped_both_ways():
    mapper = 'ai.onnx.ml.CategoryMapper<cats_int64s = [4, 9], cats_strings = ["a", "b"]>'
    text = f"g (int64[n] x) => (string[n] y, int64[n] z) {{ y = {mapper}(x) z = {mapper}(y) }}"
    agreeing(model(text, **ML), {"x": [9, 5, 4]})


def test_probabilities_that_the_evaluator_gets_wrong_are_refused():
    text = """g (float[1, 1] x) => (int64[1] label, float[1, 3] shares) {
        label, shares = ai.onnx.ml.SVMClassifier<
            classlabels_ints = [0, 1, 2], vectors_per_class = [1, 1, 1], rho = [0.0, 0.0, 0.0],
            support_vectors = [1.0, 2.0, 3.0], coefficients = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
            prob_a = [1.0, 1.0, 1.0], prob_b = [0.0, 0.0, 0.0]>(x)
    }"""
    with pytest.raises(ab.Error, match="neither a kernel nor ONNX's evaluator"):
        ab.compile(model(text, **ML)).run({"x": numbers(1, 1)})


def test_an_op_that_nothing_runs_is_refused_in_a_few_words():
    text = "g (map(int64, float) x) => (float[1, n] y) { y = ai.onnx.ml.CastMap(x) }"
    with pytest.raises(ab.Error, match=r"CastMap: neither a kernel nor ONNX's evaluator has it$"):
        ab.compile(model(text, **ML)).run({"x": {0: 1.0}})


def test_classes_are_drawn_with_their_probabilities():
    node = "y = Multinomial<sample_size = 4000, seed = 1.0>(x)"
    program = ab.compile(model(f"g (float[1, 3] x) => (int32[1, 4000] y) {{ {node} }}"))
    (y,) = program.run({"x": np.float32([[0, -np.inf, np.log(3)]])})
    assert y.dtype == np.int32
    np.testing.assert_allclose(np.bincount(y[0]) / 4000, [0.25, 0, 0.75], rtol=0.1)


def test_dropout_in_training_keeps_the_dtype():
    text = "g (float16[n] x, float r, bool t) => (float16[n] y) { y = Dropout<seed = 0>(x, r, t) }"
    (y,) = ab.compile(model(text)).run({"x": np.ones(99, np.float16), "r": 0.5, "t": True})
    assert (y.dtype, {*y.tolist()}) == (np.float16, {0, 2})


def test_a_check_accepts_an_average_over_a_window_that_overhangs():
    options = (
        "kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1, count_include_pad = 1"
    )
    text = f"g (float[1, 1, n] x) => (float[1, 1, m] y) {{ y = AveragePool<{options}>(x) }}"
    agreeing(model(text), {"x": numbers(1, 1, 6)}, check=True)


def test_bfloat16_is_resized_to_the_shape_that_float32_is():
    text = """g (float[n] x) => (float[m] y, float[m] z) <float[1] scales = {0.7}> {
        y = Resize(x, "", scales)
        narrow = Cast<to = 16>(x)
        resized = Resize(narrow, "", scales)
        z = Cast<to = 1>(resized)
    }"""
    y, z = ab.compile(model(text), check=True).run({"x": np.arange(20, dtype=np.float32)})
    assert (len(y), z.tolist()) == (14, y.tolist())
