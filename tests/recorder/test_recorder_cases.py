"""The cases of SINGA's scheduler, the faults that it has, and the example.

SINGA also counts an edge into each first read and out of each last write. Here edges join ops.
"""

import numpy as np
import pytest

import anabranch as ab
from examples import training

RAW, WAR, WAW = "read after write", "write after read", "write after write"


def record(*ops, buffers=None, recorder=None):
    """Ops are written "reads -> writes". A name is a key unless it is among `buffers`."""
    recorder, log = recorder or ab.Recorder(), []
    for number, op in enumerate(ops):
        reads, writes = ([(buffers or {}).get(it, it) for it in s.split()] for s in op.split("->"))
        recorder.add(lambda *_, number=number: log.append(number), reads=reads, writes=writes)
    return recorder, log


def buffers(recorder):
    return {it.buffer: (it.kind, it.uses) for it in recorder.buffers}


def hazards(recorder):
    return tuple((it.source, it.target, it.buffer, it.hazard) for it in recorder.edges)


def pairs(recorder):
    return [(edge.source, edge.target) for edge in recorder.edges]


def test_one_op_then_a_sync():
    recorder, _ = record("x -> y")
    assert buffers(recorder) == {"x": ("input", 1), "y": ("end", 1)}
    assert recorder.edges == () and recorder.leaves == ("y",)
    recorder.sync()
    assert buffers(recorder) == {"x": ("input", 1), "y": ("intermediate", 1)}
    assert hazards(recorder) == ((0, 1, None, "barrier"),) and recorder.leaves == ("y",)
    assert recorder.dirty


def test_in_place_ops():
    recorder, _ = record("x -> x", "x y -> y")
    assert hazards(recorder) == ((0, 1, "x", RAW),)
    assert buffers(recorder) == {"x": ("parameter", 3), "y": ("parameter", 2)}
    assert recorder.leaves == ("y",)


@pytest.mark.parametrize(
    ("ops", "kinds", "edges", "leaves"),
    [
        (
            ["x -> x", "x m -> y", "y -> m"],
            {"x": ("parameter", 3), "m": ("parameter", 2)},
            [(0, 1, "x", RAW), (1, 2, "m", WAR), (1, 2, "y", RAW)],
            ["m"],
        ),
        (
            ["x -> m y", "m ->", "y -> y"],
            {"m": ("intermediate", 2), "y": ("intermediate", 3)},
            [(0, 1, "m", RAW), (0, 2, "y", RAW)],
            ["y"],
        ),
        (["x -> p", "-> q"], {"p": ("end", 1), "q": ("end", 1)}, [], ["p", "q"]),
    ],
)
def test_kinds(ops, kinds, edges, leaves):
    recorder, _ = record(*ops)
    assert kinds.items() <= buffers(recorder).items()
    assert hazards(recorder) == tuple(edges) and list(recorder.leaves) == leaves


@pytest.mark.parametrize("mode", ["serial", "graph"])
def test_forward_and_backward_values(mode):
    recorder = ab.Recorder()
    x, b1, b2 = np.zeros(1), np.full(1, -1.0), np.full(1, 2.0)
    m, y, g1, g2, dx1, dx2 = (recorder.block(1) for _ in range(6))
    dx, db1, db2 = (recorder.block(1, keep=True) for _ in range(3))

    def copy_twice(source, first, second):
        first[:] = second[:] = source

    def product_backward(g1, x, m, g2, dx1):
        g2[:], dx1[:] = g1 * x, g1 * m

    recorder.add(np.add, reads=[x, b1], writes=[m])
    recorder.add(np.multiply, reads=[m, x], writes=[y])
    recorder.add(np.add, reads=[y, b2], writes=[y])
    recorder.add(copy_twice, reads=[y], writes=[g1, db2])
    recorder.add(product_backward, reads=[g1, x, m], writes=[g2, dx1])
    recorder.add(copy_twice, reads=[g2], writes=[dx2, db1])
    recorder.add(np.add, reads=[dx1, dx2], writes=[dx])
    recorder.run(mode=mode)
    assert [recorder.read(it)[0] for it in (dx, db1, db2)] == [-2, 0, 2]
    assert (len(recorder.nodes), len(recorder.buffers), len(recorder.leaves)) == (7, 12, 3)
    # With 5 reads of inputs and 3 leaves, SINGA's 16.
    assert len(recorder.edges) == 8


RELEASE = (
    *("x b1 -> m1", "m1 x -> y", "x b2 -> m2", "y m2 -> y", "y -> g1 g2"),
    *("x m1 g1 -> g3 dx1", "g3 -> dx2 db1", "g2 -> dx3 db2", "dx1 dx2 -> dx", "dx dx3 -> dx"),
)


def record_release(sizes):
    recorder = ab.Recorder()
    names = ["m1", "y", "m2", "g1", "g2", "g3", "dx1", "dx2", "db1", "dx3", "db2", "dx"]
    blocks = {name: recorder.block(sizes(name), name=name) for name in names}
    return record(*RELEASE, buffers=blocks, recorder=recorder)


def test_automatic_release():
    # The peak is at m2, where no order can lower it.
    recorder, log = record_release(lambda name: 800 if name in ("m2", "y") else 8)
    recorder.run()
    plan = recorder.plan()
    assert log == list(plan.order) == [0, 2, 1, 3, 4, 5, 7, 6, 8, 9]
    assert plan.made_ready == ((1,), (3,), (), (4,), (5, 7), (6,), (8,), (), (9,), ())
    freed = [" ".join(sorted(block.name for block in blocks)) for blocks in plan.freed]
    assert freed == ["", "", "", "m2", "y", "g1 m1", "db1 g3", "db2 g2", "dx1 dx2", "dx dx3"]
    assert recorder.start_nodes == (0, 2) and not recorder.dirty
    # With 6 reads of inputs and 3 leaves, SINGA's 21.
    assert (len(recorder.edges), len(recorder.buffers), len(recorder.leaves)) == (12, 15, 3)
    assert [it.buffer for it in recorder.buffers if it.kind == "input"] == ["x", "b1", "b2"]


def test_successors_follow_the_order_of_the_writes():
    recorder, log = record("-> a b", "b ->", "a ->", "a ->")
    recorder.run()
    assert recorder.nodes[0].successors == (2, 1, 3) and log == [0, 2, 1, 3]


def test_shared_workspace():
    recorder, log = record(*(op for i in range(4) for op in ("-> w", f"b{i} -> w b{i}")))
    recorder.run()
    assert log == list(range(8))
    assert hazards(recorder) == tuple((op, op + 1, "w", WAW) for op in range(7))


def test_an_update_waits_for_the_readers_of_an_input():
    recorder, log = record("x -> t", "t w -> y", "g -> w")
    recorder.run()
    assert (1, 2, "w", WAR) in hazards(recorder) and log == [0, 1, 2]


def test_each_mode_has_its_own_lifetimes():
    recorder = ab.Recorder()
    t = recorder.block(1)
    _, log = record("-> t a", "a -> b", "b t ->", "t ->", buffers={"t": t}, recorder=recorder)
    for mode, order in [("serial", [0, 1, 2, 3]), ("graph", [0, 1, 3, 2])] * 2:
        log.clear()
        recorder.run(mode=mode)
        assert log == order and recorder.plan(mode=mode).freed[order[-1]] == (t,)


@pytest.mark.parametrize("barrier", ["sync", "an op that declares nothing"])
def test_nothing_escapes_a_barrier(barrier):
    recorder, log = record("-> a", "a -> b", "b ->", "c ->")
    recorder.sync() if barrier == "sync" else recorder.add(lambda: None)
    record("-> d", "a ->", "d ->", recorder=recorder)
    recorder.sync()
    recorder.sync()
    assert pairs(recorder) == [
        *[(0, 1), (1, 2), (2, 4), (3, 4)],
        *[(4, 5), (4, 6), (5, 7), (6, 8), (7, 8), (8, 9)],
    ]
    recorder.run()
    assert sorted(log) == [0, 1, 2, 3]


def test_a_buffer_written_twice_by_one_op():
    recorder, log = record("-> x x", "x x -> x x")
    recorder.run()
    assert log == [0, 1] and hazards(recorder) == ((0, 1, "x", RAW),)


def test_training_takes_a_third_less_memory():
    kept, planned = training.train(keep_everything=True), training.train(keep_everything=False)
    plan = planned.recorder.plan()
    assert planned.losses == kept.losses
    assert planned.losses[-1] < planned.losses[0] / 2
    assert plan.lower_bound_bytes <= plan.arena_bytes <= (1 - 0.34) * plan.block_bytes
    assert plan.arena_bytes < planned.peak_bytes <= (1 - 0.34) * kept.peak_bytes
    assert plan.block_bytes < kept.peak_bytes
