"""What CuPy code means under jit.

Each case has its meaning in NumPy. A real GPU also compares it with CuPy itself. The reference
engine runs the plans, since it is the tracing that is tested here.
"""

import inspect
import itertools

import numpy as np
import pytest

import anabranch as ab
from anabranch.trace.gpu.twins import in_numpy_terms, numpy_twins
from anabranch.trace.values import leaves

SAME = """
x + v * 2 - xp.sqrt(x) / 3; xp.maximum(x, v); xp.exp(-x).sum(axis=0); xp.where(x > 5, x, -1.0)
xp.sum(x); x.max(); x.mean(1, keepdims=True); xp.std(x, ddof=1); x.argmax(axis=1); xp.ptp(x)
xp.argmin(x, 0, keepdims=True); xp.any(x > 3); xp.cumsum(x, axis=1); xp.prod(v); xp.nansum(x)
x @ v; xp.dot(v, v); xp.matmul(x, x.T); xp.einsum("ij,j->i", x, v); xp.outer(v, v); x.dot(v)
xp.tensordot(x, x, 2); xp.linalg.norm(x); xp.linalg.norm(x, axis=1); xp.trace(x); xp.kron(v, v)
xp.zeros((2, 3)); xp.ones(3, dtype=xp.float32); xp.full(2, 1.5); xp.eye(3); xp.arange(1, 9, 2)
xp.linspace(0, 1, 5); xp.zeros_like(x); xp.full_like(k, 7); xp.array([1.0, 2.0]); xp.asarray(x)
xp.identity(2); xp.tri(3); xp.meshgrid(v, v)[0]; xp.mgrid[0:2, 0:3]; xp.hanning(5); xp.sqrt(2.0)
xp.concatenate([x, x], axis=1); xp.stack((v, v)); xp.vstack([x, v]); xp.roll(x, 1, 0); xp.flip(x)
xp.pad(v, 1); xp.tile(v, 2); xp.repeat(v, 2); xp.reshape(x, -1); x.T.reshape(-1); xp.diff(x)
xp.clip(x, 2, 5); x.clip(max=3); xp.around(x / 7, 2); xp.abs(-x); xp.isclose(x, v); xp.tril(x)
xp.allclose(x, x); xp.count_nonzero(x); xp.take(v, k); x[:, k]; x[1, 2]; x[k[0]]; x[[0, 2], [1, 3]]
x[x > 4].sum(); x.astype(xp.int32); x.copy(); xp.broadcast_to(v, (2, 4)) + 1; xp.add.reduce(x)
xp.multiply.outer(v, v); xp.split(v, 2)[1]; xp.moveaxis(x, 0, 1); xp.gradient(v); xp.average(v)
k // 2; k % 3; k * 2.5; k.sum(); (k > 1) & (k < 3); x.astype(xp.float32) * 0.1; v**2; -k
xp.sort(-v); xp.median(x); x[x > 4]; xp.unique(k); xp.linalg.solve(x @ x.T + xp.eye(3), x[:, 0])
xp.fft.fft(v); xp.nonzero(v > 1)[0]; xp.argsort(-v); x[x > 4][1:] * 2
xp.sort(-x[x > 4]); xp.median(x[x > 4]); x[x[:, 0] > 1].T * 2; v[: int(k[0])] + 1
xp.take(v[v > 1], k[1])
"""
DIFFERENT = {
    "v[k + 3]": "v[(k + 3) % 4]",
    "x[[3, -7], k[:2]]": "x[[0, 2], k[:2]]",
    "x[..., k - 9]": "x[..., (k - 9) % 4]",
    "xp.take(x, k + 11)": "np.take(x, (k + 11) % 12)",
    "x.take(k + 2, axis=0)": "x.take((k + 2) % 3, axis=0)",
    "v[(k + 4)[k > 0]]": "v[k[k > 0]]",
    "v[v > 0.7][k]": "v[v > 0.7][k % 3]",
    "v[v == 1] // 0.1": "np.full(1, 10.0)",
    "xp.put(v, k + 4, v[:3] * 0); v": "v[k] = 0; v",
    "v[k + 4] = 0; v": "v[k] = 0; v",
    "xp.add.at(v, k + 4, 1); v": "np.add.at(v, k, 1); v",
    "s = v[1]; v[1] = 9; s + 0": "v[1] = 9; v[1]",
    "s = v[1]; s += 5; v": "v[1] += 5; v",
    "s = t = v.sum(); s *= 2; t": "2 * v.sum()",
    "x.diagonal()[...] = 0; x": "np.fill_diagonal(x, 0); x",
    "y = x.T + 1; y.ravel()[0] = -1; y": "y = x.T + 1; y[0, 0] = -1; y",
    "(x.T * 2).strides": "(24, 8)",
    "(v * 0 + 1) // 0.1": "np.full(4, 10.0)",
    "v %= 0.5; v": "v -= np.floor(v / 0.5) * 0.5; v",
    "xp.concatenate(tup=[v, v])": "np.concatenate([v, v])",
    "xp.reshape(x, newshape=(4, 3))": "x.reshape(4, 3)",
    "xp.argmax(x, 1, None, None, True)": "np.argmax(x, 1, keepdims=True)",
    "y = x; y @= xp.eye(4) * 2; x - y": "-x",
    "max(v[0], v[1], v.sum() - 9), min(0.75, v[2])": "v[1], v[2]",
    "x.ptp(axis=0)": "np.ptp(x, axis=0)",
    "xp.copyto(v, 2, where=None); v": "v[...] = 2; v",
    "v[0] = v[1:2]; v": "v[0] = v[1]; v",
    "isinstance(x, xp.ndarray), isinstance(x[0, 0], np.ndarray)": "True, False",
    "xp.get_array_module(1, x) is xp, hasattr(x, 'get')": "True, True",
}
ON_THE_HOST = {
    "x.T.get()": "x.T.copy()",
    "xp.asnumpy(x * 2)[1:]": "(x * 2)[1:]",
    "x.sum().get()": "np.array(x.sum())",
    "x.get()[0, 1], x.get().sum()": "x[0, 1], x.sum()",
    "float(x.sum()), int(k[1]), v.max().item()": "float(x.sum()), int(k[1]), v.max().item()",
    "h = x.get(); h[h > 4]": "x[x > 4]",
    "x[x > 4].get() + 1": "x[x > 4] + 1",
    "h = np.zeros(2); h[1] = v.sum(); h": "np.array([0, v.sum()])",
    "x += 1; np.arange(3) * 2": "x += 1; np.arange(3) * 2",
}


def arguments():
    return np.arange(12.0).reshape(3, 4), np.array([1.0, 2.25, 0.5, 4.0]), np.array([2, 0, 3])


def program(source, xp):
    *statements, result = source.split("; ")
    lines = ["def program(x, v, k):", *statements, f"return {result}"]
    exec("\n    ".join(lines), namespace := {"np": np, "xp": xp})
    return namespace["program"]


def assert_means(gpu, source, meaning, xp, on_host=False):
    given = arguments()
    expected = list(leaves(program(meaning, np)(*given)))
    function = program(source, xp)
    jitted = ab.jit(function, strict=True, reference=True)
    for run in [jitted, jitted] if gpu.simulated or xp is np else [jitted, function]:
        moved = [gpu.to_device(it) for it in arguments()]
        for found, wanted in zip([*leaves(run(*moved))], expected, strict=True):
            if on_host or (type(wanted) in (bool, int) and "allclose" not in source):
                assert type(found) is type(wanted), source
            else:
                assert type(found) is gpu.cupy.ndarray, source
                found = gpu.to_host(found)
            np.testing.assert_allclose(found, wanted, 1e-6, 1e-9, err_msg=source, strict=True)
        for found, wanted in zip(moved, given, strict=True):
            np.testing.assert_array_equal(gpu.to_host(found), wanted, source)


@pytest.mark.parametrize("source", SAME.strip().replace("\n", "; ").split("; "))
def test_cupy_means_what_numpy_does(gpu, cp, source):
    assert_means(gpu, source, source, cp)


def test_numpy_on_cupy_arrays_means_the_same(gpu, cp):
    lenient = "xp.zeros(4) + v", "xp.maximum.reduce(x)", "xp.sum(v, where=v > 1)"
    for source in "xp.exp(x).sum(0)", "xp.sort(-v)", *lenient:
        assert_means(gpu, source, source, np)


@pytest.mark.parametrize("source", DIFFERENT)
def test_where_cupy_differs_jit_follows_it(gpu, cp, source):
    assert_means(gpu, source, DIFFERENT[source], cp)


@pytest.mark.parametrize("source", ON_THE_HOST)
def test_results_on_the_host(gpu, cp, source):
    assert_means(gpu, source, ON_THE_HOST[source], cp, on_host=True)


def test_cupy_promotes_as_numpy_does(gpu):
    """The tracer has only NumPy's rules. This asks CuPy's private resolver, and runs no kernel."""
    cupy, compared = gpu.cupy, 0
    arrays = [cupy.ndarray((1,), code) for code in "?bBhHiIlLefdFD"]
    for name, ufunc in vars(np).items():
        twin = getattr(cupy, name, None) if isinstance(ufunc, np.ufunc) else None
        if not isinstance(twin, cupy.ufunc) or name != ufunc.__name__:
            continue
        for operands in itertools.product(arrays, *[[*arrays, 1, 1.0, 1j]] * (ufunc.nin - 1)):
            ours = [getattr(it, "dtype", type(it)) for it in operands]
            theirs = [
                it if hasattr(it, "dtype") else cupy._core._scalar.CScalar(it) for it in operands
            ]
            try:
                expected = ufunc.resolve_dtypes((*ours, *[None] * ufunc.nout))[ufunc.nin :]
                found = twin._ops.guess_routine(name, {}, theirs, None, None).out_types
            except TypeError:
                continue
            assert found == expected, (name, ours)
            compared += 1
    assert compared > 5000


def test_no_argument_lands_in_another_of_numpys_parameters(gpu):
    members = [
        it for home in (gpu.cupy, gpu.cupy.linalg, gpu.cupy.fft) for it in vars(home).values()
    ]
    twins = [(it, numpy_twins().get(id(it))) for it in members if inspect.isfunction(it)]
    renamed = {}
    for original, twin in (it for it in twins if it[1] is not None):
        try:
            theirs, ours = inspect.signature(original), inspect.signature(twin)
        except ValueError:
            continue
        named = [it for it in theirs.parameters.values() if it.kind < it.VAR_POSITIONAL]
        args, kwargs = in_numpy_terms(twin, original, (tuple(it.name for it in named), {}))
        assert all(name == value for name, value in kwargs.items())
        for parameter, (name, other) in zip(
            named[: len(args)], ours.parameters.items(), strict=False
        ):
            if name != parameter.name and other.kind is not other.VAR_POSITIONAL:
                assert parameter.default is parameter.empty, twin
                assert parameter.name not in ours.parameters, twin
                renamed[twin] = parameter.name
    assert renamed[np.concatenate] == "tup"
