"""`np.bincount` has kernels on a guess at its length, and a wrong guess never shows."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_outcome, assert_same_values

BINS = np.array([3, 0, 3, 1, 4, 3])
WEIGHTS = np.array([0.1, 0.2, 0.3, -0.0, 1e16, 0.7])


@pytest.mark.parametrize(
    "function",
    [
        lambda k, w: np.bincount(k),
        lambda k, w: np.bincount(k, w, 7),
        lambda k, w: np.bincount(k.astype(np.uint8), w.astype(np.float32), minlength=5),
        lambda k, w: np.bincount(k > 2, weights=k)[::-1],
        lambda k, w: np.bincount(k[w > 0], w[w > 0]) / 2,
        lambda k, w: np.bincount(k[w > 1e20]),
        lambda k, w: np.bincount([0, 1, 1, 2, 2, 2], w, 3),
    ],
)
def test_counts_have_kernels(function):
    assert assert_agrees(function, BINS, WEIGHTS).explain(BINS, WEIGHTS).fallbacks == []


def test_a_loop_can_carry_what_comes_of_a_count():
    def iterate(k, x):
        for _ in range(20):
            x = x - 0.1 * np.bincount(k, x[k], len(x))
        return x

    assert assert_agrees(iterate, BINS, WEIGHTS).explain(BINS, WEIGHTS).loops[0].is_in_kernel


@pytest.mark.parametrize(
    "function",
    [
        lambda k, w: np.bincount(k, w, 2),
        lambda k, w: np.bincount(k * 100_000).size,
        lambda k, w: np.bincount(k[w > 1e20], w[w > 1e20], 5),
        lambda k, w: np.bincount(k, minlength=3) + np.ones(5),
    ],
)
def test_a_wrong_guess_gives_numpys_answer(function):
    jitted = ab.jit(function, strict=True)
    for _ in range(2):
        assert_same_values(jitted(BINS, WEIGHTS), function(BINS, WEIGHTS))
    assert jitted.cache_info().size == 1


@pytest.mark.parametrize("check", [False, True])
def test_writes_before_a_wrong_guess_happen_once(check):
    def drift(k, total):
        for _ in range(10):
            k += 1
            total += np.bincount(k, minlength=12).size

    jitted = ab.jit(drift, strict=True, check=check)
    for start in (BINS // 4, BINS):
        ours, theirs = (start.copy(), np.zeros(1)), (start.copy(), np.zeros(1))
        jitted(*ours), drift(*theirs)
        assert all(map(np.array_equal, ours, theirs))
    assert "longer array than expected" in jitted.cache_info().retraces[0]


def test_no_guess_follows_an_effect():
    calls = []

    @ab.register_op("test_guesses::note", pure=False, infer=lambda x: x)
    def note(x):
        calls.append(x.sum())
        return x.copy()

    counted = ab.jit(lambda k: np.bincount(note(k), minlength=2), strict=True)(BINS)
    assert calls == [14] and counted.tolist() == [1, 1, 0, 3, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda k, w: np.bincount(k - 1, minlength=9),
        lambda k, w: np.bincount(k, w[1:]),
        lambda k, w: np.bincount(k[w > 0], w[w > 0.15]),
    ],
)
def test_bad_input_raises_as_in_numpy(function):
    assert assert_same_outcome(function, BINS, WEIGHTS) is None


@pytest.mark.filterwarnings("ignore::anabranch.FallbackWarning")
@pytest.mark.parametrize(("shape", "least"), [((6,), -1), ((2, 3), 0)])
def test_bad_arguments_are_left_to_numpy(shape, least):
    with pytest.raises(ValueError, match=r"negative|too deep"):
        ab.jit(lambda k: np.bincount(k.reshape(shape), minlength=least))(BINS)
