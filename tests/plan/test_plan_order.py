"""`ab.plan.toposort`, `order` and `partition`."""

import numpy as np
import pytest

import anabranch as ab
import plan_oracles as oracles
from benches.shapes import SHAPES
from plan_oracles import ROUNDS, peak, random_edges

SORTS = ("dfs", "reverse_dfs", "bfs")


def test_sorts_break_ties_as_documented():
    a, b, c = range(3)
    orders = [ab.plan.toposort(3, [(c, a), (c, b)], sort).tolist() for sort in SORTS]
    assert orders == [[c, b, a], [c, a, b], [c, a, b]]
    orders = [ab.plan.toposort(3, [(c, b), (c, a)], sort).tolist() for sort in SORTS]
    assert orders == [[c, a, b], [c, b, a], [c, a, b]]


@pytest.mark.parametrize("sort", SORTS)
def test_a_source_starts_when_nothing_else_is_ready(sort):
    d0, d1, k, p, q = range(5)
    assert ab.plan.toposort(5, [(d0, p), (d1, q), (k, q)], sort).tolist() == [d0, p, d1, k, q]


def test_breadth_and_depth_differ_below_the_first_level():
    edges = [(0, 1), (0, 2), (1, 3), (2, 4)]
    orders = [ab.plan.toposort(5, edges, sort).tolist() for sort in SORTS]
    assert orders == [[0, 2, 4, 1, 3], [0, 1, 3, 2, 4], [0, 1, 2, 3, 4]]


def test_a_reported_cycle_is_a_path_of_the_graph():
    random, cycles = np.random.default_rng(0), 0
    for _ in range(300):
        edges = random.integers(9, size=(8, 2)).tolist()
        try:
            peak(9, edges, [1] * 9, ab.plan.toposort(9, edges))
        except ab.Error as error:
            path = [*error.cycle, error.cycle[0]]
            assert all(path[at : at + 2] in edges for at in range(len(error.cycle)))
            assert " -> ".join(map(str, path)) in str(error)
            cycles += 1
    assert 0 < cycles < 300


def test_a_chain_of_a_million_nodes():
    n = 1_000_000
    edges, backwards = SHAPES["chain"](n)[:, ::-1], np.arange(n)[::-1]
    assert np.array_equal(ab.plan.toposort(n, edges), backwards)
    assert np.array_equal(ab.plan.order(n, edges, np.ones(n, int)), backwards)
    assert np.array_equal(ab.plan.partition(n, edges, np.arange(n) % 2), backwards)
    with pytest.raises(ab.Error, match="999950 more"):
        ab.plan.toposort(n, np.vstack([edges, [0, n - 1]]))


@pytest.mark.generated
def test_small_graphs_get_the_best_order():
    random = np.random.default_rng(1)
    for _ in range(300 * ROUNDS):
        n = int(random.integers(4, 13))
        edges, sizes = random_edges(random, n), random.integers(100, size=n).tolist()
        order = ab.plan.order(n, edges, sizes).tolist()
        assert peak(n, edges, sizes, order) == oracles.least_peak(n, edges, sizes)
        program = oracles.program_order(n, edges)
        assert order == program or peak(n, edges, sizes, order) < peak(n, edges, sizes, program)


def baselines(n, edges, sizes):
    sorts = [ab.plan.toposort(n, edges, sort) for sort in SORTS]
    return [oracles.program_order(n, edges), oracles.greedy_order(n, edges, sizes), *sorts]


@pytest.mark.generated
def test_no_baseline_has_a_lower_peak():
    random = np.random.default_rng(2)
    for n in [*random.integers(13, 120, size=100 * ROUNDS).tolist(), 1000, 3000, 10_000]:
        edges, sizes = random_edges(random, n), (1 << random.integers(12, size=n)).tolist()
        others = baselines(n, edges, sizes)
        if n < 120:
            others.append(oracles.least_peak_first_order(n, edges, sizes))
        ours = peak(n, edges, sizes, ab.plan.order(n, edges, sizes))
        assert ours <= min(peak(n, edges, sizes, order) for order in others)


@pytest.mark.parametrize("shape", SHAPES)
def test_nor_on_large_graphs(shape):
    n = 24_000
    edges, sizes = SHAPES[shape](n), np.random.default_rng(3).integers(1, 1000, n)
    others = baselines(n, edges.tolist(), sizes.tolist())
    ours = peak(n, edges, sizes, ab.plan.order(n, edges, sizes))
    assert ours <= min(peak(n, edges, sizes, order) for order in others)


def test_reductions_that_share_their_data_advance_together_however_numbered():
    edges, n = [], 512
    for reads in ([0], [1], [0, 1]):
        level = list(range(n, n + 256))
        edges += [(2 * at + read, node) for at, node in enumerate(level) for read in reads]
        n += 256
        while len(level) > 1:
            edges += [(node, n + at // 2) for at, node in enumerate(level)]
            level = list(range(n, n + len(level) // 2))
            n += len(level)
    edges, sizes = np.random.default_rng(4).permutation(n)[edges], [1] * n
    # Each of the three trees holds a result for each of its eight levels.
    assert peak(n, edges, sizes, ab.plan.order(n, edges, sizes)) <= 3 * 8 + 5


def test_a_blocked_product_holds_one_factor_however_numbered():
    side = 14
    i, j, k = np.indices((side,) * 3).reshape(3, -1)
    left, right, total = i * side + k, side**2 + k * side + j, 2 * side**2 + i * side + j
    term = 3 * side**2 + np.arange(side**3)
    edges = np.column_stack([np.r_[left, right, term], np.r_[term, term, total]])
    n = term[-1] + 1
    edges, sizes = np.random.default_rng(5).permutation(n)[edges], [1] * n
    # One factor, a row of the other, and the terms of one sum.
    assert peak(n, edges, sizes, ab.plan.order(n, edges, sizes)) <= side**2 + 2 * side + 1


def test_a_result_that_is_kept_is_made_late():
    edges, sizes = [(1, 2)], [10, 20, 1]
    assert ab.plan.order(3, edges, sizes).tolist() == [0, 1, 2]
    assert ab.plan.order(3, edges, sizes, keep=[0]).tolist() == [1, 2, 0]


def count_partitions(n, edges, engines):
    numbers = ab.plan.partition(n, edges, engines).tolist()
    assert all(numbers[a] <= numbers[b] for a, b in edges)
    assert sorted(number for number, _ in set(zip(numbers, engines, strict=True))) == list(
        range(max(numbers) + 1)
    )
    return max(numbers) + 1


def test_partitions_are_numbered_in_a_run_order():
    x, a, b, c = range(4)
    edges = [(x, b), (x, a), (a, c), (b, c)]
    assert ab.plan.partition(4, edges, [9, 0, 1, 0]).tolist() == [0, 2, 1, 2]
    edges = [(x, a), (a, b), (b, c), (a, c)]
    assert ab.plan.partition(4, edges, [9, 0, 1, 0]).tolist() == [0, 1, 2, 3]
    assert ab.plan.partition(4, edges, [9, 0, 0, 0]).tolist() == [0, 1, 1, 1]


@pytest.mark.generated
@pytest.mark.parametrize(("kinds", "share"), [(2, 1.0), (3, 0.95), (4, 0.95)])
def test_partitions_are_the_fewest(kinds, share):
    random, excess = np.random.default_rng(kinds), []
    for _ in range(300 * ROUNDS):
        n = int(random.integers(2, 11))
        edges, engines = random_edges(random, n), (random.integers(kinds, size=n) - 1).tolist()
        fewest = oracles.fewest_partitions(n, edges, engines)
        excess.append(count_partitions(n, edges, engines) - fewest)
    assert excess.count(0) >= share * len(excess)


def test_every_node_may_have_its_own_engine():
    n = 50_000
    assert count_partitions(n, SHAPES["random"](n).tolist(), [it << 40 for it in range(n)]) == n
