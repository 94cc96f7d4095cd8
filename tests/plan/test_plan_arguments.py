"""What the graph planners accept, and what they refuse."""

import numpy as np
import pytest

import anabranch as ab

PLANNERS = {
    "toposort": lambda n, edges, values: ab.plan.toposort(n, edges).tolist(),
    "order": lambda *graph: ab.plan.order(*graph).tolist(),
    "partition": lambda *graph: ab.plan.partition(*graph).tolist(),
    "streams": lambda *graph: [it.tolist() for it in ab.plan.streams(*graph).streams],
    "schedule": lambda *graph: ab.plan.schedule(*graph).offsets.tolist(),
}
each_planner = pytest.mark.parametrize("planner", PLANNERS.values(), ids=PLANNERS)


@each_planner
def test_any_spelling_of_a_graph_works(planner):
    edges, values = [[2, 0], [2, 1], [0, 3]], [1, 2, 3, 4]
    expected = planner(4, edges, values)
    assert planner(np.int8(4), tuple(map(tuple, edges)), range(1, 5)) == expected
    assert planner(4, edges + edges, tuple(values)) == expected
    for dtype in [*np.typecodes["AllInteger"], ">i4", object]:
        assert planner(4, np.array(edges, dtype, order="F"), np.array(values, dtype)) == expected


@each_planner
@pytest.mark.parametrize("edges", [[], (), np.empty((0, 2)), np.empty((0, 2), np.uint8)])
def test_empty_graphs_work(planner, edges):
    assert planner(0, edges, []) == []
    assert len(planner(1, edges, [0])) == 1


@each_planner
@pytest.mark.parametrize(
    ("n", "edges", "kind", "cause"),
    [
        (3, [(0, 1), (1, 2), (2, 1)], ValueError, "cycle: 1 -> 2 -> 1"),
        (3, [(2, 2)], ValueError, "cycle: 2 -> 2"),
        (3, [(0, 1), (0, 3)], ValueError, r"edges\[1\] names node 3, out of range"),
        (3, [(-1, 1)], ValueError, "node -1"),
        (3, [(0, 2**32 + 1)], ValueError, "out of range"),
        (3, [(0, 2**63 + 1)], ValueError, "out of range"),
        (3, [(0, 2**80)], ValueError, "out of range"),
        (3, [(0, 1, 2)], ValueError, "shape"),
        (3, [0, 1], ValueError, "shape"),
        (3, [(0, 1), (2,)], ValueError, "regular"),
        (3, [(0, 1.5)], TypeError, "integers"),
        (3, [("0", "1")], TypeError, "integers"),
        (3, None, TypeError, "sequence"),
        (3, np.broadcast_to(np.array([0, 1]), (10**12, 2)), ValueError, "limit"),
        (3, [(0, 1), range(10**12)], ValueError, "limit"),
        (3, [np.broadcast_to(0, 10**12)], ValueError, "limit"),
        (3, [(0, 10**5000)], ValueError, "out of range"),
        pytest.param(-(10**5000), [], ValueError, "at least 0", id="vast"),
        (3, np.ma.array([(0, 1)], mask=[(False, True)]), ValueError, "masked"),
        (3, np.array([(0, -(2**63))]), ValueError, "out of range"),
        (-1, [], ValueError, "at least 0"),
        (3.0, [], TypeError, "integer"),
        (10**12, [], ValueError, "limit of 30,000,000"),
    ],
)
def test_bad_graphs_are_refused(planner, n, edges, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        planner(n, edges, [1, 1, 1])
    assert isinstance(raised.value, ab.Error)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"sizes": [1]}, ValueError, "length 1, but 2"),
        ({"sizes": [1, -1]}, ValueError, r"sizes\[1\] is -1"),
        ({"sizes": [2**62, 2**62]}, OverflowError, "add up"),
        ({"sizes": np.array([1, 2**63], np.uint64)}, OverflowError, "64-bit"),
        ({"sizes": [1, 2**70]}, OverflowError, "64-bit"),
        ({"sizes": [1.5, 1]}, TypeError, "integers"),
        ({"sizes": range(10**12)}, ValueError, "limit"),
        ({"alignment": 2**62}, OverflowError, "add up"),
        ({"alignment": 3}, ValueError, "power of two"),
        ({"costs": [1, np.nan]}, ValueError, r"costs\[1\] is nan"),
        ({"costs": [1, np.inf]}, ValueError, "finite"),
        ({"costs": [1, -1]}, ValueError, "negative"),
        ({"costs": [1e308, 1e308]}, OverflowError, "limit"),
        ({"costs": [1j, 1]}, TypeError, "real"),
        ({"costs": [1]}, ValueError, "length"),
        ({"event_cost": np.nan}, ValueError, "event_cost must be finite"),
        ({"max_streams": 0}, ValueError, "at least 1"),
        ({"max_streams": 1.5}, TypeError, "integer"),
        ({"max_streams": "many"}, ValueError, "auto"),
        ({"max_streams": "auto"}, ValueError, "threads"),
        ({"memory_limit": -1}, ValueError, "at least 0"),
        ({"uses": [(0, 2)]}, ValueError, "block 2"),
        ({"overwrites": [(2, 0, 1)]}, ValueError, "node 2"),
        ({"devices": [0, 10**9]}, ValueError, "256 devices"),
        ({"widths": [0, 1]}, ValueError, "at least 1"),
        ({"engines": [0]}, ValueError, "length"),
        ({"labels": ["a", "b"]}, TypeError, "integers"),
    ],
)
def test_bad_options_are_refused(options, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        ab.plan.schedule(2, [(0, 1)], **{"sizes": [1, 1], **options})
    assert isinstance(raised.value, ab.Error)


def test_unsigned_labels_are_never_negative():
    labels = np.array([2**64 - 1, 2**63, 2**64 - 1], np.uint64)
    plan = ab.plan.streams(3, [(0, 1), (1, 2)], labels=labels)
    assert [stream.tolist() for stream in plan.streams] == [[0, 2], [1]]


def test_an_unknown_sort_is_refused():
    with pytest.raises(ab.Error, match="reverse_dfs"):
        ab.plan.toposort(1, [], "random")


def test_sizes_and_costs_at_their_limits_work():
    n, edges = 4, [(0, 1), (0, 2), (0, 2), (1, 3)]
    sizes, costs = [2**62 - 3, 1, 1, 1], [-0.0, 1e289, 1e289, 5e-324]
    assert ab.plan.order(n, edges * 4, sizes)[0] == 0
    plan = ab.plan.schedule(n, edges, sizes, costs=costs, max_streams="auto", threads=2**62)
    assert len(plan.streams) == 2
    assert plan.size <= 2**62
