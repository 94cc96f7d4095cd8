"""`ab.plan.partition` under groups and limits."""

import collections
import graphlib
import itertools
from random import Random

import numpy as np
import pytest
from hypothesis import given

import anabranch as ab
from engine_cases import random_edges, seeds
from graph_checks import refused


def partition(n, edges, engines=None, **options):
    return ab.plan.partition(n, edges, [0] * n if engines is None else engines, **options).tolist()


def is_acyclic(edges, numbers):
    """Of the partitions, with each node that is left out as one of its own."""
    names = [("node", at) if it < 0 else it for at, it in enumerate(numbers)]
    sorter = graphlib.TopologicalSorter()
    for before, after in edges:
        if names[before] != names[after]:
            sorter.add(names[after], names[before])
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


def is_connected(edges, nodes):
    reached = {min(nodes)}
    for _ in nodes:
        reached |= {it for edge in edges if reached & set(edge) for it in edge if it in nodes}
    return reached == nodes


@given(seeds)
def test_every_constraint_holds(seed):
    random = Random(seed)
    n = random.randint(1, 25)
    edges, engines = random_edges(random, n), [random.randrange(2) for _ in range(n)]
    least, connected = random.choice([1, 1, 2, 3]), random.random() < 0.5
    most = random.choice([None, least, least + 3])
    withdraw = random.sample(range(n), random.randint(0, n // 4))
    options = {"min_size": least, "max_size": most, "connected": connected, "withdraw": withdraw}
    numbers = partition(n, edges, engines, **options)

    assert is_acyclic(edges, numbers)
    assert all(numbers[a] <= numbers[b] for a, b in edges if numbers[b] >= 0)
    assert set(numbers) - {-1} == set(range(max(numbers) + 1))
    left_out = {at for at in range(n) if numbers[at] < 0}
    assert left_out == set(withdraw) if least == 1 else left_out >= set(withdraw)
    sizes = collections.Counter(numbers)
    for number in range(max(numbers) + 1):
        nodes = {at for at in range(n) if numbers[at] == number}
        assert least <= len(nodes) <= (most or n)
        assert len({engines[at] for at in nodes}) == 1
        assert not connected or is_connected(edges, nodes)
    for a, b in edges:
        first, second = numbers[a], numbers[b]
        is_alike = engines[a] == engines[b] and first != second and min(first, second) >= 0
        if is_alike and sizes[first] + sizes[second] <= (most or n) and not left_out:
            assert not is_acyclic(edges, [first if it == second else it for it in numbers])


def labellings(n):
    """Every way to divide n things into sets."""
    found = [[]]
    for _ in range(n):
        found = [[*it, last] for it in found for last in range(max(it, default=-1) + 2)]
    return found


@given(seeds)
def test_what_is_not_withdrawn_has_the_fewest_partitions(seed):
    random = Random(seed)
    n = random.randint(2, 8)
    edges, kept = random_edges(random, n), random.sample(range(n), random.randint(1, min(n - 1, 6)))

    def spread(labels):
        return [labels[kept.index(at)] if at in kept else -1 for at in range(n)]

    fewest = min(max(it) for it in labellings(len(kept)) if is_acyclic(edges, spread(it)))
    assert max(partition(n, edges, withdraw=sorted({*range(n)} - {*kept}))) == fewest


@given(seeds)
def test_a_group_forms_exactly_if_it_can_beside_the_lower_ones(seed):
    random = Random(seed)
    n = random.randint(2, 7)
    edges, engines = random_edges(random, n), [random.random() < 0.3 for _ in range(n)]
    groups = [-1 if engines[at] else random.choice([-1, 10, 20, 2**40]) for at in range(n)]
    numbers = partition(n, edges, engines, groups=groups)
    assert all(numbers[a] <= numbers[b] for a, b in edges)

    def holds(labels, group):
        return len({labels[at] for at in range(n) if groups[at] == group}) == 1

    possible = [
        it
        for it in labellings(n)
        if len({*zip(it, engines, strict=True)}) == len({*it}) and is_acyclic(edges, it)
    ]
    for group in sorted({*groups} - {-1}):
        remaining = [it for it in possible if holds(it, group)]
        assert holds(numbers, group) == bool(remaining)
        possible = remaining or possible


def test_two_groups_that_would_depend_on_each_other():
    a1, u, b2, b1, v, a2 = range(6)
    edges = [(a1, u), (u, b2), (b1, v), (v, a2)]
    numbers = partition(6, edges, groups=[0, -1, 1, 1, -1, 0], withdraw=[u, v])
    assert numbers[a1] == numbers[a2] and numbers[b1] != numbers[b2]
    assert is_acyclic(edges, numbers)


def test_withdrawing_from_the_middle_divides_a_partition():
    edges = [(0, 1), (1, 2)]
    assert partition(3, edges, partition(3, edges), withdraw=[1]) == [0, -1, 1]
    assert partition(3, edges, groups=[-1, 4, 4], withdraw=[1]) == [0, -1, -1]


def test_sizes():
    edges = list(itertools.pairwise(range(7)))
    assert partition(7, edges, max_size=6, min_size=3) == [0, 0, 0, 0, 1, 1, 1]
    assert partition(7, edges, [0, 0, 0, 1, 0, 0, 2], min_size=2) == [0, 0, 0, -1, 1, 1, -1]
    assert partition(3, edges[:2], groups=[0, -1, 0], max_size=3) == [0, 0, 0]
    assert max(partition(3, edges[:2], groups=[0, -1, 0], max_size=2)) == 1
    assert partition(0, [], connected=True, groups=[]) == []


def test_a_long_chain_under_every_option():
    n = 100_000
    nodes = np.arange(n)
    edges = np.column_stack([nodes[:-1], nodes[1:]])
    groups = np.where(nodes % 4 % 3 == 0, nodes // 4, -1)
    numbers = ab.plan.partition(n, edges, nodes // 400, groups=groups, connected=True, max_size=8)
    assert np.array_equal(numbers, nodes // 8)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"groups": [3, -1, 3]}, ValueError, "group 3 has nodes 0 and 2, whose engines differ"),
        ({"groups": [3, 3, -1], "max_size": 1}, ValueError, "group 3 has 2 nodes, but max_size"),
        ({"groups": [0]}, ValueError, "groups"),
        ({"min_size": 0}, ValueError, "min_size must be at least 1"),
        ({"min_size": 3, "max_size": 2}, ValueError, "max_size must be at least 3"),
        ({"max_size": 2.0}, TypeError, "max_size must be an integer"),
        ({"connected": "yes"}, TypeError, "connected must be True or False"),
        ({"withdraw": [3]}, Exception, "withdraw"),
    ],
)
def test_bad_options(options, kind, message):
    with refused(kind, message):
        partition(3, [(0, 1)], [0, 0, 1], **options)


def test_a_cycle_is_named():
    with refused(ValueError, "cycle: 1 -> 2 -> 1"):
        partition(3, [(1, 2), (2, 1)], connected=True)
