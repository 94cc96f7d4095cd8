"""`register_op`, outside and under `jit`."""

import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anabranch as ab


def softplus_reference(x, *, beta=1.0):
    return np.log1p(np.exp(beta * x)) / beta


softplus = ab.register_op("test.softplus", softplus_reference)
fused_softplus = ab.register_op(
    "test.fused_softplus", softplus_reference, kernels={"cpu": softplus_reference}
)


@ab.register_op("test.accumulate", writes=["total"], outputs=0)
def accumulate(total, x):
    total += x


def with_and_without_kernel(name, function, **options):
    return [
        ab.register_op(name, function, **options),
        ab.register_op(name, function, kernels={"cpu": function}, **options),
    ]


def test_outside_jit_it_is_its_reference():
    x = np.linspace(-1, 1, 5)
    assert_array_equal(softplus(x, beta=2.0), softplus_reference(x, beta=2.0))
    assert_array_equal(softplus(x=x), softplus_reference(x))
    assert softplus.name == "test.softplus"


def test_without_a_kernel_it_is_one_listed_fallback():
    special = pytest.importorskip("scipy.special")
    gammaln = ab.register_op("test.gammaln", special.gammaln)
    f, x = ab.jit(lambda x: gammaln(x + 1) * 2, strict=True), np.linspace(1, 3, 7)
    assert_array_equal(f(x), special.gammaln(x + 1) * 2)
    (fallback,) = f.explain(x).fallbacks
    assert (fallback.op, fallback.reason) == ("test.gammaln", "it has no kernel")
    assert __file__ in fallback.location


def test_a_kernel_fuses_with_its_neighbours():
    f, x = ab.jit(lambda x: fused_softplus(x + 1, beta=2.0) * 2), np.linspace(-1, 1, 9)
    np.testing.assert_allclose(f(x), softplus_reference(x + 1, beta=2.0) * 2, rtol=1e-14)
    assert (f.explain(x).kernels, f.explain(x).fallbacks) == (1, [])


def test_a_kernel_reads_its_closure_afresh():
    table = np.arange(3.0)

    def shift(x):
        return x + table + np.ones(3)

    op = ab.register_op("test.shift", shift, kernels={"cpu": shift})
    f = ab.jit(op, strict=True)
    f(np.zeros(3))
    table[:] = 7
    assert_array_equal(f(np.zeros(3)), [8, 8, 8])


def test_it_is_found_wherever_the_function_keeps_it():
    module = types.ModuleType("layers")
    module.softplus = local = softplus

    class Layer:
        shared = softplus

        def __init__(self):
            self.own = [softplus]

    def f(x, layer, passed, default=softplus):
        found = softplus, local, module.softplus, layer.shared, layer.own[0], passed, default
        return [op(x) for op in found]

    arguments = np.ones(2), Layer(), softplus
    jitted = ab.jit(f, strict=True)
    assert_array_equal(jitted(*arguments), f(*arguments))
    assert len(jitted.explain(*arguments).fallbacks) == 7


@pytest.mark.parametrize("op", [softplus, fused_softplus])
def test_a_float_attribute_is_a_run_time_value(op):
    f, x = ab.jit(lambda x, beta: op(x, beta=beta)), np.float32([1, 2])
    for beta in (1.0, 2.0, 3.0):
        np.testing.assert_allclose(f(x, beta), op(x, beta=beta), rtol=1e-6, strict=True)
    assert f.cache_info().misses == 1


def test_an_attribute_that_the_rule_reads_decides_the_plan():
    def infer(x, times):
        return (x.shape[0] * times,), x.dtype

    for op in with_and_without_kernel(
        "test.tile", lambda x, times=2: np.tile(x, times), infer=infer
    ):
        f, x = ab.jit(lambda x, times, op=op: (op(x), op(x, times=times) + 1)), np.arange(2)
        for times in range(5):
            assert [it.shape for it in f(x, times)] == [(4,), (2 * times,)]


def test_python_numbers_promote_weakly():
    for op in with_and_without_kernel("test.axpy", lambda a, x, y: a * x + y, infer="elementwise"):
        x, y = np.float32([[1], [2]]), np.float32([1, 2, 3])
        assert_array_equal(ab.jit(op)(0.5, x, y), op(0.5, x, y), strict=True)


def test_several_outputs_and_scalars():
    def infer(x):
        return [((), x.dtype), (x.shape, bool)]

    for op in with_and_without_kernel(
        "test.two", lambda x: (x.max(), x > 1), infer=infer, outputs=2
    ):
        (top, mask), (plain, _) = ab.jit(op)(np.arange(3)), op(np.arange(3))
        assert (type(top), top, mask.tolist()) == (type(plain), 2, [False, False, True])


def test_declared_writes_are_ordered():
    def f(total, x):
        before = total * 1
        accumulate(total[1:], x)
        after = total + before
        x *= 2
        scratch = np.zeros(2)
        accumulate(scratch, x)
        return before, after, scratch

    ours, theirs = [np.arange(3.0), np.ones(2)], [np.arange(3.0), np.ones(2)]
    for a, b in zip([*ab.jit(f)(*ours), *ours], [*f(*theirs), *theirs], strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize("write", [lambda x: x.fill(1), lambda x: np.add.at(x, [0], 1)])
def test_an_undeclared_write_fails_and_changes_nothing(write):
    def bump(x):
        write(x)
        return x

    for op in with_and_without_kernel("test.bump", bump):
        x = np.zeros(2)
        with pytest.raises(ab.Error, match="read-only"):
            ab.jit(op)(x)
        assert not x.any()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"shape \(1,\), but its rule says float64 of shape \(3,\)"),
        (lambda x: x.astype(np.float32), "returned float32"),
        (lambda x: x.sum(), r"shape \(\)"),
        (lambda x: None, "declares 1 outputs, but returned 0"),
    ],
)
def test_a_result_that_disagrees_with_the_rule_is_an_error(function, message):
    for op in with_and_without_kernel("test.liar", function):
        with pytest.raises(ab.Error, match=f"test.liar.*{message}"):
            ab.jit(op)(np.ones(3))


def test_results_never_alias():
    def f(op, x):
        a, b = op(x)
        a += 1
        x *= 10
        return a, b

    for op in with_and_without_kernel("test.twice", lambda x: (x, x[::-1]), outputs=2):
        for run in (f, ab.jit(f)):
            x = np.arange(2.0)
            assert np.array([*run(op, x), x]).tolist() == [[1, 2], [1, 0], [0, 10]]


def test_a_result_is_not_the_ops_own_state():
    state = np.zeros(2)
    op = ab.register_op("test.state", lambda x: state, pure=False)
    ab.jit(op)(np.ones(2))[...] = 5
    assert not state.any()


def test_impure_ops_all_run_in_order_and_may_keep_their_inputs():
    log = []
    note = ab.register_op("test.note", lambda x: log.append(x), outputs=0, pure=False)
    tick = ab.register_op("test.tick", lambda: len(log), infer=lambda: ((), int), pure=False)

    def f(x):
        first = tick()
        for scale in (3, 3, 1):
            note(x * scale)
        return first, tick()

    jitted = ab.jit(f)
    jitted.explain(np.ones(1))
    assert not log
    assert [jitted(np.ones(1)), jitted(np.full(1, 2.0))] == [(0, 3), (3, 6)]
    assert np.concatenate(log).tolist() == [3, 3, 1, 6, 6, 2]


@pytest.mark.parametrize(("pure", "runs"), [(True, 0), (False, 1)])
def test_only_a_pure_op_is_dropped_when_unused(pure, runs):
    calls = []
    op = ab.register_op("test.unused", lambda x: calls.append(1) or x, pure=pure)
    ab.jit(lambda x: (op(x), x + 1)[1])(np.ones(2))
    assert len(calls) == runs


def test_a_shape_may_depend_on_data():
    unique = ab.register_op(
        "test.unique", lambda x: np.unique(x), infer=lambda x: ([None], x.dtype)
    )
    f = ab.jit(lambda x: softplus(unique(x + 1)), strict=True)
    for x in (np.ones(3), np.arange(3.0)):
        assert_array_equal(f(x), softplus(np.unique(x + 1)))


def test_registering_again_leaves_no_stale_plan():
    op = first = ab.register_op("test.again", lambda x: x + 1)
    f = ab.jit(lambda x: op(x))
    assert f(np.zeros(1)) == 1
    op = ab.register_op("test.again", lambda x: x.repeat(2), infer=lambda x: ((2,), x.dtype))
    assert f(np.zeros(1)).tolist() == [0, 0]
    assert ab.jit(first)(np.zeros(1)) == 1


def test_an_error_in_the_reference_keeps_its_type_and_cause():
    op = ab.register_op("test.fails", lambda x: 1 // 0)
    with pytest.raises(ZeroDivisionError, match=r"test_ops.py:\d+: test.fails") as caught:
        ab.jit(lambda x: op(x))(np.ones(1))
    assert isinstance(caught.value, ab.Error)
    assert type(caught.value.__cause__) is ZeroDivisionError


@pytest.mark.parametrize(
    ("infer", "message"),
    [
        (lambda x: x.shape[5], "its rule raised IndexError"),
        (lambda x: x.shape, "not \\(shape, dtype\\)"),
        (lambda x: ((-1,), x.dtype), "not \\(shape, dtype\\)"),
        (lambda x: ((), object), "not \\(shape, dtype\\)"),
        (lambda x: [x, x], "gives 2 outputs, but it declares 1"),
        (lambda x: ((2**62, 4), x.dtype), "too big"),
    ],
)
def test_a_bad_rule_is_named(infer, message):
    with pytest.raises(ab.Error, match=message):
        ab.jit(ab.register_op("test.rule", lambda x: x, infer=infer))(np.ones(2))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("add", {}, "built-in"),
        ("If", {}, "built-in"),
        ("two words", {}, "cannot name an op"),
        (3, {}, "must be a string"),
        ("test.bad", {"infer": "equal"}, "infer must be"),
        ("test.bad", {"writes": [1]}, "not an input"),
        ("test.bad", {"writes": ["y"]}, "not an input"),
        ("test.bad", {"cost": float("nan")}, "cost must be"),
        ("test.bad", {"outputs": 0}, "pure=False"),
        ("test.bad", {"kernels": {"gpu": np.exp}}, "keys among"),
        ("test.bad", {"kernels": {"cpu": np.exp}, "pure": False}, "must be pure"),
    ],
)
def test_a_bad_declaration_is_refused(name, options, message):
    with pytest.raises(ab.Error, match=message):
        ab.register_op(name, lambda x: x, **options)


@pytest.mark.parametrize("wrap", [lambda f: f, ab.jit])
def test_a_bad_call_is_refused(wrap):
    with pytest.raises(ab.Error, match="no attribute 'betta'"):
        wrap(softplus)(np.ones(1), betta=2)
    with pytest.raises(ab.Error, match="at most 1 inputs, not 2"):
        wrap(softplus)(np.ones(1), np.ones(1))


def test_ops_can_be_pickled():
    assert pickle.loads(pickle.dumps(accumulate)) is accumulate
    assert pickle.loads(pickle.dumps(softplus))(0.0) == np.log(2)


def test_ops_inside_loops_and_branches():
    log = []
    note = ab.register_op("test.step", lambda i, x: log.append((i, x)), outputs=0, pure=False)

    def f(total, x):
        def body(i, scale):
            accumulate(total, fused_softplus(x * scale))
            ab.cond(i % 2 == 1, lambda: note(i, scale), lambda: None)
            return softplus(total[0])

        return ab.fori_loop(0, 4, body, 1.0)

    runs = []
    for run in (f, ab.jit(f, strict=True)):
        total = np.zeros(2)
        runs.append([run(total, np.ones(2)), *total, *np.ravel(log)])
        log.clear()
    np.testing.assert_allclose(*runs, rtol=1e-13)


def set_output(inputs, outputs):
    outputs[0] = "NHWC"


@pytest.mark.parametrize(
    ("rule", "found"), [("default", "NCHW"), (set_output, "NHWC"), (None, None)]
)
def test_layout_rules(rule, found):
    ab.register_op("test.relu", lambda x: np.maximum(x, 0), layout=rule)
    graph = ab.Graph()
    conv = graph.add("Conv2D", [graph.input("x", (1, 1, 2, 2), float)])
    conv.declare_layouts(outputs=["NCHW"])
    graph.outputs = [graph.add("test.relu", [conv])]
    assert graph.infer_layouts()[graph.outputs[0]] == found


def test_a_check_runs_the_impure_op_of_a_nested_function_once():
    calls = []

    @ab.register_op("tally", infer="same", pure=False)
    def tally(x):
        calls.append(None)
        return x + len(calls)

    inner = ab.jit(lambda x: tally(x) * 2, strict=True)
    outer = ab.jit(lambda x: inner(x), check=True)
    assert [it(np.zeros(1))[0] for it in (inner, outer, outer, inner)] == [2, 4, 6, 8]
