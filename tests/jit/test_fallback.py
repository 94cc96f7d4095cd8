"""NumPy calls without a kernel, and the rarer arguments of those that have one.

Each program is traced once and then called on other data, which is what would expose a shape, a
dtype or a view that was wrongly taken to be fixed.
"""

import numpy as np
import pytest

import anabranch as ab
from differential import assert_same_outcomes, program_of
from function_checks import sample

NAMES = "A, v, i, m"
CALLS = [
    (sample((4, 4)), sample(4), np.array([1, 3, 0, 2]), np.array([True, False, True, True])),
    (np.eye(4) * 2, np.array([0.0, 0, 0, 9]), np.array([2, 2, 1, 0]), np.arange(4) == 1),
    (sample((4, 4), seed=1), np.ones(4), np.array([3, 0, 0, 1]), np.zeros(4, bool)),
]


def each_of(programs):
    return pytest.mark.parametrize("source", [it.strip() for it in programs.strip().splitlines()])


@each_of("""
    np.histogram(v, "auto")
    np.histogram(v, 3)[0] * v[:3]
    np.polyfit(v + 1, A[0], 1, full=True)
    np.linalg.eig(A)
    np.emath.sqrt(v)
    np.unique(i, return_counts=True)
    np.repeat(v, i), np.delete(v, m), np.bincount(i)
    t = np.median(v[m]); np.clip(v, -t, t), np.isclose(v, t)
    A[np.sort(np.flatnonzero(m))], A[np.argsort(v[m])]
    A[np.searchsorted(np.arange(4), i[0])]
""")
def test_results_may_depend_on_data_in_shape_and_dtype(source):
    assert_same_outcomes(source, NAMES, CALLS)


@each_of("""
    np.linalg.solve(np.diag(i + 1), v)
    np.polyfit(np.arange(4), v, 1), np.polyfit(i, v, 1)
    np.cov(A, fweights=i + 1)
    7 // int(i[0]), 7 / int(i[1])
    A[np.diag_indices(4)] += 1; A
""")
def test_calls_that_reject_zeros_or_repeat_a_result_are_recorded(source, capfd):
    assert_same_outcomes(source, NAMES, CALLS)
    assert capfd.readouterr() == ("", "")


@each_of("""
    np.add(v, 1, v)
    np.modf(v, v, A[0])
    np.subtract.reduce(A, 0, None, v)
    np.subtract.accumulate(A, 0, None, A)
    np.add.reduceat(A[0], [0, 1, 2, 3], 0, None, v)
    t = v[m]; np.add(t, 1, t); t
    np.add(np.median(v[m]), v, v)
    np.matmul(A, A, out=np.empty((2, 4, 4)))
    np.clip(v, 0, 1, out=(v,))
    np.place(v, m, [1]); np.put(A, i, 3); v.sort(); v
""")
def test_outputs_are_written_however_they_are_passed(source):
    assert_same_outcomes(source, NAMES, CALLS)


@each_of("""
    np.zeros((2, 3), order="f"), np.asarray(A, order="f"), A.copy("f"), A.ravel("f")
    np.zeros((2, 3), order=None), A.T.ravel(None), A.T.copy(None), A.T.astype(int, None)
    A.reshape(2, 8, order="f"), A[m].copy("F")
    A.copy("X")
    A[i + 1, :0]
    A.flat[::5] += 1; A
    A.flat[i] = v; A.flat[i[0]] = 7; A
    t = A.flat[:4]; t += 1; t, A.T.flat[i], A.flat[A.argmax()]
""")
def test_rarer_spellings(source):
    assert_same_outcomes(source, NAMES, CALLS)


@each_of("""
    np.linalg.matrix_power(A, i[0])
    np.unique(v, return_counts=m[0])
    np.median(A, overwrite_input=True)
    np.trim_zeros(v)
    np.lib.stride_tricks.sliding_window_view(v, 2, writeable=True)
    A.flat[:] = v; A
    A.T.flat[1] = 0; A
    A.flat == 0
    pow(i, 2, 3)
""")
def test_what_cannot_be_recorded_is_refused(source):
    with pytest.raises(ab.Error, match="cannot be compiled"):
        ab.jit(program_of(source, NAMES), strict=True)(*CALLS[0])
