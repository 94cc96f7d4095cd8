"""Errors in branches and loops, and the code in them that has to run as plain Python."""

import itertools
import signal

import numpy as np
import pytest
from test_control import NO, YES, ramp

import anabranch as ab
from agreement import Snapshot, assert_agrees, compare_trees


def assert_error(kind, message, program, *arguments):
    for strict in (False, True):
        with pytest.raises(kind, match=f"{__file__}:.*{message}") as caught:
            ab.jit(program, strict=strict)(*arguments)
        assert isinstance(caught.value, ab.Error)


@pytest.mark.parametrize(
    ("kind", "message", "change"),
    [
        (TypeError, "structure: the .* is a tuple of 1 and a tuple of 2", lambda x: (x, x)),
        (TypeError, "structure: .* a tuple of 1 and a list of 1", lambda x: [x]),
        (TypeError, r"structure: .*\[0\] is an array or a number and None", lambda x: (None,)),
        (TypeError, r"dtype: .*\[0\] has float64 and int32", lambda x: (x.astype(np.int32),)),
        (ValueError, r"shape: .*\[0\] has \(4,\) and \(3,\)", lambda x: (x[1:],)),
        (ValueError, r"shape: .* \(4,\) and \(\)", lambda x: (0.0,)),
    ],
)
def test_paths_must_agree(kind, message, change):
    def branch(x):
        return ab.cond(x[0] > 0, lambda: (x,), lambda: change(x))

    programs = (
        branch,
        lambda x: ab.fori_loop(0, 3, lambda i, it: change(it[0]), (x,)),
        lambda x: ab.while_loop(lambda it: it[0][0] < 0, lambda it: change(it[0]), (x,)),
        lambda x: ab.cond(x[0] < 0, lambda: branch(x)[0], lambda: x),
    )
    for program in programs:
        assert_error(kind, message, program, ramp())


@pytest.mark.parametrize(
    ("kind", "message", "program"),
    [
        (ValueError, r"scalar, not .* \(4,\)", lambda x: ab.cond(x > 0, lambda: 1, lambda: 2)),
        (ValueError, r"scalar, not .* \(4,\)", lambda x: ab.while_loop(lambda it: it > 0, abs, x)),
        (TypeError, "scalar, not a list", lambda x: ab.cond([x[0]], lambda: 1, lambda: 2)),
        (TypeError, "integer, not float", lambda x: ab.fori_loop(0, 2.0, max, x)),
        (TypeError, "integer, not float64", lambda x: ab.fori_loop(x[0], 2, max, x)),
        (TypeError, "if_false of cond must be a function", lambda x: ab.cond(x[0], abs, x)),
    ],
)
def test_bad_arguments(kind, message, program):
    for run in (program, ab.jit(program)):
        with pytest.raises(kind, match=message) as caught:
            run(ramp())
        assert isinstance(caught.value, ab.Error)


def complain(x, dt):
    raise ValueError("no good")


@pytest.mark.parametrize(
    ("kind", "failing"),
    [
        (IndexError, lambda x, dt: x + x[9]),
        (IndexError, lambda x, dt: x + x[x.argmax() + 1]),
        (ValueError, lambda x, dt: x + x[1:]),
        (ZeroDivisionError, lambda x, dt: x * (1 / dt)),
        (ValueError, complain),
        (ValueError, lambda x, dt: ab.cond(x[0] > 0, complain, complain, x, dt)),
        (np.linalg.LinAlgError, lambda x, dt: x + np.linalg.inv(np.outer(x, x) * dt)[0]),
    ],
)
def test_code_fails_only_if_it_runs(kind, failing):
    programs = (
        lambda flag, x, dt: ab.cond(flag, failing, lambda x, dt: x * 2, x, dt),
        lambda flag, x, dt: ab.fori_loop(0, flag * 2, lambda i, it: failing(x, dt), x),
        lambda flag, x, dt: ab.while_loop(lambda it: flag, lambda it: failing(x, dt), x),
    )
    for program in programs:
        jitted = assert_agrees(program, NO, ramp(), 0.0)
        with pytest.raises(kind) as caught:
            jitted(YES, ramp(), 0.0)
        assert isinstance(caught.value, ab.Error)


def test_a_scalar_that_would_fail_only_in_a_later_call():
    def program(flag, x, dt):
        return ab.cond(flag, lambda: x * (1 / dt), lambda: x * 2)

    jitted = ab.jit(program, strict=True)
    assert jitted(YES, ramp(), 2.0)[0] == 0.5
    assert jitted(NO, ramp(), 0.0)[0] == 2
    assert jitted(YES, ramp(), 4.0)[0] == 0.25


def test_iterations_before_a_bad_index_are_done():
    def program(x):
        ab.fori_loop(0, 6, lambda i, _: x.__setitem__(i, 0), None)

    x = ramp()
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
        ab.jit(program, strict=True)(x)
    assert not x.any()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_an_endless_loop_stops_at_a_signal():
    jitted = ab.jit(lambda x: ab.while_loop(lambda it: it[0] > 0, np.sqrt, x), strict=True)
    jitted(-ramp())
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            jitted(ramp())
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert jitted(-ramp())[0] == -1


class Tally:
    count = 0


calls = 0


def assigns_nonlocal(x):
    seen = 0

    def body(i, it):
        nonlocal seen
        seen += 1
        return it + seen

    return ab.fori_loop(0, 3, body, x)


def assigns_global(x):
    global calls
    calls = 0

    def body(i, it):
        global calls
        calls += 1
        return it + calls

    return ab.fori_loop(0, 3, body, x)


def assigns_attribute(x):
    tally = Tally()

    def body(i, it):
        tally.count += 1
        return it + tally.count

    return ab.fori_loop(0, 3, body, x)


def appends(x):
    history = []
    ab.fori_loop(0, 3, lambda i, it: history.append(it + i) or it, x)
    return history


def adds_to_a_set(x):
    seen = set()
    ab.cond(x[0] < 0, lambda: seen.add(1), lambda: None)
    return len(seen)


def advances(x):
    numbers = itertools.count()
    return ab.fori_loop(0, 3, lambda i, it: it + next(numbers), x)


def changes_a_default(x):
    def body(i, it, memory=[0]):  # noqa: B006
        memory[0] += 1
        return it + memory[0]

    return ab.fori_loop(0, 3, body, x)


def changes_the_state_and_returns_another(x):
    def body(i, it):
        it["x"] = it["x"] + 1
        return dict(it)

    initial = {"x": x}
    return ab.fori_loop(0, 3, body, initial), initial


def changes_a_dict_that_was_handed_back(x):
    initial = {"x": x}
    result = ab.while_loop(lambda it: it["x"][0] < 0, lambda it: {"x": -it["x"]}, initial)
    result["x"] = x * 2
    return initial["x"]


def goes_through_a_reordered_dict(x):
    first, _ = ab.cond(x[0] < 0, lambda: {"a": 1, "b": 2}, lambda: {"b": 3, "a": 4}).values()
    return first


def catches(x):
    try:
        return ab.cond(x[0] < 0, lambda: x[9], lambda: x[0])
    except IndexError:
        return -1


def compares_identities(x):
    return ab.cond(x[0] > 0, lambda: x, lambda: -x) is x


def writes_to_overlapping_results(x):
    def ends(y):
        return y[1:], y[:-1]

    a, b = ab.cond(x[0] > 0, lambda: ends(x + 1), lambda: ends(x * 2))
    a += 1
    return b


def writes_to_what_may_be_a_copy(x):
    y = ab.cond(x[0] > 0, lambda: x[::2], lambda: x[:2] + 1)
    y.ravel()[0] = 9
    return y


def uses_an_order_that_varies(x):
    square = x.reshape(2, 2)
    return (ab.cond(x[0] > 0, lambda: square.T + 1, lambda: square + 1) * 2).ravel("K")


def has_a_dtype_that_varies(x):
    return x.astype(np.float32) * ab.cond(x[0] > 0, lambda: 0.1, lambda: x[0])


@pytest.mark.parametrize(
    "program",
    [
        assigns_nonlocal,
        assigns_global,
        assigns_attribute,
        appends,
        adds_to_a_set,
        advances,
        changes_a_default,
        changes_the_state_and_returns_another,
        changes_a_dict_that_was_handed_back,
        goes_through_a_reordered_dict,
        catches,
        compares_identities,
        writes_to_overlapping_results,
        writes_to_what_may_be_a_copy,
        uses_an_order_that_varies,
        has_a_dtype_that_varies,
        lambda x: ab.cond(x[0] > 0, lambda: True, lambda: False) is True,
        lambda x: ab.fori_loop(1, 4, lambda i, it: it + x[::i].sum(), x),
        lambda x: ab.cond(x[0] > 0, lambda: "up", lambda: "down"),
        lambda x: ab.fori_loop(0, 3, lambda i, it: it + [5, 6, 7][i], x),
        lambda x: ab.cond(x[0] > 0, lambda: np.repeat(x, x > 1), lambda: np.repeat(x, x > 2)),
    ],
)
def test_what_cannot_be_exact_runs_as_plain_python(program):
    ours, theirs = Snapshot((ramp(),)).arguments, Snapshot((ramp(),)).arguments
    with pytest.warns(ab.FallbackWarning):
        result = ab.jit(program)(*ours)
    compare_trees((result, ours), (program(*theirs), theirs), True, "call")
    with pytest.raises(ab.Error, match="cannot be compiled"):
        ab.jit(program, strict=True)(ramp())


def test_recursion_through_cond_runs_as_plain_python():
    def depth(n):
        return ab.cond(n > 0, lambda: depth(n - 1) + 1, lambda: n)

    def fibonacci(n):
        return ab.cond(n > 1, lambda: fibonacci(n - 1) + fibonacci(n - 2), lambda: n)

    for program, argument, expected in ((depth, 70, 70), (fibonacci, 10, 55)):
        with pytest.warns(ab.FallbackWarning, match="nest more than 64 deep"):
            assert ab.jit(program)(np.array(argument)) == expected


def test_state_whose_shape_depends_on_data_is_named():
    with pytest.raises(ab.Error, match=r"shape or type of the state\[1\] depends on data"):
        ab.jit(
            lambda x: ab.fori_loop(0, 2, lambda i, it: (i, np.bincount(x > 0)), (0, x)), strict=True
        )(ramp())
