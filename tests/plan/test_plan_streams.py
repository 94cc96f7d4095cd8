"""`ab.plan.streams`, and `ab.plan.schedule`, which adds memory."""

import itertools

import numpy as np
import pytest

import anabranch as ab
from benches.shapes import SHAPES
from plan_oracles import ROUNDS, check_events, length, links, random_edges


def numbers(plan):
    found = {node: at for at, stream in enumerate(plan.streams) for node in stream.tolist()}
    return [found[node] for node in range(len(found))]


def chain(n):
    return list(itertools.pairwise(range(n)))


@pytest.mark.generated
def test_events_are_minimal_and_runs_are_short():
    random = np.random.default_rng(0)
    for _ in range(400 * ROUNDS):
        n, most = int(random.integers(1, 50)), int(random.integers(9)) or None
        edges, costs = random_edges(random, n), random.integers(10, size=n).tolist()
        plan = ab.plan.streams(n, edges, costs, most)
        check_events(n, edges, plan)
        assert len(plan.streams) <= (most or n)
        # Graham's bound for list scheduling, which without a maximum is the critical path.
        critical = length(n, edges, costs)
        assert length(n, links(plan), costs) <= critical + (sum(costs) - critical) / (
            most or np.inf
        )


def test_the_critical_path_goes_first():
    edges = [(4, 5), (5, 6), (6, 7)]
    assert length(8, links(ab.plan.streams(8, edges, max_streams=2)), [1] * 8) == 4


def test_streams_that_shorten_nothing_are_not_opened():
    assert len(ab.plan.streams(10, chain(10)).streams) == 1
    assert len(ab.plan.streams(20, chain(10)).streams) == 2
    diamond = [(0, 1), (0, 2), (1, 3), (2, 3)]
    assert len(ab.plan.streams(4, diamond, event_cost=0.1).streams) == 2
    assert len(ab.plan.streams(4, diamond, event_cost=1).streams) == 1


@pytest.mark.parametrize(
    ("edges", "engines", "labels", "most", "expected"),
    [
        (chain(4), [1, 1, 1, 1], None, 100, [0, 0, 0, 0]),
        (chain(3), [1, 2, 3], None, None, [0, 1, 2]),
        (chain(5), [1, 2, 3, 4, 5], [1, 2, 1, 2, 2], None, [0, 1, 0, 1, 1]),
        (chain(4), [1, 1, 1, 1], [1, 1, -1, -1], None, [0, 0, 1, 1]),
        ([(0, 1), (0, 2), (0, 3)], [1, 1, 1, 1], None, 100, [0, 0, 1, 2]),
        ([(0, 1), (0, 2), (0, 3), (0, 4)], [1, 1, 2, 1, 2], None, 2, [0, 0, 1, 0, 1]),
        ([(0, 2), (1, 2)], [1, 1, 2], [1, 2, -1], None, [0, 1, 2]),
        (chain(4), [1, 2, 3, 3], [-1, -1, 7, 7], 2, [0, 0, 1, 1]),
        (chain(3), None, [1, 2, -1], 1, [0, 0, 0]),
        (chain(4), None, [1, 1, 2, -1], 2, [0, 0, 1, 1]),
        (chain(4), None, [1, 2, 2, -1], 2, [0, 1, 1, 0]),
    ],
)
def test_engines_and_labels(edges, engines, labels, most, expected):
    plan = ab.plan.streams(len(expected), edges, None, most, engines=engines, labels=labels)
    assert numbers(plan) == expected
    check_events(len(expected), edges, plan)


A1, A2, B1, B2 = range(4)


@pytest.mark.parametrize(
    ("crossing", "needed"),
    [
        ([(A1, B1), (A1, B2)], [A1, B1]),
        ([(A1, B1), (A2, B1)], [A2, B1]),
        ([(A1, B2), (A2, B1)], [A2, B1]),
    ],
)
def test_implied_events_are_pruned(crossing, needed):
    plan = ab.plan.streams(4, [(A1, A2), (B1, B2), *crossing], labels=[0, 0, 1, 1])
    assert plan.events.tolist() == [needed]


def test_a_wide_fan_gets_a_stream_for_each_branch():
    n = 100_000
    edges = np.vstack([SHAPES["fan"](n), [0, n - 1]])
    plan, branches = ab.plan.streams(n, edges), n // 2 - 1
    assert (len(plan.streams), len(plan.events)) == (branches, 2 * (branches - 1))


def test_a_graph_too_wide_for_its_clocks_gets_fewer_streams():
    n = 40_000
    edges = SHAPES["random"](n)
    plan = ab.plan.streams(n, edges)
    assert 1000 < len(plan.streams) <= 2**26 // n
    assert length(n, links(plan), [1] * n) == length(n, links(plan) + edges.tolist(), [1] * n)


def check_memory(n, edges, sizes, plan):
    """Results that share a byte are ordered, with all their readers, by happens-before."""
    reaches, sizes = check_events(n, edges, plan), np.asarray(sizes)
    place = np.argsort(plan.order)
    assert all(place[a] < place[b] for a, b in links(plan))
    dead_before = reaches.copy()
    for result, reader in edges:
        dead_before[result] &= reaches[reader]
    starts, ends = plan.offsets, plan.offsets + sizes
    shared = np.maximum.outer(starts, starts) < np.minimum.outer(ends, ends)
    assert not (shared & ~dead_before & ~dead_before.T & ~np.eye(n, dtype=bool)).any()
    assert starts.min() >= 0
    assert max(ends.max(), plan.lower_bound) <= plan.size


@pytest.mark.generated
def test_memory_is_safe_at_every_limit():
    random = np.random.default_rng(1)
    for _ in range(100 * ROUNDS):
        n = int(random.integers(2, 70))
        edges, sizes = random_edges(random, n), random.integers(1, 1000, n)
        options = {"costs": random.random(n), "max_streams": random.integers(1, 9), "alignment": 16}
        with pytest.raises(MemoryError) as raised:
            ab.plan.schedule(n, edges, sizes, memory_limit=0, **options)
        needed, free = raised.value.needed, ab.plan.schedule(n, edges, sizes, **options)
        check_memory(n, edges, sizes, free)
        for limit in (needed, max(needed, (needed + free.size) // 2)):
            plan = ab.plan.schedule(n, edges, sizes, memory_limit=limit, **options)
            check_memory(n, edges, sizes, plan)
            assert plan.size <= limit
            assert not (plan.offsets % 16).any()


def test_many_blocks_are_reused_across_streams():
    n = 2400
    edges, sizes = SHAPES["local"](n), np.random.default_rng(2).integers(1, 1000, n)
    plan = ab.plan.schedule(n, edges, sizes, max_streams=4)
    check_memory(n, edges, sizes, plan)
    assert len(plan.streams) == 4
    assert plan.size < 2 * plan.lower_bound


@pytest.mark.parametrize("n", [20, 20_000])
def test_streams_that_never_meet_each_reuse_their_own_bytes(n):
    plan = ab.plan.schedule(n, [(it, it + 2) for it in range(n - 2)], [100] * n)
    assert (len(plan.streams), len(plan.events), plan.size) == (2, 0, 400)


def test_bytes_still_read_on_another_stream_are_not_reused():
    start, ones, slow_sum, twos, quick_sum, join, after = range(7)
    edges = [(start, ones), (ones, slow_sum), (start, twos), (twos, quick_sum)]
    edges += [(slow_sum, join), (quick_sum, join), (join, after)]
    sizes = [8, 8000, 8, 8000, 8, 8, 16_000]
    plan = ab.plan.schedule(7, edges, sizes, costs=[1, 1, 50, 1, 1, 1, 1])
    check_memory(7, edges, sizes, plan)
    assert abs(plan.offsets[ones] - plan.offsets[twos]) >= 8000
    assert plan.size < 16_100


def test_a_limit_trades_concurrency_step_by_step():
    edges = [(2 * branch, 2 * branch + 1) for branch in range(8)]
    lengths = []
    for limit in (8000, 4000, 2000, 1000):
        plan = ab.plan.schedule(16, edges, [1000, 0] * 8, memory_limit=limit)
        check_memory(16, edges, [1000, 0] * 8, plan)
        lengths.append(length(16, links(plan), [1] * 16))
    assert lengths == [2, 4, 8, 16]


def test_a_limit_that_cannot_be_met_names_the_largest_blocks():
    with pytest.raises(
        ab.Error, match=r"needs 700 bytes.*block 1 \(400 bytes\), block 2"
    ) as raised:
        ab.plan.schedule(3, chain(3), [100, 400, 300], memory_limit=699)
    assert (raised.value.needed, raised.value.live) == (700, [1, 2])


def test_engines_stay_together_unless_the_limit_forbids_it():
    options = {"engines": [0, 1] * 3, "max_streams": 1}
    graph = 6, [(0, 1), (2, 3), (4, 5)], [100, 0] * 3
    assert ab.plan.schedule(*graph, **options).order.tolist() == [0, 2, 4, 1, 3, 5]
    assert ab.plan.schedule(*graph, memory_limit=100, **options).order.tolist() == [*range(6)]


def test_a_chain_works_in_place():
    overwrites = [(node, node - 1, node) for node in range(1, 5)]
    plan = ab.plan.schedule(5, chain(5), [64] * 5, overwrites=overwrites)
    assert (plan.offsets.tolist(), plan.size, plan.lower_bound) == ([0] * 5, 64, 64)


def test_an_input_that_another_stream_may_be_reading_is_not_overwritten():
    graph = 3, [(0, 1), (0, 2)], [64, 0, 64]
    assert ab.plan.schedule(*graph, overwrites=[(2, 0, 2)], max_streams=1).size == 64
    assert ab.plan.schedule(*graph, overwrites=[(2, 0, 2)], max_streams=2).size == 128


def test_each_device_has_an_arena_and_unused_blocks_take_no_room():
    uses = [(0, 0), (1, 0), (1, 1)]
    plan = ab.plan.schedule(2, chain(2), [10, 20, 99], uses=uses, devices=[0, 2, 0])
    arenas = [(it.size, it.lower_bound) for it in plan.arenas]
    assert (plan.offsets.tolist(), arenas) == ([0, 0, 0], [(10, 10), (0, 0), (20, 20)])


def test_auto_keeps_a_producer_from_running_away_with_memory():
    n = 400
    edges = [(it, it + 1) for it in range(0, n, 2)] + [(it, it + 2) for it in range(n - 2)]
    graph = n, edges, [1000, 0] * (n // 2)
    assert ab.plan.schedule(*graph, max_streams=2).size == 1000 * n // 2
    plan = ab.plan.schedule(*graph, max_streams="auto", threads=2)
    check_memory(*graph, plan)
    assert len(plan.streams) == 2
    assert plan.size <= 4000
