"""Shapes that vary with the index of a loop, compared with plain NumPy."""

import ast

import numpy as np
import pytest
from extent_checks import N, assert_rolled, defined, operands
from hypothesis import given
from hypothesis import strategies as st

from agreement import assert_agrees, assert_same_outcome

ROOM = 3 * N * N


def in_a_loop(source):
    """A function that runs statements and an expression for each `i`, and keeps every result."""
    *statements, expression = source.split("; ")
    lines = [*statements, f"note(out[i], {expression})"]
    return defined(
        "def fn(x, y, A, p):\n"
        f"    out = np.zeros((N, {ROOM}))\n"
        "    for i in range(N):\n"
        + "".join(f"        {line}\n" for line in lines)
        + "    return out\n"
    )


WITH_KERNELS = """
    A[i, :i] @ x[:i]
    A[:i, :i] @ x[:i], x[i:] @ A[i:, :i]
    A[i:, :i] @ A[:i, 1:]
    A[:i, :i].astype(int) @ p[:i]
    np.dot(A[i, i + 1 :], x[i + 1 :]) + np.inner(x[:i], y[:i]) + np.vdot(x[:i], A[:i, 0])
    A[i + 1 :, i + 1 :] -= np.outer(A[i + 1 :, i], A[i, i + 1 :]) % 3; A
    x[p[i] : p[i + 1]] @ y[p[:-1][p[i] : p[i + 1]]]
    x[: p[i]] @ y[: x[: p[i]].size]
    x[i::-1], x[:i:-2], x[i::3], x[-i:], x[:-i], x[i - 3 : i + 2], x[p[i] : i : -1]
    np.flip(x[:i]), np.fliplr(A[:i, i:]), A[:i, i:].T, x[:i, None], np.expand_dims(x[i:], 0)
    A[i : i + 3, p[i] : p[i] + 3].sum()
    np.zeros(i), np.ones((i, 2)), np.full((2, i), 3), np.zeros_like(A[i:, :i]), np.eye(i)
    np.arange(i), np.arange(i, 5), np.arange(i, -1, -2), np.arange(1, i, 3, dtype=float)
    np.zeros(i % 3), np.zeros(x[: p[i]].shape) + x[: p[i]]
    np.array([x[:i].shape[0], A[i:, :i].size, getattr(x[i:], "size"), np.shape(x[: p[i]])[0]])
    np.argmax(np.abs(A[i:, i])), np.argmin(A[i:, : i + 1]), A[i:].argmax(0), A[:i].argmin(1)
    k = i + np.argmax(np.abs(A[i:, i])); A[[i, k]] = A[[k, i]]; A
    A[[i, 0], :i] = A[[0, i], :i]; A
    np.roll(x, i), np.roll(x, p[i]), np.roll(x[:i], 2), np.roll(A[i:], -i, axis=0), np.roll(A, i)
    x[:i].sum(), A[:i, i:].sum(0), A[:i, i:].sum(1), x[:i].prod(), (x[:i] > 0).all()
    x[i:].max(), A[i:, :i].min(0), x[:i].max(initial=-20), np.ptp(x[i:])
    x[:i].mean(), A[:i, i:].mean(), A[:i].mean(0), np.count_nonzero(A[:i, i:])
    np.linalg.norm(x[:i]), np.linalg.norm(A[i:, :i]), np.linalg.norm(x[:i], np.inf)
    np.cumsum(x[:i]), A[i:, :i].cumsum(1), A[i:, :i].cumsum()
    np.where(x[:i] > 0, y[:i], 0), x[i:].copy(), x[:i].astype(np.float32), x[:i].clip(-2, 2)
    np.concatenate([x[:i], x[i:] * 2]), np.concatenate([x[:i], [1], y[: p[i]]])
    np.stack([x[:i], y[:i]]), np.hstack([A[:i, :i], A[:i, i:]]), np.append(x[:i], 4)
    np.diff(x[:i]), np.diff(A[: p[i]], axis=0), x[:i][1:] - x[:i][:-1]
    np.trace(A[:i, i:]), np.trace(A[p[i] :, :i:-1])
    np.tril(A[:i, :i]), np.triu(A[i:], 1), np.diag(x[:i]), np.diag(A[i:])
    x[i:][0], x[i:][-1], x[: i + 1][i // 2], x[i:][[0, -1]], x[i:][1:3], x[:i][::-1][::2]
    x[: i + 1] += 1; x[i:] = y[2 + i :]; x[: p[i]] = 0.5; x
    x[1 : i + 1] = x[:i]; x[:i] = x[:i][::-1]; x
    A[i, :i] = A[:i, i]; A[:, i] = A[i]; A[i, i:] = A[i:, i]; A
    x[i :: i + 1] = i; y[: i : -1 - i % 3] = 0.5; x[:i][:: p[i + 1]] = 2; np.append(x, y)
    np.add(x[:i], 1, out=y[:i]); np.add.at(x[i:], [0, 0], 1); x[:i].fill(2); np.append(x, y)
    x[: i % 2] + y[: 1 - i % 2], x[:i] * y[i : i + 1 + 0 * p[0]], A[:i, :1] + x[: p[i]]
    x[: 1 + 2 * (i % 2)] + np.arange(3)
    x[:i] = y[p[0] : 1]; x
    x[x > i], A[A > i], A[x > i], A[:, x > i], A[i:, :i][A[i:, :i] > 0], x[:i][y[:i] > 0]
    np.nonzero(x > i)[0], np.where(A > i)[1], np.flatnonzero(A[:i, i:]), np.argwhere(A > i)
    m = x > i - 3; x[m] = x[m] ** 2 % 7 + A[0][m]; x
    m = x > i - 3; x[m] = np.cumsum(x[m]) % 7; x
    m = x[:i] > 0; x[:i][m] -= y[:i][m]; x
    m = A > i; A[m] = np.arange(A[m].size); A
    x[x > i] @ A[0][x > i], x[x > i].var(), x[x > i].max(initial=0)
    x[x > i][::-1], np.zeros(x[x > i].shape)
"""
WITH_FALLBACKS = """
    np.sort(x[:i]), np.argsort(A[i:, :i], 0, kind="stable"), np.median(x[i:])
    np.unique(x[:i]), np.unique(A % (i + 1), return_counts=True)[1], np.union1d(x[i:], y[:i])
    np.einsum("ij,j", A[i:, :i], x[:i]), np.convolve(x[i:], y[:3]), np.isin(x[:i], y)
    np.delete(x, i), np.linspace(0, 1, i), np.array_equal(x[:i], x[: p[i]])
    np.unique(A[:i], axis=0)
    x[:i].sort(); x
    A[:, i] = A[N - 1 - i]; A
    t = np.ones(p[i] + 2); t[1:] = 3; t.sum() + len(t) + t.shape[0]
    k = np.arange(p[i], p[i + 1]); y[k] @ y[k]
    A[i, : i + 1] = A[0, : 2 * i + 2 : 2][:1] + np.sort(x[: i + 1]); A
    np.zeros(p[i] + 2).size, np.repeat(x[:2], p[i] + 2).size, float(np.bincount(p[:i] + 2).sum())
"""
FAILING = """
    x[:i].max()
    x[i + 1 :].argmin()
    x[:i][0]
    x[i:][1]
    x[i:][[0, 2]]
    x[i:][p[i]]
    A[[0, p[i + 1]], :i]
    x[:i] + y[: i + 1 + i % 2]
    x[:i] @ y[: p[i]]
    x[: p[i]] + np.arange(2)
    x[: p[i]] = y[:2]; x
    x[i : i + 2] = y[:2]; x
    x[:2] = y[:i]; x
    x[:i][y[: p[i]] > 0]
    np.zeros(3 - i)
    x[:: p[i]] = 1; x
    np.stack([x[:i], x[: p[i]]])
    x[x > 0] = y[y > i]; x
    A[np.arange(i), np.arange(2)]
"""


def cases(table):
    """A line that ends in several expressions is one case for each."""
    for line in table.strip().splitlines():
        *statements, last = line.strip().split("; ")
        found = ast.parse(last, mode="eval").body
        for part in found.elts if isinstance(found, ast.Tuple) else [found]:
            yield "; ".join([*statements, ast.unparse(part)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", list(cases(WITH_KERNELS)))
def test_kernels(source):
    assert_rolled(assert_agrees(in_a_loop(source), *operands(), exact=False), operands())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", list(cases(WITH_KERNELS))[::3])
def test_the_reference_engine(source):
    assert_agrees(in_a_loop(source), *operands(), exact=False, reference=True)


@pytest.mark.parametrize("source", list(cases(WITH_FALLBACKS)))
def test_fallbacks(source):
    assert_rolled(assert_agrees(in_a_loop(source), *operands()), operands(), has_fallbacks=True)


@pytest.mark.parametrize("source", list(cases(FAILING)))
def test_errors(source):
    assert assert_same_outcome(in_a_loop(source), *operands()) is None


INDICES = [
    "i",
    "j",
    "i + 1",
    "j - 1",
    "i - j",
    "-i",
    "2 * j",
    "6 - i",
    "p[i]",
    "p[j] + i",
    "2",
    "-2",
]
BOUNDS = st.sampled_from(["", "", "99", "-99", *INDICES])
SLICES = st.builds("{}:{}:{}".format, BOUNDS, BOUNDS, st.sampled_from(["", "", "", -1, 2, -3]))
STATEMENTS = [
    "out[i, j] = (x[{s}] * y[: x[{s}].size]).sum()",
    "out[i, j] = x[{s}][{t}].cumsum().sum() + len(x[{s}][{t}])",
    "out[i, j] = A[{s}, {t}].sum(0).sum() + A[{s}, {t}].size",
    "out[i, j] = (x[{s}] + y[{t}]).sum()",
    "out[i, j] = x[{s}] @ A[{t}, j]",
    "out[i, j] = x[{s}][{k}]",
    "out[i, j] = A[{s}, {t}].argmax()",
    "out[i, j] = (A[{s}, {t}] @ x[{t}]).sum()",
    "x[{s}] += 1",
    "x[{s}][{t}] = j",
    "x[{s}] = y[{t}]",
    "x[{s}] = x[{t}] + 1",
    "A[{s}, {t}] -= np.outer(x[{s}], A[i, {t}]) % 3",
    "A[{s}][A[{s}] > j] = i",
]


@given(
    st.sampled_from(STATEMENTS),
    st.fixed_dictionaries({"s": SLICES, "t": SLICES, "k": st.sampled_from(INDICES)}),
    st.sampled_from(["N", "i", "i + 1, N", "i, -1, -1", "p[i] % N"]),
    st.lists(st.integers(-9, 9) | st.sampled_from([-(2**62), 2**62]), min_size=N, max_size=N),
    st.sampled_from([1, -1]),
)
def test_any_slices(statement, parts, inner, loaded, direction):
    x, y, A, _ = operands()
    guarded = np.pad(x, 3)[3:-3][::direction], np.pad(y, 3)[3:-3], np.pad(A, 2)[2:-2, 2:-2]
    fn = defined(
        "def fn(x, y, A, p):\n"
        "    out = np.zeros((N, N))\n"
        "    for i in range(N):\n"
        f"        for j in range({inner}):\n"
        f"            {statement.format(**parts)}\n"
        "    return out\n"
    )
    if jitted := assert_same_outcome(fn, *guarded, np.array(loaded)):
        assert_rolled(jitted, (*guarded, np.array(loaded)), has_fallbacks=True)
