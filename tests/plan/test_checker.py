import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anabranch as ab

# 0 feeds 1 and 2, which feed 3. Buffer i is the result of op i, and 3 reuses the bytes of 0.
DIAMOND = {
    "streams": [[0, 1, 3], [2]],
    "events": [(0, 2), (2, 3)],
    "reads": [[], [0], [0], [1, 2]],
    "writes": [[0], [1], [2], [3]],
    "sizes": [64, 64, 64, 64],
    "offsets": [0, 64, 128, 0],
}


def objection(schedule, **changes):
    with pytest.raises(ab.Error) as caught:
        ab.plan.check(**schedule | changes)
    assert isinstance(caught.value, ValueError)
    return caught.value


def details(failure):
    return failure.kind, failure.ops, failure.buffers, failure.bytes


def test_safe_schedules_pass():
    assert ab.plan.check(**DIAMOND, capacity=192) is None
    assert ab.plan.check([]) is None
    assert (
        ab.plan.check([[], [0]], reads=[{0}], writes=np.zeros((1, 1), np.uint8), sizes=[1]) is None
    )


def test_a_dropped_event_is_a_race():
    failure = objection(DIAMOND, events=[(2, 3)])
    assert details(failure) == ("race", (0, 2), (0,), (0, 64))
    assert str(failure) == (
        "op 0 writes bytes [0, 64) of buffer 0 before op 2 reads them, "
        "but nothing makes op 2 wait for op 0"
    )
    assert details(pickle.loads(pickle.dumps(failure))) == details(failure)


def test_a_shifted_offset_shares_live_bytes():
    failure = objection(DIAMOND, offsets=[0, 64, 127, 0])
    assert details(failure) == ("reuse", (3, 2), (1, 2), (127, 128))


def test_swapped_ops_are_the_wrong_way_round():
    failure = objection(DIAMOND, streams=[[1, 0, 3], [2]])
    assert details(failure) == ("race", (0, 1), (0,), (0, 64))
    assert "runs op 1 before op 0" in str(failure)


def test_cyclic_waits_are_a_deadlock():
    failure = objection(DIAMOND, events=[(0, 2), (2, 3), (3, 2)])
    assert (failure.kind, sorted(failure.events)) == ("deadlock", [1, 2])


def test_edges_must_be_enforced():
    ab.plan.check(**DIAMOND, edges=[(0, 3)])
    assert details(objection(DIAMOND, edges=[(1, 2)])) == ("edge", (1, 2), (), None)


def test_bounds_are_checked():
    assert details(objection(DIAMOND, capacity=191)) == ("bounds", (), (2,), (128, 192))
    assert objection(DIAMOND, offsets=[-1, 64, 128, 0]).kind == "bounds"
    failure = objection(DIAMOND, reads=[[], [(0, 60, 65)], [], []])
    assert details(failure) == ("bounds", (1,), (0,), (60, 65))


def test_devices_and_external_buffers_share_nothing():
    crowded = DIAMOND | {"offsets": [0, 0, 0, 0]}
    ab.plan.check(**crowded, devices=[0, 1, 0, 0], external=[2], capacity=[64, 64])
    assert objection(crowded, devices=[0, 1, 1, 0]).buffers == (1, 2)


def test_only_the_bytes_touched_matter():
    halves = {"streams": [[0], [1]], "sizes": [100]}
    ab.plan.check(**halves, writes=[[(0, 0, 50)], [(0, 50, 100)]])
    assert objection(halves, writes=[[(0, 0, 53)], [(0, 50, 100)]]).bytes == (50, 53)


def test_work_in_place_is_declared_and_exact():
    chain = {"streams": [[0, 1]], "reads": [[], [0]], "writes": [[0], [1]], "sizes": [8, 8]}
    ab.plan.check(**chain, offsets=[0, 0], pointwise=[1])
    assert objection(chain, offsets=[0, 0]).ops == (1, 1)
    assert objection(chain, offsets=[0, 4], pointwise=[1]).ops == (1, 1)


def test_memory_is_not_reused_while_another_stream_reads_it():
    """A delayed branch sums one temporary while the other fills a new one in the same bytes."""
    schedule = {
        "streams": [[0, 2, 3], [1]],
        "reads": [[], [0], [], [1]],
        "writes": [[0], [], [1], []],
        "sizes": [8000, 8000],
        "offsets": [0, 0],
    }
    assert details(objection(schedule, events=[(0, 1)])) == ("reuse", (1, 2), (0, 1), (0, 8000))
    ab.plan.check(**schedule, events=[(0, 1), (1, 2)])


def test_a_view_on_a_third_stream_keeps_its_root_alive():
    """Ops 1 and 2 only make views. Op 3 sums the last one, and op 4 fills something unrelated."""
    schedule = {
        "streams": [[0, 4], [1], [2, 3]],
        "reads": [[], [], [], [(0, 800, 1600)], []],
        "writes": [[0], [], [], [], [1]],
        "sizes": [8000, 8000],
        "offsets": [0, 0],
    }
    assert objection(schedule, events=[(0, 1), (1, 2), (2, 4)]).ops == (3, 4)
    ab.plan.check(**schedule, events=[(0, 1), (1, 2), (3, 4)])


@st.composite
def planned(draw):
    n = draw(st.integers(2, 14))
    reads = [[]] + [draw(st.lists(st.integers(0, op - 1), max_size=3)) for op in range(1, n)]
    edges = [(source, op) for op, sources in enumerate(reads) for source in sources]
    sizes = draw(st.lists(st.integers(1, 50), min_size=n, max_size=n))
    plan = ab.plan.schedule(n, edges, sizes, max_streams=draw(st.integers(1, 8)))
    accesses = {"reads": reads, "writes": [[op] for op in range(n)], "sizes": sizes}
    return (
        plan,
        edges,
        {"streams": plan.streams, "events": plan.events, "offsets": plan.offsets, **accesses},
    )


@pytest.mark.generated
@given(planned())
def test_the_planner_passes_and_any_damage_does_not(case):
    plan, edges, schedule = case
    ab.plan.check(**schedule, capacity=plan.size)
    for row, event in enumerate(plan.events.tolist()):
        failure = objection(schedule, events=np.delete(plan.events, row, axis=0))
        assert failure.kind in ("race", "reuse"), event
    for source, op in edges:
        shifted = plan.offsets.copy()
        shifted[op] = plan.offsets[source] + schedule["sizes"][source] - 1
        assert op in objection(schedule, offsets=shifted).buffers
        swap = np.arange(len(shifted))
        swap[[source, op]] = op, source
        swapped = {"streams": [swap[lane] for lane in plan.streams], "events": swap[plan.events]}
        assert objection(schedule, **swapped).kind == "race"


def test_thousands_of_streams_are_checked():
    n = 20_000
    fan = {
        "streams": np.arange(n + 1)[:, None],
        "reads": [[]] * n + [[0]],
        "writes": [[(0, op, op + 1)] for op in range(n)] + [[]],
        "sizes": [n],
    }
    events = [(op, n) for op in range(n)]
    ab.plan.check(**fan, events=events)
    del events[12_345]
    assert details(objection(fan, events=events)) == ("race", (12_345, n), (0,), (12_345, 12_346))


@pytest.mark.parametrize(
    ("changes", "kind", "cause"),
    [
        ({"streams": [[0, 1, 3], [1]]}, ValueError, "op 1 is on the streams twice"),
        ({"streams": [[0, 1, 4], [2]]}, ValueError, "op 4 is out of range"),
        ({"streams": [0, 1, 2, 3]}, TypeError, r"streams\[0\]"),
        ({"streams": None}, TypeError, "streams"),
        ({"events": [(0, 9)]}, ValueError, "names op 9"),
        ({"events": [(0, 1, 2)]}, ValueError, "shape"),
        ({"reads": [[]]}, ValueError, "reads has length 1"),
        ({"reads": [0, 0, 0, 0]}, TypeError, r"reads\[0\]"),
        ({"reads": [[4], [], [], []]}, ValueError, "names buffer 4"),
        ({"reads": [[-1], [], [], []]}, ValueError, "at least 0"),
        ({"reads": [[0.5], [], [], []]}, TypeError, "integer"),
        ({"reads": [[(0, 8)], [], [], []]}, ValueError, "start, stop"),
        ({"reads": [[(0, 8, 4)], [], [], []]}, ValueError, "stop"),
        ({"reads": [[(0, 0, 2**70)], [], [], []]}, ValueError, "limit"),
        ({"sizes": [64, 64, 64, -1]}, ValueError, "negative"),
        ({"offsets": [0]}, ValueError, "offsets has length 1"),
        ({"offsets": [0, 0, 0, 2**63 - 1]}, ValueError, "not all in arena"),
        ({"offsets": None, "capacity": 9}, ValueError, "offsets"),
        ({"devices": [0, 0, 0, 1], "capacity": [192]}, ValueError, "arena 1 is out of range"),
        ({"external": [4]}, ValueError, "names buffer 4"),
        ({"pointwise": [4]}, ValueError, "names op 4"),
    ],
)
def test_bad_input_is_refused(changes, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        ab.plan.check(**DIAMOND | changes)
    assert isinstance(caught.value, ab.Error)
