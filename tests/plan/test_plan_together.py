"""`ab.plan.schedule` with all its options at once, judged by `ab.plan.check`."""

import _thread
import threading

import numpy as np
import pytest

import anabranch as ab
from benches.shapes import SHAPES
from plan_oracles import ROUNDS, random_edges


def random_graph(random, n):
    """What both the planner and the checker are told."""
    edges = np.array(random_edges(random, n), int).reshape(-1, 2)
    blocks = n if random.integers(2) else int(random.integers(1, 2 * n))
    choices = [[64], [0, 1, 64, 70, 1000], [1, 2**50]][random.integers(3)]
    graph = {"edges": edges, "sizes": random.choice(choices, blocks)}
    if blocks == n:
        graph["overwrites"] = edges[:, [1, 0, 1]][random.random(len(edges)) < random.random()]
    else:
        rows = random.integers([n, blocks, blocks], size=(random.integers(2 * n), 3))
        graph["uses"] = np.vstack([rows[:, [0, 1]], rows[:, [0, 2]]])
        graph["overwrites"] = np.vstack([rows, rows[::2, [0, 2, 1]]])
    if random.integers(2):
        graph["devices"] = random.choice([0, 1, 255], blocks)
    return graph


def random_options(random, n):
    options = {
        "costs": random.choice([[0.0], [0, 1, 50], [5e-324, 1, 1e280]][random.integers(3)], n),
        "event_cost": random.choice([0, 0.5, 1e290]),
        "max_streams": [1, 2, 3, 8, "auto", 2**63 - 1][random.integers(6)],
        "widths": random.choice([1, 2, 2**40], n),
        "engines": random.integers(-1, 2, n),
        "labels": random.integers(-3, random.choice([1, 3, n]), n),
        "alignment": random.choice([2, 256]),
    }
    chosen = {name: value for name, value in options.items() if random.integers(2)}
    return chosen | {"threads": random.choice([1, 4, 2**40])}


def check(plan, graph, **changes):
    capacity = [it.size for it in plan.arenas]
    described = {"offsets": plan.offsets, "capacity": capacity, **graph, **changes}
    ab.plan.check(plan.streams, plan.events, **described)


@pytest.mark.generated
def test_the_checker_accepts_every_schedule():
    random = np.random.default_rng(0)
    for _ in range(400 * ROUNDS):
        n = int(random.integers(1, random.choice([5, 15, 120])))
        graph, options = random_graph(random, n), random_options(random, n)
        free = ab.plan.schedule(n, **graph, **options)
        check(free, graph)
        limit = int(max(it.size for it in free.arenas) * random.uniform(0.5, 1))
        try:
            plan = ab.plan.schedule(n, **graph, **options, memory_limit=limit)
        except MemoryError as error:
            limit = error.needed
            plan = ab.plan.schedule(n, **graph, **options, memory_limit=limit)
        check(plan, graph, capacity=limit)


@pytest.mark.parametrize("shape", SHAPES)
def test_and_large_ones_however_numbered(shape):
    n, random = 12_000, np.random.default_rng(1)
    edges = random.permutation(n)[SHAPES[shape](n)]
    graph = {"edges": edges, "sizes": 64 << random.integers(3, size=n)}
    graph["overwrites"] = edges[:, [1, 0, 1]]
    for max_streams in (1, 4):
        check(ab.plan.schedule(n, **graph, max_streams=max_streams), graph)


def test_a_long_chain_of_work_in_place_is_checked():
    n, edges = 100_000, SHAPES["chain"](100_000)
    sizes = np.random.default_rng(2).integers(100, 110, n)
    graph = {"edges": edges, "sizes": sizes, "overwrites": edges[:, [1, 0, 1]]}
    plan = ab.plan.schedule(n, **graph)
    assert plan.size == 109
    check(plan, graph)


def test_an_empty_schedule_passes():
    graph = {"edges": [], "sizes": []}
    check(ab.plan.schedule(0, **graph), graph)


def test_the_checker_objects_when_a_schedule_is_damaged():
    graph = {"edges": [(2, 1), (1, 0)], "sizes": [64, 60, 64], "overwrites": [(1, 2, 1)]}
    plan = ab.plan.schedule(3, **graph)
    assert plan.offsets[1] == plan.offsets[2]
    check(plan, graph)
    for damage in (
        {"overwrites": []},
        {"overwrites": [(0, 2, 1)]},
        {"offsets": [0, 0, 0]},
        {"offsets": [100, 4, 0], "capacity": None},
        {"uses": [(2, 2), (1, 2), (1, 1), (0, 2)]},
    ):
        with pytest.raises(ab.Error) as raised:
            check(plan, graph, **damage)
        assert raised.value.kind == "reuse"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sizes": [8], "offsets": [0]}, "sizes needs length 2"),
        ({"sizes": [8], "uses": [(0, 0)], "reads": [[], []]}, "either uses"),
        ({"sizes": [8], "uses": [(0, 1)]}, "buffer 1"),
        ({"sizes": [8, 8], "overwrites": [(2, 0, 1)]}, "op 2"),
    ],
)
def test_the_checker_must_be_told_who_uses_what(arguments, cause):
    with pytest.raises(ab.Error, match=cause):
        ab.plan.check([[0, 1]], **arguments)


def test_planning_answers_ctrl_c():
    n = 1_000_000
    edges, timer = SHAPES["random"](n), threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            ab.plan.schedule(n, edges, np.ones(n, int), max_streams=4)
    finally:
        timer.cancel()
