"""Users' ops with state, under `check=True` and on the reference engine, and their costs."""

import functools
import itertools

import numpy as np
import pytest

import anabranch as ab

COUNTER = np.zeros(2)


def bump_global():
    COUNTER[...] += 1


class Counter:
    def __init__(self):
        self.count = np.zeros(2)

    def bump(self):
        self.count += 1

    __call__ = bump


def counters():
    enclosed, bound, owner, called = np.zeros(2), np.zeros(2), Counter(), Counter()

    def bump_enclosed():
        enclosed[...] += 1

    return [
        (bump_global, COUNTER),
        (bump_enclosed, enclosed),
        (functools.partial(lambda it: np.add(it, 1, out=it), bound), bound),
        (owner.bump, owner.count),
        (called, called.count),
    ]


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize(("reference", "count"), counters())
def test_the_function_sees_an_impure_op_change_its_state(reference, count, check):
    bump = ab.register_op("test.bump_state", reference, outputs=0, pure=False)

    @ab.jit(strict=True, check=check)
    def f(x):
        before = x + count
        bump()
        between = x + count[::-1]
        ab.fori_loop(0, 2, lambda i, _: bump(), None)
        return before[0], between[0], count[0]

    count[:] = 0
    assert [f(np.zeros(2)), f(np.zeros(2))] == [(0, 1, 3), (3, 4, 6)]


def test_a_pure_op_sees_the_function_change_its_table():
    table = np.zeros(1)
    read_only = np.broadcast_to(table, 2)
    shift = ab.register_op("test.table", lambda x: x + read_only)

    def f(x):
        first = shift(x)
        table[:] = 1
        second = shift(x)
        table[:] = 2
        return first[0], second[0]

    assert ab.jit(f, strict=True)(np.zeros(2)) == (0, 1)


@pytest.mark.parametrize("wrap", [lambda f: f, ab.jit, ab.jit(check=True)])
def test_an_impure_op_runs_once_when_it_is_checked(wrap):
    ticks = itertools.count(1)

    @ab.register_op("test.draw", writes=[0], pure=False)
    def draw(total):
        total += (tick := next(ticks))
        return np.full(1, float(tick))

    inner = wrap(lambda total: draw(total) * 10)
    f, total = ab.jit(lambda total: draw(total) + inner(total), check=True), np.zeros(1)
    assert [f(total), f(total), total, next(ticks)] == [21, 43, 10, 5]


def test_checking_compares_what_an_impure_op_is_given():
    log = []
    note = ab.register_op("test.note", lambda x: log.append(x), outputs=0, pure=False)
    wrong = ab.register_op("test.wrong", lambda x: x + 1, kernels={"cpu": lambda x: x + 2})
    with pytest.raises(AssertionError, match=r"impure ops are given.*2\.0 instead of 1\.0"):
        ab.jit(lambda x: note(wrong(x)), check=True)(np.zeros(1))
    assert log == [2]


def test_the_reference_engine_runs_the_reference():
    op = ab.register_op("test.differs", lambda x: x + 1, kernels={"cpu": lambda x: x + 2})
    graph, x = ab.Graph(), np.zeros(1)
    graph.outputs = [graph.add("test.differs", [graph.input("x")])]
    for reference, expected in ((True, 1), (False, 2)):
        assert ab.jit(op, reference=reference)(x) == expected
        assert ab.compile(graph, reference=reference).run({"x": x}) == [expected]


@pytest.mark.parametrize(("cost", "streams"), [(0, 2), (10_000, 1)])
def test_a_declared_cost_decides_whether_a_second_stream_pays(cost, streams):
    op = ab.register_op("test.costly", lambda x: -x, cost=cost)
    f = ab.jit(lambda w, x, y, z: (op(w), np.sin(x), np.cos(y), np.tanh(z)), threads=2)
    assert f.explain(*(np.ones(20_000 + it) for it in range(4))).streams == streams


def test_a_rule_gets_attributes_that_a_graph_could_not_hold():
    def infer(x, part, options):
        return (len(range(x.shape[0])[part]) * options["times"],), x.dtype

    @ab.register_op("test.part", infer=infer)
    def op(x, *, part=slice(1), options={"times": 2}):  # noqa: B006
        return x[part].repeat(options["times"])

    f = ab.jit(lambda x: (op(x), op(x, part=slice(1, 3), options={"times": 1})), strict=True)
    assert [it.tolist() for it in f(np.arange(3))] == [[0, 0], [1, 2]]
    graph = ab.Graph()
    assert graph.add("test.part", [graph.input("x", (3,), int)]).shape == (2,)


def test_a_kernel_must_take_the_attributes():
    with pytest.raises(ab.Error, match=r"cpu kernel of test\.short must take 'scale'"):
        ab.register_op("test.short", lambda x, *, scale=2: x * scale, kernels={"cpu": lambda x: x})


def test_a_mask_is_never_lost():
    masked = np.ma.masked_less([0.0, 1.0], 1)
    op = ab.register_op("test.masked", lambda x: masked)
    graph, x = ab.Graph(), np.ones(2)
    for use, value in (op, x), (ab.jit(op), x), (graph.constant, masked), (graph.variable, masked):
        with pytest.raises(ab.Error, match="masked array"):
            use(value)
