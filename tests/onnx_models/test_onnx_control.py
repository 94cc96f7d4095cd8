"""If, Loop and Scan: in the plan where their shapes allow, and right everywhere."""

import numpy as np
import pytest
from onnx_cases import agreeing, model, numbers

import anabranch as ab

FOREVER = 2**63 - 1


def is_one_plan(program, feeds):
    report = program.explain(feeds)
    return not report.fallbacks and not report.boundaries


def test_a_value_that_only_the_innermost_of_three_branches_reads():
    inner = "g3 () => (float r3) { r3 = Add(t, one) }"
    for level in (2, 1):
        other = f"e{level} () => (float s{level}) {{ s{level} = Neg(x) }}"
        branch = f"If<then_branch = {inner}, else_branch = {other}>(p{level})"
        inner = f"g{level} () => (float r{level}) {{ r{level} = {branch} }}"
    source = model(f"""g (float x, bool p0, bool p1, bool p2) => (float y) <float one = {{1}}> {{
        y = If<then_branch = {inner}, else_branch = e () => (float s) {{ s = Identity(one) }}>(p0)
        t = Add(x, x)
    }}""")
    program = ab.compile(source)
    for flags, expected in (((1, 1, 1), 7), ((1, 1, 0), -3), ((1, 0, 1), -3), ((0, 1, 1), 1)):
        feeds = {"x": 3.0, **{f"p{at}": bool(it) for at, it in enumerate(flags)}}
        assert program.run(feeds)[0] == expected
    assert is_one_plan(program, feeds) and program.cache_info().misses == 1


SQUEEZING = """If<then_branch = t () => (float[] a) { a = Squeeze(x) },
    else_branch = e () => (float[] a) { a = Identity(x) }>(p)"""


def test_a_branch_on_a_shape_is_decided_while_tracing():
    source = model(f"""g (float[n, 3] x) => (float[] y) <int64[1] one = {{1}}> {{
        n = Shape<end = 1>(x)
        p = Equal(n, one)
        y = {SQUEEZING}
    }}""")
    runs = [{"x": numbers(n, 3)} for n in (1, 2)]
    program = agreeing(source, *runs)
    assert all(is_one_plan(program, it) for it in runs)


def test_branches_of_different_shapes_get_a_plan_each():
    source = model(f"""g (float[1, 3] x) => (float[] z) <float zero = {{0}}> {{
        total = ReduceSum<keepdims = 0>(x)
        p = Less(total, zero)
        y = {SQUEEZING}
        z = Exp(y)
    }}""")
    runs = [{"x": np.full((1, 3), it, np.float32)} for it in (1, -1, 2)]
    report = agreeing(source, *runs).explain(runs[0])
    assert report.fallbacks == [] and "float32[3] and float32[1, 3]" in str(report)


def test_a_branch_fails_only_if_it_is_taken():
    source = model("""g (float[n] x, bool p) => (float[] y)
        <int64[1] four = {4}, int64[1] two = {2}> {
        y = If<then_branch = t () => (float[] a) { [four] a = Reshape(x, four) },
               else_branch = e () => (float[] b) { [two] b = Reshape(x, two) }>(p)
    }""")
    program = agreeing(source, {"x": numbers(4), "p": True}, {"x": numbers(2), "p": False})
    for size, holds, culprit in ((2, True, "four"), (3, True, "four"), (3, False, "two")):
        with pytest.raises(ab.Error, match=f"node '{culprit}'"):
            program.run({"x": numbers(size), "p": holds})


def loop(update, stacked=True, stops=False):
    test = (
        "top = ReduceMax<keepdims = 0>(next)  on = Less(top, bound)"
        if stops
        else "on = Identity(c)"
    )
    return model(f"""g (int64 most, bool start, float[n] x)
        => (float[] y{", float[] rows" * stacked})
        <float bound = {{40}}, int64[1] zero = {{0}}> {{
        y{", rows" * stacked} = Loop<body = b (int64 i, bool c, float[] v) =>
            (bool on, float[] next{", float[3] row" * stacked}) {{
            f = Cast<to = 1>(i)
            {update}
            {test}
            {"three = Constant<value_floats = [1.0, 2.0, 3.0]>()" * stacked}
            {"total = ReduceSum(next)  row = Mul(total, three)" * stacked}
        }}>(most, start, x)
    }}""")


DOUBLING = "twice = Add(v, v)  next = Add(twice, f)"
GROWING = "more = Unsqueeze(f, zero)  next = Concat<axis = 0>(v, more)"


def runs(*limits):
    x = np.float32([1, 2])
    return [{"most": most, "start": start, "x": x} for most in limits for start in (True, False)]


@pytest.mark.parametrize("stops", [False, True])
def test_a_loop_without_stacks_has_one_plan_for_all_counts(stops):
    each = runs(0, 1, 3, 9, -1, *[FOREVER] * stops)
    program = agreeing(loop(DOUBLING, False, stops), *each, check=True)
    assert is_one_plan(program, each[0]) and program.cache_info().misses == 1


@pytest.mark.parametrize("stops", [False, True])
def test_a_loop_with_stacks_stays_rolled(stops):
    program = agreeing(loop(DOUBLING, True, stops), *runs(0, 1, 9))
    few, many = runs(9)[0], runs(9000)[0]
    assert (
        is_one_plan(program, many) and program.explain(many).kernels == program.explain(few).kernels
    )


def test_a_loop_that_never_runs_stacks_nothing_in_the_right_shape():
    y, rows = ab.compile(loop(DOUBLING)).run({"most": 0, "start": True, "x": [7]})
    assert y.tolist() == [7] and rows.shape == (0, 3)


def test_a_short_loop_whose_shapes_change_is_unrolled():
    each = runs(0, 4)
    assert is_one_plan(agreeing(loop(GROWING), *each), each[2])


@pytest.mark.parametrize(("update", "most"), [(DOUBLING, FOREVER), (GROWING, 5)])
def test_any_other_loop_is_driven_from_python_and_reported(update, most):
    each = runs(most, 0)
    report = agreeing(loop(update, True, True), *each).explain(each[0])
    assert [it.op for it in report.fallbacks] == ["onnx::Loop"] and report.kernels


def test_loops_nest_and_both_stack():
    source = model("""g (float[2] x) => (float[2] y, float[3, 4, 2] rows)
        <int64 three = {3}, int64 four = {4}> {
        y, rows = Loop<body = outer (int64 i, bool c, float[2] v)
            => (bool d, float[2] w, float[4, 2] r) {
            d = Identity(c)
            w, r = Loop<body = inner (int64 j, bool e, float[2] a)
                => (bool f, float[2] b, float[2] s) {
                f = Identity(e)
                b = Add(a, x)
                s = Mul(b, v)
            }>(four, , v)
        }>(three, , x)
    }""")
    assert is_one_plan(agreeing(source, feeds := {"x": numbers(2)}), feeds)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_follows_its_axes_and_directions(axis, direction):
    source = model(f"""g (float[3] start, float[3, 3] x, float[3, 3] z)
        => (float[3] y, float[3, 3] rows) {{
        y, rows = Scan<num_scan_inputs = 2, scan_input_axes = [{axis}, 0],
            scan_input_directions = [{direction}, 0], scan_output_axes = [{axis}],
            scan_output_directions = [{1 - direction}],
            body = b (float[3] v, float[3] a, float[3] c) => (float[3] next, float[3] row) {{
                next = Add(v, a)
                row = Mul(next, c)
            }}>(start, x, z)
    }}""")
    feeds = {"start": numbers(3), "x": numbers(3, 3, seed=1), "z": numbers(3, 3, seed=2)}
    assert is_one_plan(agreeing(source, feeds, check=True), feeds)


def test_the_first_scan_has_a_batch_axis():
    text = """g (float[2, 3] start, float[2, 4, 3] x) => (float[2, 3] y, float[2, 4, 3] rows) {
        y, rows = Scan<num_scan_inputs = 1, body = b (float[3] v, float[3] a) =>
            (float[3] next, float[3] row) { next = Add(v, a)  row = Neg(next) }>(, start, x)
    }"""
    feeds = {"start": numbers(2, 3), "x": numbers(2, 4, 3)}
    assert is_one_plan(agreeing(model(text, 8), feeds), feeds)


def test_a_scan_of_no_rows_keeps_its_state():
    source = model("""g (float[n] start, float[steps, n] x) => (float[n] last, float[steps, n] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1, body = step (
            float[n] total, float[n] row) => (float[n] next, float[n] out) {
            next = Add(total, row)
            out = Neg(row)
        }>
    }""")
    last, y = ab.compile(source).run({"start": numbers(2), "x": numbers(0, 2)})
    assert (last.tolist(), y.shape) == (numbers(2).tolist(), (0, 2))
