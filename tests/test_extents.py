"""Shapes that vary at run time, compared with plain NumPy."""

import ast

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_outcome

N = 7
ROOM = 3 * N * N


def operands():
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    x, y, A = (rng.integers(-9, 10, shape).astype(float) for shape in (N, N + 2, (N, N)))
    return x, y, A, np.array([0, 2, 2, 3, 6, 1, -2, 9])


def note(row, result):
    """Store a result's size, shape and elements."""
    row[0] = np.size(result)
    for axis, extent in enumerate(np.shape(result)):
        row[1 + axis] = extent
    row[4 : 4 + np.size(result)] = np.reshape(result, -1)


def in_a_loop(source):
    """A function that runs statements and an expression for each `i`, and keeps every result."""
    *statements, expression = source.split("; ")
    lines = [*statements, f"note(out[i], {expression})"]
    namespace = {"np": np, "ab": ab, "note": note}
    exec(
        "def fn(x, y, A, p):\n"
        f"    out = np.zeros(({N}, {ROOM}))\n"
        "    def body(i, state):\n"
        + "".join(f"        {line}\n" for line in lines)
        + f"    ab.fori_loop(0, {N}, body, None)\n"
        "    return out\n",
        namespace,
    )
    return namespace["fn"]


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
    np.trace(A[:i, i:]), np.tril(A[:i, :i]), np.triu(A[i:], 1)
    x[i:][0], x[i:][-1], x[: i + 1][i // 2], x[i:][[0, -1]], x[i:][1:3], x[:i][::-1][::2]
    x[: i + 1] += 1; x[i:] = y[2 + i :]; x[: p[i]] = 0.5; x
    x[1 : i + 1] = x[:i]; x[:i] = x[:i][::-1]; x
    A[i, :i] = A[:i, i]; A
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
    x[x > i] @ A[0][x > i], x[x > i].var(), x[x > i][::-1], np.zeros(x[x > i].shape)
"""
WITH_FALLBACKS = """
    np.sort(x[:i]), np.argsort(A[i:, :i], 0, kind="stable"), np.median(x[i:])
    np.unique(x[:i]), np.unique(A % (i + 1), return_counts=True)[1], np.union1d(x[i:], y[:i])
    np.einsum("ij,j", A[i:, :i], x[:i]), np.convolve(x[i:], y[:3]), np.isin(x[:i], y)
    x[:i].sort(); x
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
    fn = assert_agrees(in_a_loop(source), *operands(), exact=False)
    assert not fn.explain(*operands()).fallbacks


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", list(cases(WITH_KERNELS))[::3])
def test_the_reference_engine(source):
    assert_agrees(in_a_loop(source), *operands(), exact=False, engine="reference")


@pytest.mark.parametrize("source", list(cases(WITH_FALLBACKS)))
def test_fallbacks(source):
    assert_agrees(in_a_loop(source), *operands())


@pytest.mark.parametrize("source", list(cases(FAILING)))
def test_errors(source):
    assert assert_same_outcome(in_a_loop(source), *operands()) in (IndexError, ValueError)
