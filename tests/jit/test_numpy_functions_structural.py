"""Arrays are made, joined and rearranged as in NumPy, without the reference engine."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values
from function_checks import VARIANTS, assert_native, assert_runs_natively, assert_same_error, sample

ALL_VARIANTS = [*VARIANTS, ("?", "C"), (">f4", "F")]


@pytest.mark.parametrize(("dtype", "layout"), ALL_VARIANTS)
def test_views(dtype, layout):
    assert_native(
        """
        x.swapaxes(0, -1), x.mT, np.moveaxis(x, (0, 1), (2, 0)), np.flip(x), np.flip(x, (0, 2))
        np.fliplr(x), np.flipud(x), x[:1].squeeze(), np.squeeze(x), np.expand_dims(x, (0, -1))
        np.atleast_1d(x, x[0, 0, 0]), np.atleast_2d(x[0, 0]), np.atleast_3d(x[0], x[0, 0])
        [it.copy() for it in np.broadcast_arrays(x, x[0, :, :1])]
        x.diagonal(), np.diagonal(x, -1, 2, 1), np.diag(x[0], 2), np.diag(x[0], 9)
        np.split(x, 2, 1), np.array_split(x, 3, -1), np.split(x, [1, -1, 9], 2)
        np.hsplit(x, 2), np.vsplit(x, [1]), np.dsplit(x, 5), np.hsplit(x[0, 0], [2])
        x.view(f"u{min(x.itemsize, 8)}") if x.itemsize < 16 else None
        """,
        x=sample((3, 4, 5), dtype, layout),
    )


@pytest.mark.parametrize("layouts", ["CC", "FF", "FC"])
def test_large_blocks_have_rules_of_their_own(layouts):
    x, y = (np.ones((300, 300), *it) for it in zip(("u1", "i1"), layouts, strict=True))
    assert_native("np.block([[x, y], [y.astype(np.float16), x]])", x=x, y=y)


@pytest.mark.parametrize(("dtype", "layout"), ALL_VARIANTS)
def test_copies(dtype, layout):
    assert_native(
        """
        np.concatenate([x, x]), np.concat((x, y), -1), np.concatenate([x, y], None)
        np.concatenate(x), np.concatenate([x, x[:1]], dtype=complex), np.concatenate([x])
        np.stack([x, x]), np.stack([x, x], -1), np.stack([x[0, 0, 0], t])
        np.hstack([x, x]), np.hstack([x[0, 0], t]), np.vstack([x[0], x[1, 0]]), np.dstack(x)
        np.block([[x, x], [x, x]]), np.block([x[0, 0], 2, t]), np.block([[[x, y]]])
        np.r_[x, x], np.r_[0, x[0, 0], 2.5, [1, 2], t], np.r_[t, 1], np.c_[x, y], np.c_[t, 1j]
        np.c_[x[0, 0], x[1, 1]], np.c_[x[0], x[0, :, 0]], np.c_[x[0, 0]], np.r_[x[0, 0], True]
        np.column_stack([x[0], x[0, :, 0]]), np.append(x, 1), np.append(x, y, 1)
        np.roll(x, 2), np.roll(x, -7, 2), np.roll(x, (1, 2, 1), (0, 1, 1)), np.roll(x, 0, 0)
        np.tile(x, 2), np.tile(x[0], (2, 1, 3)), np.tile(x, 1)
        np.repeat(x, 2), x.repeat(3, 1), np.repeat(x, [1, 0, 2], 0)
        np.meshgrid(x[0, 0], y[0, :, 0]), np.meshgrid(x[0, 0], y[0], t, indexing="ij", sparse=True)
        np.tril(x), np.triu(x[0], 1), np.tril(x[0, 0], -1), np.diag(x[0, 0]), np.diag(x[0, 0], -2)
        np.take(x, i), x.take(i, 1), np.take(x, 1, 2), x.take(7), np.take(x, [0, -1], 0)
        np.take(x, i * 3, 0, mode="wrap"), np.take(x, i * 3, 2, mode="clip")
        np.take_along_axis(x[0, :2], i, 1), np.take_along_axis(x, i[0], None)
        np.select([y > 3, y < 0], [x, y], t), np.select([y > 0], [x])
        """,
        x=sample((3, 4, 5), dtype, layout),
        y=sample((3, 4, 5), "i1", "F"),
        i=np.array([[0, 2, -1], [1, 1, 3]]),
        t=0.5,
    )


@pytest.mark.parametrize(("dtype", "layout"), ALL_VARIANTS)
def test_pad(dtype, layout):
    assert_native(
        """
        np.pad(x, 1), np.pad(x, (0, 2), constant_values=t), np.pad(x, 0)
        np.pad(x, ((1, 2), (3, 1)), constant_values=((1, 2), (3, 4.5)))
        [np.pad(x, ((1, 2), (3, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
        np.pad(x[:1], 2, "reflect"), np.pad(x[0], 4, "wrap"), np.pad(x[0], 9, "edge")
        """,
        x=sample((3, 4), dtype, layout),
        t=2.5,
    )


def test_empty_and_zero_dimensional_inputs():
    assert_native(
        """
        np.concatenate([e, e]), np.vstack([e, [1, 2, 3]]), np.roll(e, 1, 0), np.pad(e, 1)
        np.tile(e, 2), e.repeat(2, 1), np.flip(e), np.split(e, 3, 1), np.tril(e), np.diag(e)
        np.stack([s, s]), np.roll(s, 1), np.tile(s, 2), s.repeat(2), np.flip(s), s.squeeze()
        np.expand_dims(s, 0), np.atleast_3d(s), np.append(s, s), s.take(0), np.squeeze(s[()])
        """,
        e=sample((0, 3)),
        s=sample((), "f4"),
    )


@pytest.mark.parametrize(("dtype", "layout"), VARIANTS)
def test_writes(dtype, layout):
    def function(a, b, c, d, e, index, value):
        np.fill_diagonal(a, value)
        np.fill_diagonal(b, a[0])
        c[1:].fill(value)
        np.put_along_axis(c, index, a[:, :1], 1)
        np.putmask(d, a.real > 0, 3)
        np.putmask(d, b.real > 0, b)
        np.einsum("ii->i", d[:, :3])[...] += 1
        return np.concatenate([e[1:], e[:1]], out=e)

    arrays = [sample((3, 4), dtype, layout, seed) for seed in range(5)]
    assert_runs_natively(function, *arrays, np.array([[0], [3], [-2]]), 2.5)


def test_creation():
    assert_native(
        """
        np.linspace(0, 1), np.linspace(a, b, 37), np.linspace(a, b, 9, False, True)
        np.linspace(a, a, 3), np.linspace(0, 5e-324, 9), np.linspace(0, 1, 7, retstep=True)
        np.linspace(a, b, 1, retstep=True), np.linspace(a, b, 0), np.linspace(-9, b, 8, dtype=int)
        np.linspace(x[0], b, 11), np.linspace(x, 2, 5, retstep=True), np.linspace(a, x, 5, axis=1)
        np.linspace(np.float32(0.1), b, 13), np.linspace(a, b, 13, dtype="f4")
        np.eye(3), np.eye(3, 5, 1, int, "F"), np.eye(0), np.identity(2, bool), np.tri(4, 3, -1)
        np.indices((2, 3)), np.indices((2, 3), "f4", sparse=True), np.logspace(0, 3, 4)
        np.fromfunction(lambda i, j, scale: i * scale + j, (3, 4), scale=a)
        """,
        a=0.1,
        b=7.3,
        x=sample(3, "f4"),
    )
    assert_native("np.logspace(a, 3, 9), np.logspace(0, a, 5, base=2)", a=0.5, exact=False)


def test_floats_stay_run_time_values():
    def function(x, t):
        padded = np.pad(x, 1, constant_values=t) * np.linspace(t, 9.0, 6) + np.round(t, 1)
        return np.gradient(padded, t) + np.ndim(t) + np.isclose(padded, t, atol=t)

    jitted, x = ab.jit(function, strict=True), sample(4)
    for t in (0.25, 1.75, 3.0):
        assert_same_values(jitted(x, t), function(x, t))
    assert jitted.cache_info().misses == 1


def test_questions_have_plain_answers():
    assert_native(
        """
        [(np.shape(it), np.ndim(it), np.size(it)) for it in (x, x[0, 0], t, n, [x, x], 3)]
        [(np.isscalar(it), np.iterable(it)) for it in (x, x[0, 0], x[0, 0, ...], t, [t])]
        np.iscomplexobj(x), np.iscomplexobj(t * 1j), np.isrealobj(x), np.size(x, 1)
        np.result_type(x, t), np.result_type(x, x.sum(dtype=float)), np.can_cast(x, "f2")
        np.min_scalar_type(x), np.min_scalar_type(n), np.broadcast_shapes(x.shape, (n, 1, 1))
        np.finfo(x.dtype).eps, np.issubdtype(x.dtype, np.floating)
        """,
        x=sample((2, 3), "f4"),
        t=0.5,
        n=300,
    )


def test_rare_options_still_agree():
    def function(x, counts):
        return np.pad(x, 9, "reflect"), np.pad(x, 1, "maximum"), np.repeat(x, counts, 0)

    assert_agrees(function, sample((3, 4)), np.array([1, 0, 2]))


@pytest.mark.parametrize(
    "expression",
    [
        "np.concatenate([x, x.T])",
        "np.concatenate([x, x[0]], 1)",
        "np.concatenate([x, x], 2)",
        "np.concatenate([x, x], dtype=int)",
        "np.stack([x, x[0]])",
        "np.split(x, 2)",
        "np.split(x, 2, 5)",
        "np.roll(x, 1, 2)",
        "np.pad(x, -1)",
        "np.repeat(x, -1)",
        "np.squeeze(x, 0)",
        "np.take(x, 12)",
        "np.take(x, [3], 0)",
        "np.diag(x[None])",
        "np.fill_diagonal(x[0], 1)",
        "np.linspace(0, 1, -1)",
        "np.eye(-1)",
    ],
)
def test_errors_are_numpys(expression):
    assert_same_error(expression, x=sample((3, 4)))
