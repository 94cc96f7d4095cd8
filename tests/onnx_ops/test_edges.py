"""Where ONNX differs from NumPy, what is refused, and what the plans look like."""

import numpy as np
import pytest
from single_nodes import EVERYTHING, NOTHING, Draws, assert_agrees, assert_gives, model_of, ours

import anabranch as ab
from anabranch.onnx import _ops

DRAW = Draws(0)
X, IMAGE, EMPTY = DRAW.floats(2, 3), DRAW.floats(1, 2, 4, 4), DRAW.floats(2, 0)
INF, NAN = np.inf, np.nan
f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64

KNOWN = {
    "division truncates": ("Div", (i32([-7, 7, -7]), i32([2, -2, -2])), {}, i32([-3, -3, 3])),
    "long division is exact": ("Div", (i64([2**62 + 1]), i64([-1])), {}, i64([-(2**62) - 1])),
    "power keeps the base's dtype": ("Pow", (i32([2, 3]), f32([0.5, 2])), {}, i32([1, 9])),
    "a large odd exponent": ("Pow", (f32([-1]), i64([2**24 + 1])), {}, f32([-1])),
    "a sum keeps its dtype": ("ReduceSum", (i32([2**31 - 1, 1]),), {}, i32([-(2**31)])),
    "a mean truncates": ("ReduceMean", (i32([-1, -2]),), {}, i32([-1])),
    "float16 adds in float32": ("ReduceMean", (np.full(5000, 100, f16),), {}, f16([100])),
    "float16 runs in float32": ("CumSum", (f16([2048, 1, 1]), [0]), {}, f16([2048, 2048, 2050])),
    "the largest of nothing": ("ReduceMax", (EMPTY, [1]), {}, f32([[-INF], [-INF]])),
    "the least of no integers": ("ReduceMin", (i32([]),), {}, i32([2**31 - 1])),
    "log-sum-exp of infinities": (
        "ReduceLogSumExp", (f32([[-INF, -INF], [INF, 0], [500, -INF]]), [1]), {"keepdims": 0},
        f32([-INF, INF, 500]),
    ),
    "softmax of nothing": ("Softmax", (EMPTY,), {}, EMPTY),
    "softplus does not overflow": ("Softplus", (f32([500, -INF, INF]),), {}, f32([500, 0, INF])),
    "crossed bounds give the upper": ("Clip", (X, f32(2), f32(1)), {}, np.ones_like(X)),
    "a scalar's nonzero has no rows": ("NonZero", (f32(1),), {}, np.zeros((0, 1), i64)),
    "nonzero of nothing": ("NonZero", (EMPTY,), {}, np.zeros((2, 0), i64)),
    "old one-hot ignores negatives": (
        "OneHot", (i64([-1, 1]), [2], f32([0, 1])), {"opset": 9}, f32([[0, 0], [0, 1]]),
    ),
    "quantising saturates": (
        "QuantizeLinear", (f32([1e30, -INF, 2.5, 3.5]), f32(1), np.int8(1)), {},
        np.int8([127, -128, 3, 5]),
    ),
    "resizing spreads no NaN": (
        "Resize", (f32([1, NAN]), None, None, [3]),
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"}, f32([1, NAN, NAN]),
    ),
    "a wild grid reads nothing": (
        "GridSample", (IMAGE, f32([[[[1e30, 0], [0, -INF]]]])), {}, np.zeros((1, 2, 1, 2), f32),
    ),
    "a transpose multiplies no zeros": (
        "ConvTranspose", (f32([[[INF, 1]]]), f32([[[1, 2, 3]]])), {"strides": [2]},
        f32([[[INF, INF, INF, 2, 3]]]),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", KNOWN.values(), ids=KNOWN)
def test_known_answers(case):
    op, inputs, options, expected = case
    assert_gives([expected], op, *inputs, tolerance=0, **options)


@pytest.mark.parametrize("dtype", [f16, f32, np.float64])
@pytest.mark.parametrize("k", [1, 5, 7])
def test_in_order_nan_is_largest_and_zeros_are_equal(dtype, k):
    x = np.array([-0.0, -NAN, -INF, 0.0, INF, NAN, -0.0], dtype)
    for largest, order in enumerate((i64([2, 0, 3, 6, 4, 1, 5]), i64([1, 5, 4, 0, 3, 6, 2]))):
        assert_gives([x[order[:k]], order[:k]], "TopK", x, [k], largest=largest, outputs=2)


def test_a_masked_row_of_attention_gives_zeros():
    q, mask = DRAW.floats(1, 1, 2, 4), np.array([[False, False], [True, False]])
    expected = np.stack([np.zeros(4, f32), q[0, 0, 0]])[None, None]
    assert_gives([expected], "Attention", q, q, q, mask, opset=23)


NO_IMAGES, NO_ROWS, NO_INDICES = IMAGE[:0], X[:0], i64([])
WITHOUT_ELEMENTS = [
    ("Conv", (NO_IMAGES, IMAGE), {}),
    ("ConvTranspose", (NO_IMAGES, DRAW.floats(2, 1, 2, 2)), {"strides": [2, 2]}),
    ("MaxPool", (NO_IMAGES,), {"kernel_shape": [2, 2], "pads": [1] * 4, "outputs": 2}),
    ("AveragePool", (NO_IMAGES,), {"kernel_shape": [2, 2]}),
    ("GlobalAveragePool", (NO_IMAGES,), {}),
    ("Resize", (NO_IMAGES, None, f32([1, 1, 2, 2])), {"mode": "linear"}),
    ("RoiAlign", (IMAGE, DRAW.floats(0, 4), NO_INDICES), {}),
    ("GridSample", (IMAGE, DRAW.floats(1, 0, 3, 2)), {}),
    ("LayerNormalization", (NO_ROWS, X[0]), {}),
    ("InstanceNormalization", (NO_IMAGES, X[:, 0], X[:, 1]), {}),
    ("Gemm", (EMPTY, NO_ROWS, X), {}),
    ("Gather", (NO_ROWS, NO_INDICES), {}),
    ("GatherND", (X, NO_INDICES.reshape(0, 1)), {}),
    ("ScatterND", (X, NO_INDICES.reshape(0, 1), NO_ROWS), {}),
    ("Concat", (NO_ROWS, X, NO_ROWS), {"axis": 0}),
    ("Pad", (EMPTY, [0, 1, 0, 1]), {}),
    ("Tile", (X, [0, 2]), {}),
    ("TopK", (X, [0]), {"outputs": 2}),
    ("ArgMax", (NO_ROWS,), {"axis": 1}),
    ("CumSum", (EMPTY, i64(1)), {"exclusive": 1}),
    ("Compress", (NO_ROWS, NO_INDICES > 0), {"axis": 0}),
    ("Unique", (NO_INDICES,), {"outputs": 4}),
    ("NonMaxSuppression", (DRAW.floats(1, 0, 4), DRAW.floats(1, 1, 0), [5]), {}),
]


@pytest.mark.parametrize("case", WITHOUT_ELEMENTS, ids=lambda it: it[0])
def test_a_detector_that_finds_nothing_runs_on(case):
    op, inputs, options = case
    assert_agrees(op, *inputs, **options)


RECURRENT = DRAW.floats(3, 1, 2), DRAW.floats(1, 2, 2), DRAW.floats(1, 2, 2), None
REFUSED = [
    (IndexError, "out of bounds", "Gather", (X, i64([0, 2])), {}),
    (IndexError, "out of bounds", "Gather", (X, [-3]), {}),
    (IndexError, "out of bounds", "GatherND", (X, i64([[0, 3]])), {}),
    (IndexError, "out of bounds", "ScatterElements", (X, i64([[-3]]), f32([[1]])), {}),
    (IndexError, "negative", "MaxUnpool", (f32([[[1]]]), i64([[[-1]]])), {"kernel_shape": [2]}),
    (IndexError, "negative", "NegativeLogLikelihoodLoss", (X, i64([0, -1])), {}),
    (IndexError, "beyond 2", "Compress", (X, np.array([False, False, True])), {"axis": 0}),
    (IndexError, "batch index", "RoiAlign", (IMAGE, f32([[0, 0, 1, 1]]), i64([-1])), {}),
    (ValueError, "too large", "RoiAlign", (IMAGE, f32([[0, 0, 1e9, 1e9]]), i64([0])), {}),
    (ValueError, "positive", "MaxRoiPool", (IMAGE, f32([[0] * 5])), {"pooled_shape": [1, 0]}),
    (ZeroDivisionError, "by zero", "Div", (i32([1]), i32([0])), {}),
    (ZeroDivisionError, "by zero", "Mod", (i32([1]), i32([0])), {}),
    (TypeError, "float32 and float64", "Add", (X, X.astype(float)), {}),
    (ValueError, "cannot reshape", "Reshape", (X, [-2, 3]), {}),
    (ValueError, "do not split", "Split", (X, [1, 2]), {"outputs": 2}),
    (ValueError, "axis 2", "Softmax", (X,), {"axis": 2}),
    (ValueError, "4 of 3", "TopK", (X, [4]), {"outputs": 2}),
    (ValueError, "delta is zero", "Range", (i64(0), i64(1), i64(0)), {}),
    (ValueError, "remove more", "Pad", (X, [0, -2, 0, -2]), {}),
    (ValueError, "'mirror'", "Pad", (X, [0, 1, 0, 1]), {"mode": "mirror"}),
    (ValueError, "window of 5", "MaxPool", (IMAGE,), {"kernel_shape": [5, 1]}),
    (ValueError, "strides", "MaxPool", (IMAGE,), {"kernel_shape": [2, 2], "strides": [0, 1]}),
    (ValueError, "the bias", "Conv", (IMAGE, IMAGE, X[0]), {}),
    (ValueError, "scales or", "Resize", (IMAGE, None, f32([2, 2])), {}),
    (ValueError, "C has the shape", "Gemm", (X[:1], X, X[:, :2]), {"transB": 1}),
    (ValueError, "a length", "RNN", (*RECURRENT, i32([4])), {"hidden_size": 2}),
    (ValueError, "W must", "RNN", RECURRENT, {"direction": "bidirectional"}),
    (MemoryError, "too large", "Range", (i64(0), i64(2**50), i64(1)), {}),
    (MemoryError, "too large", "Resize", (X, None, None, [2, 2**40]), {}),
    (MemoryError, "too large", "HannWindow", (i64(2**40),), {}),
]  # fmt: skip


@pytest.mark.parametrize("fixed", [NOTHING, EVERYTHING], ids=["fed", "folded"])
@pytest.mark.parametrize("case", REFUSED, ids=[it[2] for it in REFUSED])
def test_bad_input_is_refused_with_its_cause(case, fixed):
    kind, cause, op, inputs, options = case
    with pytest.raises(kind, match=f"'it'.*{cause}") as caught:
        ours(op, *inputs, fixed=fixed, **options)
    assert isinstance(caught.value, ab.Error)


@pytest.mark.parametrize("op", ["Relu", "Gelu", "LSTM"])
def test_an_attribute_of_a_later_opset_is_declined(op):
    with pytest.raises(_ops.DeclinedError, match="'novelty'"):
        _ops.find(op)(RECURRENT[: 3 if op == "LSTM" else 1], {"novelty": 1}, opset=99)


def kernels(op, *inputs, outputs=1, **attributes):
    model, feeds = model_of(op, inputs, 21, outputs, attributes)
    return ab.compile(model).explain(feeds).kernels


def test_loops_stay_rolled():
    weights = DRAW.floats(1, 32, 8)
    short, long = (kernels("LSTM", DRAW.floats(n, 2, 8), weights, weights) for n in (5, 500))
    assert short == long
    short, long = (kernels("TopK", DRAW.floats(n), [n // 2], outputs=2) for n in (50, 5000))
    assert short == long


def test_a_large_selection_is_exact():
    x = DRAW.integers(-500, 500, 20_001, dtype=f32)
    order = np.argsort(-x, kind="stable")[:3000]
    assert_gives([x[order], order], "TopK", x, [3000], outputs=2)
