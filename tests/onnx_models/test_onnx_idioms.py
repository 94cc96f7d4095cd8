"""Groups of nodes that are run as one op, and those that only look like them."""

import numpy as np
import pytest
from onnx_cases import agreeing, model, numbers

LOG_SOFTMAX = """g (float[a, b] x, float[a, b] other) => (float[a, b] y, float[c, d] total)
    <int64[1] rows = {1}, int64[1] columns = {0}> {
    largest = ReduceMax(x, rows)
    shifted = Sub(x, largest)
    powers = Exp(shifted)
    total = ReduceSum(powers, rows)
    logarithm = Log(total)
    y = Sub(shifted, logarithm)
}"""


def test_a_spelt_out_log_softmax_keeps_small_log_probabilities():
    x = np.float32([[5, -25], [-np.inf, 1], [np.inf, 0], [-np.inf, -np.inf]])
    program = agreeing(model(LOG_SOFTMAX), feeds := {"x": x, "other": x})
    np.testing.assert_allclose(program.run(feeds)[0][0], [-np.exp(-30), -30], rtol=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ReduceSum(powers, rows)", "ReduceSum<keepdims = 0>(powers, rows)"),
        ("ReduceSum(powers, rows)", "ReduceSum(powers, columns)"),
        ("ReduceSum(powers, rows)", "ReduceSum(powers)"),
        ("Exp(shifted)", "Exp(x)"),
        ("ReduceMax(x, rows)", "ReduceMax(other, rows)"),
        ("Sub(shifted, logarithm)", "Sub(logarithm, shifted)"),
    ],
)
def test_a_group_that_differs_runs_as_it_is_written(old, new):
    feeds = {"x": numbers(3, 3), "other": numbers(3, 3) - np.float32([[0], [0], [200]])}
    agreeing(model(LOG_SOFTMAX.replace(old, new)), feeds)
