"""Slow, plain answers to the questions that `ab.plan` answers quickly."""

import functools
import heapq
import itertools
import os

import numpy as np

ROUNDS = 10 if os.environ.get("HYPOTHESIS_PROFILE") == "full" else 1


def random_edges(random, n, degree=None):
    """An acyclic graph with duplicate edges, numbered upwards or at random."""
    degree, reach = degree or random.uniform(0.5, 2.5), random.integers(1, n + 1)
    after = random.integers(1, max(n, 2), size=int(degree * (n - 1)))
    edges = np.column_stack([after - 1 - random.integers(np.minimum(after, reach)), after])
    return (random.permutation(n)[edges] if random.integers(2) else edges).tolist()


def neighbours(n, edges):
    before, after = [[] for _ in range(n)], [[] for _ in range(n)]
    for a, b in dict.fromkeys(map(tuple, edges)):
        before[b].append(a)
        after[a].append(b)
    return before, after


def peak(n, edges, sizes, order):
    """Also asserts that the order is topological."""
    edges = np.asarray(edges, int).reshape(-1, 2)
    assert np.array_equal(np.sort(order), np.arange(n))
    born = np.argsort(order)
    assert (born[edges[:, 0]] < born[edges[:, 1]]).all()
    last = born.copy()
    np.maximum.at(last, edges[:, 0], born[edges[:, 1]])
    changes = np.zeros(n + 1, int)
    np.add.at(changes, born, sizes)
    np.subtract.at(changes, last + 1, sizes)
    return changes.cumsum().max()


def least_peak(n, edges, sizes):
    before, after = ([sum(1 << it for it in row) for row in side] for side in neighbours(n, edges))

    @functools.cache
    def finish(done):
        live = sum(sizes[it] for it in range(n) if done >> it & 1 and after[it] & ~done)
        ready = [it for it in range(n) if not done >> it & 1 and not before[it] & ~done]
        return min((max(live + sizes[it], finish(done | 1 << it)) for it in ready), default=0)

    return finish(0)


def program_order(n, edges):
    return greedy_order(n, edges, [0] * n)


def greedy_order(n, edges, sizes):
    """Always the ready node that adds the least to the live bytes, and of those the lowest."""
    before, after = neighbours(n, edges)
    waiting, readers = [len(it) for it in before], [set(it) for it in after]
    changes = [size if after[node] else 0 for node, size in enumerate(sizes)]
    for node in range(n):
        if len(after[node]) == 1:
            changes[after[node][0]] -= sizes[node]
    ready = sorted((changes[node], node) for node in range(n) if not before[node])
    order = {}
    while ready:
        _, node = heapq.heappop(ready)
        if node in order:
            continue
        order[node] = None
        touched = list(after[node])
        for read in before[node]:
            readers[read].remove(node)
            if len(readers[read]) == 1:
                touched += readers[read]
                changes[touched[-1]] -= sizes[read]
        for successor in after[node]:
            waiting[successor] -= 1
        for other in touched:
            if not waiting[other]:
                heapq.heappush(ready, (changes[other], other))
    return list(order)


def least_peak_first_order(n, edges, sizes):
    """Always the ready node that raises the peak the least, and then as `greedy_order`."""
    before, after = neighbours(n, edges)
    order, done, live, highest = [], set(), 0, 0

    def merit(node):
        dying = [it for it in [*before[node], node] if set(after[it]) <= done | {node}]
        return max(live + sizes[node], highest), sizes[node] - sum(sizes[it] for it in dying), node

    while len(order) < n:
        ready = [it for it in range(n) if it not in done and done.issuperset(before[it])]
        highest, change, node = min(map(merit, ready))
        live += change
        order.append(node)
        done.add(node)
    return order


def fewest_partitions(n, edges, engines):
    """Tries every topological order, and counts its runs of one engine."""
    before, _ = neighbours(n, edges)

    @functools.cache
    def finish(done, engine):
        ready = [it for it in range(n) if it not in done and done.issuperset(before[it])]
        turns = ((engines[it] != engine) + finish(done | {it}, engines[it]) for it in ready)
        return min(turns, default=0)

    return finish(frozenset(), None)


def links(plan):
    steps = [step for stream in plan.streams for step in itertools.pairwise(stream.tolist())]
    return steps + list(map(tuple, plan.events.tolist()))


def closure(n, pairs):
    """Whether a path leads from the row's node to the column's."""
    reaches = np.zeros((n, n), bool)
    for a, b in pairs:
        reaches[a, b] = True
    for node in range(n):
        reaches[reaches[:, node]] |= reaches[node]
    return reaches


def check_events(n, edges, plan):
    """The events suffice, cannot deadlock, and are each needed. Returns happens-before."""
    assert sorted(itertools.chain(*plan.streams)) == list(range(n))
    assert all(len(stream) for stream in plan.streams)
    pairs = links(plan)
    assert len(set(pairs)) == len(pairs)
    reaches = closure(n, pairs)
    assert not reaches.diagonal().any()
    assert all(reaches[a, b] for a, b in edges)
    assert not any((reaches[a] & reaches[:, b]).any() for a, b in plan.events)
    return reaches


def length(n, pairs, costs):
    """The longest path."""
    before, _ = neighbours(n, pairs)
    ends = [0.0] * n
    for node in program_order(n, pairs):
        ends[node] = costs[node] + max((ends[it] for it in before[node]), default=0.0)
    return max(ends, default=0.0)
