"""Branches and loops as conditional nodes, failures, and ops that split the graph."""

import numpy as np
import pytest
from engine_checks import assert_matches, check, on_device, ramp
from gpu_fixture import open_gpu

import anabranch as ab


def branch(x):
    return ab.cond(x.sum() > 0, lambda x: x * 2.0, lambda x: x - 1.0, x)


def halve(x):
    return ab.while_loop(lambda x: x.sum() > 1.0, lambda x: x * 0.5, x)


def rows(table, count):
    def body(i, total):
        table[i] += total
        return total + table[i]

    return ab.fori_loop(0, count[0], body, np.zeros_like(table[0]))


def nested(x):
    def outer(i, x):
        return ab.cond(x[i] > 2.0, halve, lambda x: x * 2.0 + 1.0, x)

    return ab.fori_loop(0, 4, outer, x)


def loop_in_condition(x):
    return ab.while_loop(lambda x: halve(x).sum() < x.sum(), lambda x: x - 1.0, x)


def wide_body(x, y):
    def body(i, state):
        x, y = state
        return np.cumsum(x * 0.5) % 5.0, np.cumsum(y * 0.5) % 5.0

    return ab.fori_loop(0, 3, body, (x, y))


PROGRAMS = {
    branch: [(ramp(4),), (-ramp(4),), (ramp(4),)],
    halve: [(ramp(4),), (ramp(4) * 0,), (ramp(4) * 100,)],
    rows: [(ramp(5, 4), np.array([it])) for it in (3, 0, 5, -1)],
    nested: [(ramp(4),), (ramp(4) * 9,), (-ramp(4),)],
    loop_in_condition: [(ramp(4),), (ramp(4) * 0,)],
    wide_body: [(ramp(4), ramp(5)), (ramp(4) + 1, ramp(5))],
}


@pytest.mark.parametrize("function", PROGRAMS)
def test_control_flow_is_one_launch(gpu, function):
    report = check(gpu, function, *PROGRAMS[function])
    assert report.fallbacks == []
    assert (gpu.captures, gpu.graph_launches) == (1, len(PROGRAMS[function]))


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_host_drives_where_the_driver_cannot(function):
    with open_gpu(driver_version=12_020, bindings_version=12_080) as gpu:
        [fallback] = check(gpu, function, *PROGRAMS[function]).fallbacks
        assert "the host drives them" in fallback.reason
        assert gpu.machine.counts["loop nodes"] == gpu.machine.counts["branch nodes"] == 0


def test_the_host_drives_a_real_driver_too(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "has_conditionals", False)
    assert len(check(gpu, nested, *PROGRAMS[nested]).fallbacks) == 1
    assert gpu.graph_launches > len(PROGRAMS[nested])


def test_the_bindings_for_cuda_12_make_conditional_nodes():
    with open_gpu(driver_version=12_080, bindings_version=12_080) as gpu:
        assert check(gpu, nested, *PROGRAMS[nested]).fallbacks == []
        assert (gpu.machine.counts["loop nodes"], gpu.machine.counts["branch nodes"]) == (2, 2)


@pytest.mark.parametrize("function", [branch, halve, nested])
def test_a_plan_that_cannot_fail_does_not_wait(gpu, function):
    ab.jit(lambda x: function(x) * 2.0, strict=True)(gpu.to_device(ramp(4)))
    assert gpu.synchronizations == 0


def triangle(table, vector, count):
    for i in range(int(count[0]) - 1, 0, -2):
        vector[i] += table[i, :i] @ vector[:i] % 7 + table[i, i:].sum()


def test_a_short_body_is_repeated_and_a_second_loop_does_the_rest(gpu):
    calls = [(ramp(40, 40) % 3, ramp(40), np.array([it])) for it in (0, 1, 2, 15, 16, 17, 19, 40)]
    assert check(gpu, triangle, *calls).fallbacks == []
    assert not gpu.simulated or gpu.machine.counts["loop nodes"] == 2


@pytest.mark.parametrize(("trips", "loops"), [(3, 1), (16, 1), (19, 2)])
def test_a_known_count_needs_no_second_loop_if_nothing_is_left(gpu, trips, loops):
    def function(x):
        for i in range(len(x) - 1):
            x[i + 1] += x[i]

    check(gpu, function, (ramp(trips + 1, 4),))
    assert not gpu.simulated or gpu.machine.counts["loop nodes"] <= loops


def test_host_ops_take_extents_that_vary(gpu):
    check(gpu, triangle, (ramp(6, 6), ramp(6), np.array([6])), reference=True)


def test_a_result_may_lie_at_a_loaded_offset(gpu):
    check(gpu, lambda x: x[int(x[0, 0] > 1) * 2], *[(ramp(3, 4) + it,) for it in (0, 2, 0)])


def pick(state, x, numbers):
    picked = x[int(numbers[0])] * 2.0
    state += 1.0
    return picked


def divide(state, x, numbers):
    quotient = x * (12 // (int(numbers[0]) + 9))
    state += 1.0
    return quotient


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (pick, IndexError, "index -9 is out of bounds .* size 4"),
        (divide, ZeroDivisionError, "zero"),
    ],
)
def test_a_failure_stops_later_writes_and_spares_the_next_call(gpu, function, kind, message):
    jitted, state = ab.jit(function, strict=True), gpu.to_device(np.zeros(3))
    with pytest.raises(kind, match=message):
        jitted(state, *on_device(gpu, [ramp(4), np.array([-9])]))
    assert not gpu.to_host(state).any()
    assert_matches(gpu, jitted, function, np.zeros(3), ramp(4), np.array([-1]))
    assert gpu.captures == 1


@pytest.mark.parametrize("settings", [{}, {"driver_version": 12_020}])
def test_a_failure_ends_the_loops_around_it(settings):
    def function(table):
        def body(i, total):
            table[i] += 1.0
            return ab.while_loop(lambda it: it < 0.0, lambda it: it, total + table[i].sum())

        return ab.fori_loop(0, 10**15, body, table[0, 0] * 0.0)

    with open_gpu(**settings) as gpu:
        table = gpu.to_device(np.zeros((3, 4)))
        with pytest.raises(IndexError, match="index 3 is out of bounds") as raised:
            ab.jit(function, strict=True)(table)
        assert isinstance(raised.value, ab.Error)
        assert (gpu.to_host(table) == 1).all()


def test_a_fallback_splits_the_graph(gpu, numpy_for_cupy):
    def function(x, y):
        return np.sort(x * -1.0) + np.cumsum(y), np.sort(x)

    report = check(gpu, function, (ramp(4), ramp(4)), (ramp(4) % 3, ramp(4)))
    assert ["splits the CUDA graph" in it.reason for it in report.fallbacks] == [True, True]
    assert gpu.captures <= 3


def test_a_fallback_in_a_loop_leaves_inner_loops_on_the_device(gpu, numpy_for_cupy):
    def function(table):
        def body(i, total):
            table[i] = np.sort(-table[i])
            return total + halve(np.abs(table[i]))

        return ab.fori_loop(0, 3, body, np.zeros_like(table[0]))

    [fallback] = check(gpu, function, (ramp(3, 4),), (ramp(3, 4) * 8,)).fallbacks
    assert "the host drives the branches and loops around it" in fallback.reason
    assert not gpu.simulated or gpu.machine.counts["loop nodes"] == 1


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_reference_engine_works_on_copies(gpu, function):
    check(gpu, function, *PROGRAMS[function], reference=True)


def test_a_host_op_writes_only_its_own_elements(gpu):
    def function(x):
        x[::-2, 1] += x[:2, 2]
        x[1:] = x[:-1]

    check(gpu, function, (ramp(4, 3),), reference=True)
