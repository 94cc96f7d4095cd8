"""Checks that every rank of a job runs. Each rank can work out what all the others hold."""

import gc
import pickle
import sys
import warnings
from functools import partial
from unittest.mock import Mock, patch

import numpy as np
from numpy.testing import assert_array_equal

import anabranch as ab
from anabranch import mpi
from anabranch.mpi._operations import REDUCTIONS, Transfer

RANK, SIZE = mpi.rank(), mpi.size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
same = partial(assert_array_equal, strict=True)


def everyones(shape, dtype="f8", seed=0):
    values = np.random.default_rng(seed).integers(-9, 9, (SIZE, *shape))
    return (values * (1 - 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def everything(x):
    reduced = [mpi.all_reduce(x, op=op) for op in ("sum", "max", "min")]
    ring = mpi.exchange(x, to=NEXT, source=PREVIOUS)
    line = mpi.exchange(x, to=NEXT or None, source=PREVIOUS if RANK else None)
    return [*reduced, mpi.broadcast(x, root=mpi.size() - 1), mpi.all_gather(x), ring, line]


def expected(values):
    reduced = [ufunc.reduce(values, 0, values.dtype) for ufunc in REDUCTIONS.values()]
    line = values[PREVIOUS] if RANK else np.zeros_like(values[0])
    return [*reduced, values[-1], values, values[PREVIOUS], line]


def check_every_dtype_and_shape():
    jitted = ab.jit(everything, strict=True)
    cases = [((3,), code) for code in "?bhilBHILefdFD"]
    for shape, dtype in [*cases, ((), "f4"), ((0, 2), "f8"), ((300, 200), "f8")]:
        values = everyones(shape, dtype)
        if values.dtype.kind == "f" and values.size > SIZE:
            values.reshape(SIZE, -1)[[0, -1], [0, 1]] = np.nan
        for function in (everything, jitted):
            for found, wanted in zip(function(values[RANK].T), expected(values), strict=True):
                gathered = found.ndim > len(shape)
                same(np.array([it.T for it in found]) if gathered else found.T, wanted)


def check_the_other_ways_to_run():
    values = everyones((5,))
    for options in ({"check": True}, {"reference": True}, {"streams": 1}, {"threads": 2}):
        found = ab.jit(everything, **options)(values[RANK].astype(">f8"))
        for pair in zip(found, expected(values), strict=True):
            same(*pair)
    inner = ab.jit(everything, strict=True)
    for function in (inner, ab.jit(lambda x: inner(x), check=True), inner):
        for pair in zip(function(values[RANK]), expected(values), strict=True):
            same(*pair)
    # One rank runs plain Python, and so has no buckets.
    found = (ab.jit(everything) if RANK else everything)(values[RANK])
    for pair in zip(found, expected(values), strict=True):
        same(*pair)


def check_an_operand_may_change_while_it_travels():
    @ab.jit(strict=True)
    def step(x):
        total = mpi.all_reduce(x)
        x[:] = -1
        return total + x

    values = everyones((50_000,))
    same(step(values[RANK].copy()), values.sum(0) - 1)


def check_loops_and_branches():
    @ab.jit(strict=True)
    def halve(x):
        def body(x):
            return ab.cond(mpi.all_reduce(x[0]) > 0, mpi.broadcast, lambda x: x, x / 2)

        return ab.while_loop(lambda x: mpi.all_reduce(x.max(), op="max") > 1, body, x)

    same(halve(np.full(3, 8.0 + RANK * 100)), np.ones(3))


def check_pythons_own_loops():
    """Only one rank's first operand changes, and nobody uses the second result."""

    def settle(x):
        total = x * 0
        for turn in range(40):
            total += mpi.all_reduce(x if RANK else x + turn)
            mpi.broadcast(x)
        while mpi.all_reduce(total.max(), op="max") > 1:
            total = total / 2
        return total

    x = everyones((3,))[RANK]
    same(ab.jit(settle, strict=True)(x), settle(x))


def check_errors_between_a_start_and_its_wait_do_not_pile_up():
    step = ab.jit(lambda x, i: (mpi.all_reduce(x), x[i]), strict=True)
    values, failures = everyones((3,)), 0
    for _ in range(10):
        try:
            step(values[RANK], np.array([9 * RANK]))
        except IndexError:
            failures += 1
    assert failures == 10 * (RANK > 0)
    same(step(values[RANK], np.array([0]))[0], values.sum(0))
    assert sum(type(it) is Transfer for it in gc.get_objects()) < 5


def check_graphs():
    graph = ab.Graph()
    total = graph.add("mpi.all_reduce", [graph.input("x", ("n",), "f8")], attributes={"op": "max"})
    graph.outputs = [total, graph.add("mpi.all_gather", [graph.add("negative", ["x"])])]
    assert graph.outputs[1].shape == (SIZE, "n")
    values = everyones((4,))
    found = pickle.loads(pickle.dumps(ab.compile(graph))).run({"x": values[RANK]}, steps=2)
    same(found[0], values.max(0))
    same(found[1], -values)


def check_recorders():
    values = everyones((4,))
    for streams, mode in [(1, "graph"), (1, "serial"), (3, "graph")]:
        rec, out = ab.Recorder(streams=streams), np.empty((4, 4))
        double = rec.block(4)
        rec.add(np.add, reads=[values[RANK], values[RANK]], writes=[double])
        first = rec.add(mpi.all_reduce, reads=[double], writes=[out[0]])
        rec.add(partial(mpi.all_reduce, op="min"), reads=[values[RANK]], writes=[out[1]])
        rec.add(partial(mpi.exchange, to=NEXT, source=PREVIOUS), reads=[double], writes=[out[2]])
        other = rec.add(np.negative, reads=[values[RANK]], writes=[out[3]])
        for _ in range(2):
            out[:] = 0
            rec.run(mode=mode)
            same(out, [2 * values.sum(0), values.min(0), 2 * values[PREVIOUS], -values[RANK]])
        order = rec.plan().order
        assert order.index(other) < order.index(first)


def check_small_all_reduces_share_a_message():
    @ab.jit(strict=True)
    def update(weights, gradients):
        for w, g in zip(weights, gradients, strict=True):
            w -= mpi.all_reduce(g)

    values = [everyones((n,), seed=n) for n in range(1, 21)]
    weights = [np.zeros(n) for n in range(1, 21)]
    host = sys.modules["anabranch.mpi._host"] if SIZE > 1 else Mock()
    with patch.object(host, "_reduce", wraps=host._reduce) as message:
        update(weights, [it[RANK] for it in values])
    assert message.call_count == (SIZE > 1)
    for w, it in zip(weights, values, strict=True):
        same(w, 0 - it.sum(0))


def check_halos_leave_at_once_and_share_a_comparison():
    @ab.jit(strict=True)
    def step(small, large):
        return [mpi.exchange(x, to=NEXT, source=PREVIOUS) for x in (large, small, -small)]

    small, large = everyones((3,)), everyones((20_000,))
    host = sys.modules["anabranch.mpi._host"] if SIZE > 1 else Mock()
    calls = Mock(send=Mock(wraps=host.send), add_up=Mock(wraps=host.add_up))
    with patch.multiple(host, send=calls.send, add_up=calls.add_up):
        found = step(small[RANK], large[RANK])
    for pair in zip(found, (large[PREVIOUS], small[PREVIOUS], -small[PREVIOUS]), strict=True):
        same(*pair)
    assert [it[0] for it in calls.mock_calls] == ["send", "send", "send", "add_up"] * (SIZE > 1)


def check_ranks_may_be_planned_differently():
    """One rank needs a result before it can start the next collective, and the others do not."""

    @ab.jit(strict=True)
    def step(x):
        first = mpi.all_reduce(x)
        second = mpi.all_reduce(first if RANK == 0 else x)
        return first, second, mpi.all_reduce(x * 2)

    values = everyones((3,))
    total = values.sum(0)
    for pair in zip(step(values[RANK]), [total, 2 * total - values[0], 2 * total], strict=True):
        same(*pair)


def check_independent_work_runs_before_the_wait():
    @ab.jit(strict=True, streams=1)
    def step(u, v):
        u[0] = mpi.exchange(u[-2], to=NEXT, source=PREVIOUS)
        u[-1] = mpi.exchange(u[1], to=PREVIOUS, source=NEXT)
        v[2:-2] = u[1:-3] + u[3:-1]

    arguments = np.ones((50, 7)), np.ones((50, 7))
    lines = [it.split() for it in step.explain(*arguments).listing.splitlines()]
    kinds = [it[0] for it in lines if it[0] in ("launch", "fallback")]
    assert SIZE == 1 or kinds[:4] == ["fallback", "fallback", "launch", "fallback"], kinds
    labelled = ab.jit(step.__wrapped__).explain(*arguments)
    assert ("communication" in labelled.listing) == (SIZE > 1)


if __name__ == "__main__":
    warnings.simplefilter("error")
    checks = [it for name, it in list(globals().items()) if name.startswith("check_")]
    for check in checks:
        check()
    sys.stdout.write(f"rank {RANK} of {SIZE} passed {len(checks)} checks\n")
