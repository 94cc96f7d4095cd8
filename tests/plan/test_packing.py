import _thread
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anabranch as ab
from benches.packing import CAPACITY, FAMILIES, better_greedy, corpus, family

# Far more than is needed. A search that meets the bound returns at once.
AMPLE_SECONDS = 300


def assert_valid(layout, lower, upper, sizes, alignment=1):
    lower, upper, sizes = (np.asarray(column, np.int64) for column in (lower, upper, sizes))
    sizes = -(-sizes // alignment) * alignment * (lower < upper)
    start, stop = layout.offsets, layout.offsets + sizes
    assert start.dtype == np.int64
    assert (start >= 0).all()
    assert not (start % alignment).any()
    assert layout.size == stop.max(initial=0)
    by_offset = np.argsort(start)
    lower, upper, sizes, start, stop = np.array([lower, upper, sizes, start, stop])[:, by_offset]
    peak = 0
    for time in np.unique(lower):
        live = np.flatnonzero((lower <= time) & (time < upper) & (sizes > 0))
        assert (stop[live][:-1] <= start[live][1:]).all()
        peak = max(peak, sizes[live].sum())
    assert layout.lower_bound == peak


buffers = st.lists(
    st.tuples(st.integers(-5, 20), st.integers(1, 9), st.integers(0, 99)), max_size=60
)


@pytest.mark.generated
@given(buffers, st.sampled_from([1, 3, 16]))
def test_the_default_is_valid_and_no_worse_than_greedy(rows, alignment):
    lower, lengths, sizes = np.array(rows, np.int64).reshape(-1, 3).T
    lifetimes = lower, lower + lengths, sizes
    layout = ab.plan.pack(*lifetimes, alignment)
    assert_valid(layout, *lifetimes, alignment)
    assert layout.size <= better_greedy((*lifetimes[:2], -(-sizes // alignment) * alignment))
    assert (ab.plan.pack(*lifetimes, alignment).offsets == layout.offsets).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_realistic_lifetimes_pack_no_worse_than_greedy(name):
    lifetimes = family(name, 1500)
    layout = ab.plan.pack(*lifetimes)
    assert_valid(layout, *lifetimes)
    assert layout.size <= better_greedy(lifetimes)


@pytest.mark.parametrize("name", ["short", "skips", "training"])
def test_many_buffers_stay_near_the_bound(name):
    lifetimes = family(name, 11_000)
    layout = ab.plan.pack(*lifetimes)
    assert_valid(layout, *lifetimes)
    assert layout.size <= 1.03 * layout.lower_bound


def cut_up(seed, pieces, height=1000):
    """The pieces of a rectangle, less a few, so they are known to fit in its height."""
    rng = np.random.default_rng(seed)
    boxes = [(0, 60, height)]
    while len(boxes) < pieces:
        lower, upper, size = boxes.pop(rng.integers(len(boxes)))
        if upper - lower > 1 and rng.random() < 0.5:
            time = rng.integers(lower + 1, upper)
            boxes += [(lower, time, size), (time, upper, size)]
        else:
            part = rng.integers(size + 1)
            boxes += [(lower, upper, part), (lower, upper, size - part)]
    return np.array(boxes)[rng.random(pieces) < 0.95].T


@pytest.mark.generated
@settings(max_examples=settings.default.max_examples // 2)
@given(st.integers(0, 2**32), st.integers(20, 60))
def test_the_search_recovers_a_hidden_layout(seed, pieces):
    lifetimes = cut_up(seed, pieces)
    layout = ab.plan.pack(*lifetimes, time_limit=AMPLE_SECONDS)
    assert_valid(layout, *lifetimes)
    assert layout.size <= min(1000, ab.plan.pack(*lifetimes).size)


@pytest.mark.parametrize("name", "AB")
def test_the_brief_search_solves_easier_instances(name):
    if not (lifetimes := corpus().get(name)):
        pytest.skip("ANABRANCH_CORPUS is not set")
    assert_valid(layout := ab.plan.pack(*lifetimes), *lifetimes)
    assert layout.size == CAPACITY < better_greedy(lifetimes)


@pytest.mark.parametrize("name", "EFGHK")
def test_the_search_solves_hard_instances(name):
    if not (lifetimes := corpus().get(name)):
        pytest.skip("ANABRANCH_CORPUS is not set")
    assert CAPACITY < ab.plan.pack(*lifetimes).size <= better_greedy(lifetimes)
    layout = ab.plan.pack(*lifetimes, time_limit=AMPLE_SECONDS)
    assert_valid(layout, *lifetimes)
    assert layout.size == CAPACITY


@pytest.mark.parametrize("time_limit", [0, 0.2])
def test_a_search_that_is_cut_short_loses_nothing(time_limit):
    lifetimes = family("medium", 2000)
    layout = ab.plan.pack(*lifetimes, 64, time_limit)
    assert_valid(layout, *lifetimes, 64)
    assert layout.size <= ab.plan.pack(*lifetimes, 64).size


def test_the_search_releases_the_gil_and_answers_ctrl_c():
    lifetimes = family("medium", 2000)
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            ab.plan.pack(*lifetimes, time_limit=1e30)
    finally:
        timer.cancel()


@pytest.mark.parametrize("convert", [list, tuple, np.uint8, np.int16, np.uint64])
def test_any_integer_sequence_works(convert):
    layout = ab.plan.pack(convert([0, 1, 2]), convert([2, 3, 4]), convert([100, 120, 100]))
    assert (layout.size, layout.lower_bound) == (220, 220)


def test_empty_things_take_no_room():
    assert ab.plan.pack([], [], [], time_limit=1).size == 0
    layout = ab.plan.pack([0, 3, 0], [9, 3, 9], [0, 500, 10], 8)
    assert (layout.offsets.tolist(), layout.size, layout.lower_bound) == ([0, 0, 0], 16, 16)


def test_extreme_times_and_sizes_work():
    assert ab.plan.pack([-(2**63), 0], [2**63 - 1, 1], [2**61, 2**61]).size == 2**62
    lower, upper, sizes = family("heavy", 300)
    lifetimes = (lower - 150) << 55, (upper - 150) << 55, sizes * (2**62 // sizes.sum())
    assert_valid(ab.plan.pack(*lifetimes, time_limit=0.2), *lifetimes)


@pytest.mark.parametrize(
    ("changes", "kind", "cause"),
    [
        ({"upper": [2]}, ValueError, "upper has length 1"),
        ({"sizes": [1, 2, 3]}, ValueError, "sizes has length 3"),
        ({"upper": [2, 0]}, ValueError, "buffer 1 dies at 0"),
        ({"sizes": [1, -1]}, ValueError, "negative"),
        ({"sizes": [2**62, 1]}, OverflowError, "add up"),
        ({"sizes": [2**64, 1]}, OverflowError, "64-bit"),
        ({"alignment": 2**62}, OverflowError, "add up"),
        ({"sizes": [1.5, 1]}, TypeError, "integers"),
        ({"lower": [[0, 1]]}, ValueError, "one dimension"),
        ({"lower": range(10**12)}, ValueError, "limit"),
        ({"alignment": 0}, ValueError, "alignment"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"time_limit": float("nan")}, ValueError, "time_limit"),
        ({"time_limit": "1"}, TypeError, "time_limit"),
    ],
)
def test_bad_input_is_refused(changes, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        ab.plan.pack(**{"lower": [0, 1], "upper": [2, 3], "sizes": [4, 4]} | changes)
    assert isinstance(caught.value, ab.Error)
