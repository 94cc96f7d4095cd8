"""Statistics, products and calculus give NumPy's answers without the reference engine."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values
from function_checks import (
    MORE_VARIANTS,
    VARIANTS,
    assert_native,
    assert_runs_natively,
    assert_same_error,
    sample,
)

SPECIAL = np.array(
    [[1.0, np.nan, 3, np.nan], [np.inf, -np.inf, 0, -0.0], [np.nan] * 4, [2, 5, 5, 2]]
)


@pytest.mark.parametrize(("dtype", "layout"), MORE_VARIANTS)
def test_statistics(dtype, layout):
    assert_native(
        """
        x.mean(), np.mean(x, 1), x.mean((0, -1), keepdims=True), x.mean(0, where=m)
        x.var(), np.std(x, 2, ddof=1), x.var((0, 2), where=m, keepdims=True)
        np.average(x, 0), np.average(x, 2, w, returned=True)
        np.count_nonzero(x), np.count_nonzero(x, 1)
        np.nansum(x, 0), np.nanmean(x, 1), np.nanstd(x, 1)
        x.trace(), np.trace(x, 1, 1, 2)
        np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, keepdims=True)
        """,
        x=sample((3, 4, 5), dtype, layout),
        m=sample((3, 4, 5), "?", seed=1),
        w=np.arange(1, 6, dtype="f4"),
        exact=False,
    )


@pytest.mark.parametrize(("dtype", "layout"), [it for it in MORE_VARIANTS if it[0] != "c16"])
def test_extrema(dtype, layout):
    assert_native(
        """
        x.argmax(), np.argmin(x, 0), x.argmax(-1, keepdims=True), x.argmin(keepdims=True)
        np.nanmax(x, 1), np.nanmin(x), np.ptp(x + 0, (0, 2))
        """,
        x=sample((3, 4, 5), dtype, layout),
    )


def test_nans_and_infinities():
    assert_native(
        """
        x.argmax(), x.argmax(1), x.argmin(1), x.argmin(0)
        np.nansum(x, 1), np.nanmean(x, 1), np.nanvar(x, 1, ddof=1), np.nancumsum(x, 1)
        np.nanmax(x, 1), np.nanmin(x, 1), np.count_nonzero(x)
        np.nan_to_num(x), np.nan_to_num(x.T, nan=t, posinf=7), np.nan_to_num(x[0, 1])
        np.nan_to_num(z), np.isposinf(x), np.isneginf(x)
        np.isclose(x, x.T), np.isclose(x, x, equal_nan=True), np.isclose(x, 2, atol=t)
        np.allclose(x, x), np.allclose(x[3], x[3] + 1e-9), np.isclose(x[0, 0], 1.0)
        np.isclose(t, 1.5), np.allclose(t, 2), np.isclose(i, i + 1, rtol=0.2)
        np.array_equal(x, x), np.array_equal(x, x, True), np.array_equal(x, x[0])
        """,
        x=SPECIAL,
        z=SPECIAL.view(complex),
        i=sample(9, "u1"),
        t=1.5,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_argmax_finds_the_extreme_of_a_fused_producer(dtype):
    # The producer may be computed once for the extreme and again for the comparison.
    assert_native(
        "np.exp(x).argmax(1), np.tanh(x / 9).argmin(0), (x * x + x).argmax()",
        x=sample((301, 67), dtype),
    )


def test_empty_and_zero_dimensional_inputs():
    assert_native(
        """
        e.mean(), e.mean(0), e.var(1), e.std(0), e.argmax(1), np.count_nonzero(e, 0)
        e.T.dot(e), np.linalg.norm(e), np.einsum("ij,ik->jk", e, e), np.trace(e), np.diff(e)
        s.mean(), s.var(), s.argmax(), np.ptp(s), np.dot(s, s), np.linalg.norm(s), s.round(1)
        np.einsum(",", s, s), np.einsum("", s), np.vdot(s, s), np.outer(s, s), np.kron(s, s)
        s[()].mean(), np.mean(t), np.mean([t, 2 * t]), np.dot(t, s), np.cumulative_sum(s)
        np.mean([1.0, 2.0]), np.dot([1, 2], [3, 4]), np.round(2.5), np.round(t, 1)
        """,
        e=sample((0, 3)),
        s=sample((), "f4"),
        t=1.25,
    )


def test_out_arguments_and_selections():
    def function(x, a, b, c, d):
        np.nan_to_num(d, copy=False)
        means = x.mean(0, out=a), x[x > 0].mean()
        return means, np.dot(x, a, out=b), np.einsum("ij,kj->ik", x, x, out=c)

    arrays = sample((3, 4)), np.zeros(4), np.zeros(3), np.zeros((3, 3)), SPECIAL
    assert_runs_natively(function, *arrays, exact=False)


@pytest.mark.parametrize(("dtype", "layout"), MORE_VARIANTS)
def test_products(dtype, layout):
    assert_native(
        """
        np.dot(v, v), a.dot(v), np.dot(v, a.T), np.dot(a, a.T), np.dot(x, a.T), np.dot(a, x.mT)
        np.dot(x, v), np.dot(2, a), np.inner(x, a), np.vdot(a, a), np.outer(a, v)
        np.tensordot(x, a), np.tensordot(a, a), np.tensordot(x, a, (1, 0)), np.tensordot(v, v, 0)
        np.vecdot(a, v), np.vecdot(x, x, axis=0), np.matvec(x, v), np.vecmat(v, x.mT)
        np.kron(a, a), np.kron(v, a)
        np.linalg.multi_dot([v, a.T, a, a.T]), np.linalg.matrix_power(a[:, :3], 5)
        """,
        x=sample((2, 3, 4), dtype, layout),
        a=sample((3, 4), dtype, layout, 1),
        v=sample(4, dtype, layout, 2),
        exact=False,
    )


def test_cross_products_are_exact():
    assert_native(
        "np.cross(a, b), np.cross(a[0], [0, 0, 1]), np.cross(a.T, b[:, None], axis=0)",
        a=sample((5, 3), "f4", "F"),
        b=sample(3, "i4"),
    )


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_norms(dtype):
    assert_native(
        """
        [np.linalg.norm(x, order, 1) for order in (0, 1, 3, 0.5, np.inf, -np.inf)]
        [np.linalg.norm(x[0], order) for order in ("fro", 1, -1, np.inf)]
        np.linalg.norm(x, 1, (2, 0), True), np.linalg.matrix_norm(x)
        np.linalg.vector_norm(x), np.linalg.vector_norm(x, axis=(0, 2), ord=1, keepdims=True)
        """,
        x=sample((3, 4, 5), dtype),
        exact=False,
    )


@pytest.mark.parametrize(("dtype", "layout"), MORE_VARIANTS)
def test_einsum(dtype, layout):
    assert_native(
        """
        np.einsum("ji", a), np.einsum("ii->i", s), np.einsum("...i->i...", x)
        np.einsum("ii", s), np.einsum("ijk->ki", x), np.einsum("ij->i", a[:, :1])
        np.einsum("ij,jk", a, s), np.einsum("ij,jk->ki", a, s), np.einsum("ij,ij->i", a, a)
        np.einsum("bij,bkj->bik", x, x), np.einsum("...j,jk->...k", x, s)
        np.einsum("i,j", s[0], a[0]), np.einsum("ij,ij->ij", a, a[:1]), np.einsum("ij,kl->ik", a, s)
        np.einsum("i,ij,j", a[0], s, a[1]), np.einsum("bij,jj,ij->b", x, s, a)
        np.einsum(a, [0, 1], s, [1, 2]), np.einsum(x, [..., 1], a[0], [1], [...])
        np.einsum("ij,jk", a, s, order="F"), np.einsum("ij,ij", a, a, dtype=complex)
        np.einsum("ij,jk,lk->il", a, s, a, optimize=True), np.einsum("ij,ij", a, a, optimize=True)
        np.einsum("bij,jk->kbi", x, s, optimize=True), np.einsum("ij,jk", a, s, optimize="optimal")
        """,
        x=sample((2, 8, 9), dtype, layout),
        a=sample((8, 9), dtype, layout, 1),
        s=sample((9, 9), dtype, "C", 2),
        exact=False,
    )


def test_einsum_adds_products_to_zero():
    assert_native("np.einsum('i,i->i', x, -x)", x=np.array([0.0, 2.0]))


def test_einsum_of_a_chain_has_no_huge_intermediate():
    matrix = sample((200, 200)) / 10
    chain = ab.jit(lambda a: np.einsum("ab,cd,ef,bc,de->af", a, a, a, a, a), strict=True)
    assert_same_values(chain(matrix), np.linalg.matrix_power(matrix, 5), exact=False)


@pytest.mark.parametrize(("dtype", "layout"), [*VARIANTS, ("f2", "C")])
def test_calculus(dtype, layout):
    arguments = {"x": sample((4, 5), dtype, layout), "t": 0.3}
    assert_native(
        """
        np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x[:, :2]), np.diff(x.real > 0)
        np.gradient(x), np.gradient(x, t, 2, edge_order=2), np.gradient(x[0], t)
        np.cumulative_sum(x, axis=1, include_initial=True)
        np.polyval([2, t, -1], x), np.polyval(x[0], t)
        """,
        exact=dtype != "c16",
        **arguments,
    )
    assert_native(
        """
        np.trapezoid(x, dx=t), np.trapezoid(x, x[:, 0], axis=0), np.trapezoid(x, x)
        np.sinc(x.real), np.sinc(x.real * 0), np.angle(x), np.angle(x, deg=True)
        """,
        exact=False,
        **arguments,
    )


@pytest.mark.parametrize(("dtype", "layout"), [*VARIANTS, ("f2", "permuted"), ("u1", "F")])
def test_rounding(dtype, layout):
    assert_native(
        """
        x.round(), np.round(x, 2), np.around(x * 9, -1), x[0, 0, 0].round(1)
        round(x.real[1, 1, 1], 1), round(x.real.argmax()), x.conj(), x[0, 0, 0].conjugate()
        divmod(x.real, 3), np.divmod(x.real, x.real[0]), divmod(7.5, x.real[0, 0, 0])
        """,
        x=sample((3, 4, 5), dtype, layout),
    )


def test_einsum_on_the_reference_engine_does_not_write_its_operands():
    def function(x):
        return np.einsum("ij,ij->j", x, x, order="A"), np.einsum("i,i", [1, 2], [3, 4])

    matrix = sample((3, 4))
    matrix.flags.writeable = False
    assert_agrees(function, matrix, exact=False)


def test_rare_options_still_agree():
    def function(x):
        return np.linalg.norm(x, 2), np.gradient(x[0], x[1]), (x * 1j).argmax(), round(x[0, 0])

    assert_agrees(function, sample((3, 4)), exact=False)


@pytest.mark.parametrize(
    "expression",
    [
        "x.mean(2)",
        "x.var((0, 0))",
        "x[:0].argmax()",
        "x.argmin(-3)",
        "np.average(x, 1, x[0] * 0)",
        "np.dot(x, x)",
        "np.vdot(x, x[0])",
        "np.tensordot(x, x.T)",
        "np.vecdot(x, x[:, :1])",
        "np.einsum('ij,jk', x, x)",
        "np.einsum('ii', x)",
        "np.einsum('ij->k', x)",
        "np.einsum('ijk', x)",
        "np.linalg.norm(x[0], 'fro')",
        "np.diff(x, -1)",
        "np.gradient(x[:1])",
        "np.cumulative_sum(x)",
    ],
)
def test_errors_are_numpys(expression):
    assert_same_error(expression, x=sample((3, 4)))
