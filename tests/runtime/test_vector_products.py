"""Matrix-vector products whose rows end in mid-register. Small integers make them exact."""

import numpy as np
import pytest

from agreement import assert_agrees


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_every_short_row_length(dtype):
    random = np.random.default_rng(0)
    matrices = [random.integers(1, 9, (131, n)).astype(dtype) for n in range(2, 36)]
    vector = random.integers(1, 9, 131).astype(dtype)
    if np.dtype(dtype).kind == "f":
        # It must count once, and reach neither the previous row nor another column.
        for matrix in matrices:
            matrix[5, matrix.shape[1] // 2] = np.inf

    def program(matrices, vector):
        return [(it @ vector[: it.shape[1]], vector @ it, vector @ it[:, 1:]) for it in matrices]

    assert_agrees(program, matrices, vector)


def test_a_two_by_two_result_of_long_rows():
    rows = np.random.default_rng(0).integers(1, 9, (2, 5001)).astype(np.float32)
    assert_agrees(lambda rows: rows @ rows.T, rows)
