"""A captured graph is replayed on new arrays, streams and threads without a trap."""

import gc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from engine_checks import ORDERS, assert_matches, check, on_host, ramp
from gpu_fixture import open_gpu

import anabranch as ab
from anabranch.engines.cuda.driver import Device


def scale(x, factor):
    return x * factor


def centre(x, factor):
    scaled = np.cumsum(x * factor)
    return scaled - scaled.sum()


def bump(state):
    state += 1.0


def branches(x, y, z):
    return np.cumsum(x * 2.0).sum() + np.cumsum(y * 3.0).sum() + np.cumsum(z * 4.0).sum()


def test_new_arrays_and_scalars_need_no_new_capture(gpu):
    check(gpu, scale, *[(ramp(8) + it, 0.5 * it) for it in range(4)])
    assert (gpu.captures, gpu.graph_launches) == (1, 4)


@pytest.mark.parametrize("factors", [np.float32([2, 3]), np.int8([2, -3]), np.array([1j, 2 + 1j])])
def test_numpy_scalars_are_run_time_values(gpu, factors):
    check(gpu, scale, *[(ramp(8, dtype=factors.dtype), it) for it in factors])


def test_queued_launches_keep_their_own_arguments_and_results(gpu):
    jitted, inputs = ab.jit(centre), [gpu.to_device(ramp(8) + it) for it in range(6)]
    results = [jitted(x, float(it)) for it, x in enumerate(inputs)]
    assert gpu.synchronizations == 0
    for it, result in enumerate(results):
        assert np.array_equal(gpu.to_host(result), centre(ramp(8) + it, float(it)))


def test_each_write_is_applied_once(gpu):
    jitted, state = ab.jit(bump), gpu.to_device(np.zeros(8))
    jitted.explain(state)
    assert gpu.captures == 0
    for count in (1, 2, 3):
        jitted(state)
        assert gpu.to_host(state).tolist() == [count] * 8


def test_a_result_survives_being_the_next_input(gpu):
    jitted = ab.jit(scale)
    first = jitted(gpu.to_device(ramp(8)), 2.0)
    second = jitted(first, 2.0)
    assert np.array_equal(on_host(gpu, [first, second]), [ramp(8) * 2, ramp(8) * 4])


def test_less_aligned_arrays_are_captured_for_once(gpu):
    jitted, whole = ab.jit(scale), gpu.to_device(ramp(4100))
    for start in (0, 2, 1, 0, 3, 1):
        result = jitted(whole[start : start + 4096], 2.0)
        assert np.array_equal(gpu.to_host(result), ramp(4100)[start : start + 4096] * 2)
    assert gpu.captures == 2


def test_more_scalars_than_one_kernel_has_arguments(gpu):
    def fill(x, *scalars):
        for position, scalar in enumerate(scalars):
            x[position] = scalar

    calls = [(np.zeros(260), *(ramp(260) + shift).tolist()) for shift in (0, 1)]
    check(gpu, fill, *calls, (*calls[1][:-1], 0.5))


def test_thousands_of_operands_are_split_into_kernels_that_fit_their_arguments(gpu):
    def total(*terms):
        return sum(terms[1:], terms[0])

    terms = [ramp(3) + it if it % 2 == 0 else it + 0.5 for it in range(2000)]
    with patch.object(Device, "launch", autospec=True, side_effect=Device.launch) as launch:
        report = check(gpu, total, terms)
    calls = [it.args[1] for it in launch.call_args_list if not it.args[1].name.startswith("fill")]
    assert len(calls) == report.kernels > 1
    assert max(len(it.words) for it in calls) < 4096 - 16


def test_constants_are_uploaded_once_for_all_plans():
    weights = ramp(8)
    graph = ab.Graph()
    x = graph.input("x", ("n", 8), np.float64)
    graph.outputs = [graph.add("multiply", [x, graph.constant(weights)])]
    with open_gpu(seed=0) as gpu:
        program, inputs = ab.compile(graph, device="cuda"), [ramp(n, 8) for n in (2, 3, 2)]
        for x in inputs:
            [result] = program.run({"x": gpu.to_device(x)})
            assert np.array_equal(gpu.to_host(result), x * weights)
        assert gpu.machine.counts["uploads"] == len(inputs) + 1


@pytest.mark.parametrize("order", ORDERS)
def test_branches_get_streams_and_share_the_arena_safely(order):
    with open_gpu(**order) as gpu:
        report = check(gpu, branches, *[(ramp(64) + it, ramp(65), ramp(66)) for it in range(4)])
        assert report.streams > 1
        assert not gpu.simulated or any(it.after[1:] for it in gpu.machine.last_graph.nodes)
        assert gpu.captures == 1


def test_kernels_that_fill_the_device_stay_on_one_stream(gpu):
    # Only the layout matters to a plan.
    large = gpu.device.view(None, gpu.to_device(ramp(2)).data.ptr, float, (1 << 26,), (8,))
    assert ab.jit(branches).explain(large, large[1:], large[2:]).streams == 1


def test_work_follows_the_current_stream_and_joins_its_side_streams(gpu):
    def two(state, x):
        with ab.stream("side"):
            state += 1.0
        return x * 2.0

    jitted = ab.jit(two)
    for _ in range(3):
        with gpu.stream():
            state = gpu.to_device(np.zeros(1 << 12))
            jitted(state, gpu.to_device(ramp(8)))
            assert (gpu.to_host(state) == 1).all()


@pytest.mark.parametrize("function", [centre, lambda x, y: np.sort(centre(x, y)) * x])
def test_calls_on_other_streams_take_turns_on_the_arena(gpu, function, numpy_for_cupy):
    jitted, results = ab.jit(function), []
    for it in range(6):
        with gpu.stream() as stream:
            results.append((stream, jitted(x := gpu.to_device(ramp(8) + it), 2.0), x))
    gpu.synchronize()
    for it, (_, result, _) in enumerate(results):
        assert np.array_equal(gpu.to_host(result), function(ramp(8) + it, 2.0))


def test_threads_may_call_at_once(gpu):
    jitted = ab.jit(centre)

    def work(number):
        with gpu.stream():
            return gpu.to_host(jitted(gpu.to_device(ramp(8) + number), 2.0))

    work(0)
    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(work, range(32))):
            assert np.array_equal(result, centre(ramp(8) + number, 2.0))


def test_the_arena_outlives_a_launch_on_another_stream(gpu):
    jitted, x = ab.jit(centre), gpu.to_device(ramp(8))
    gpu.to_host(jitted(x, 1.0))
    with gpu.stream() as stream:
        result = jitted(x, 2.0)
    del jitted
    gc.collect()
    gpu.synchronize()
    with stream:
        assert np.array_equal(gpu.to_host(result), centre(ramp(8), 2.0))


def test_the_plans_for_all_shapes_share_one_arena():
    with open_gpu(seed=0) as gpu:
        jitted, sizes = ab.jit(centre), [4000, 4032, 4096, 4064]
        for size in sizes * 3:
            assert_matches(gpu, jitted, centre, ramp(size), 2.0)
        gc.collect()
        gpu.synchronize()
        # The first two are captured again, once, after the arena has grown.
        assert gpu.captures == len(sizes) + 2
        held = gpu.machine.counts["bytes"]
        arena = jitted.explain(gpu.to_device(ramp(4096)), 2.0).arena_bytes
        assert arena <= held < 1.1 * arena
        jitted.cache_clear()
        gc.collect()
        gpu.synchronize()
        assert gpu.machine.counts["bytes"] == 0


@pytest.mark.parametrize("order", ORDERS)
def test_plans_on_other_streams_take_turns_while_their_arena_grows(order):
    with open_gpu(**order) as gpu:
        jitted, results = ab.jit(centre, cache_size=2), []
        for size in (8, 10, 8, 500, 8, 10, 500, 1000, 10):
            with gpu.stream():
                results.append((size, jitted(x := gpu.to_device(ramp(size)), 2.0), x))
        gpu.synchronize()
        for size, result, _ in results:
            assert np.array_equal(gpu.to_host(result), centre(ramp(size), 2.0))


def test_a_recorded_op_that_calls_a_jitted_function_is_not_captured(gpu):
    state, recorder = gpu.to_device(np.zeros(8)), ab.Recorder()
    recorder.add(ab.jit(bump), writes=[state])
    recorder.run()
    with pytest.warns(ab.FallbackWarning, match="during a stream capture"):
        recorder.run()
    recorder.run()
    assert gpu.to_host(state).tolist() == [3] * 8


def test_dropping_a_function_frees_its_memory():
    with open_gpu(seed=0) as gpu:
        ab.jit(centre)(gpu.to_device(ramp(8)), 1.0)
        gc.collect()
        gpu.synchronize()
        assert gpu.machine.counts["bytes"] == 0


def test_out_of_memory_comes_before_any_write():
    def function(state):
        state += 1.0
        state[:1] = np.cumsum(state * np.arange(1000.0)[:, None], axis=0).max()

    with open_gpu(memory=50_000) as gpu:
        jitted, state = ab.jit(function), gpu.to_device(np.zeros(8))
        with pytest.raises(MemoryError, match="GPU is out of memory") as raised:
            jitted(state)
        assert isinstance(raised.value, ab.Error)
        assert not gpu.to_host(state).any()
        gpu.machine.settings.memory = 1 << 20
        jitted(state)
        assert gpu.to_host(state)[:2].tolist() == [499_500, 1]
