"""Fourier transforms are NumPy's own to the last bit, but write into the arena."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_same_outcome

X = np.random.default_rng(0).standard_normal((4, 5, 6))


@pytest.mark.parametrize("family", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    "call",
    [
        "(x)",
        "(x, 9, 0, 'ortho')",
        "2(x)",
        "2(x, s=(3, 8), norm='forward')",
        "2(x, s=(-1, 4))",
        "n(x)",
        "n(x, axes=(2, 0))",
        "n(x, axes=(1, 1))",
    ],
)
def test_transforms_agree(family, call):
    function = eval(f"lambda x: np.fft.{family}{call}")
    complexes = [] if family == "rfft" else [X.T * (1 + 2j), (X + 1j).astype(np.complex64)]
    for x in (X, X.astype(np.float32)[:, ::-1], X.astype(int), *complexes):
        assert_same_outcome(function, x)


@pytest.mark.filterwarnings("ignore::anabranch.FallbackWarning")
@pytest.mark.parametrize("family", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("call", ["(x, n=0)", "(x, axis=3)", "(x, norm='none')", "2(x[0, 0])"])
def test_bad_arguments_raise_as_in_numpy(family, call):
    function = eval(f"lambda x: np.fft.{family}{call}")
    with pytest.raises((ValueError, IndexError)) as expected:
        function(X)
    with pytest.raises(expected.type):
        ab.jit(function)(X)


def test_the_steps_between_lie_in_the_arena():
    report = ab.jit(lambda x: np.fft.irfft2(np.fft.rfft2(x))).explain(X)
    assert report.arena_bytes >= 2 * np.fft.rfft2(X).nbytes
