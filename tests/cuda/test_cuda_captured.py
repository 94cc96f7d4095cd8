"""Users' kernels and functions as nodes of a graph."""

import numpy as np
import pytest
from engine_checks import on_device, ramp

import anabranch as ab
from anabranch.engines.cuda.tasks import TaskGraph

STRIDED = """extern "C" __global__ void add(const double* x, double* y, long long step) {
    for (int at = 0; at < 4; ++at) y[at * step] += x[at * step];
}"""
ADD = """extern "C" __global__ void add(const double* x, double* y) {
    y[threadIdx.x] += x[threadIdx.x];
}"""


def test_tasks_are_captured_once_and_the_rest_run_between_graphs(gpu):
    kernel, calls = gpu.cupy.RawKernel(ADD, "add"), []
    ones, a, b = on_device(gpu, [np.ones(4), np.zeros(4), np.zeros(4)])

    def add(x, y):
        return lambda: (calls.append("add"), kernel((1,), (4,), (x, y)))

    def read():
        calls.append(gpu.to_host(b)[0])

    streams = [[add(ones, a), read, add(b, a)], [add(a, b)]]
    tasks = TaskGraph(gpu.device, streams, [((0, 0), (1, 0)), ((1, 0), (0, 1))])
    assert list(tasks.uncaptured) == [(0, 1)]
    tasks.launch()
    tasks.launch()
    assert calls == ["add", "add", "add", 1, 4]
    assert gpu.to_host(a).tolist() == [7] * 4
    assert gpu.captures == 2


def test_a_task_without_work_or_with_a_host_node_is_not_captured(gpu):
    calls = []

    def callback():
        gpu.cupy.cuda.get_current_stream().launch_host_func(calls.append, "callback")

    tasks = TaskGraph(gpu.device, [[lambda: None, callback]], [])
    assert "no work" in tasks.uncaptured[0, 0]
    assert (0, 1) in tasks.uncaptured
    tasks.launch()
    gpu.synchronize()
    assert calls == ["callback"]


def test_the_temporaries_of_a_task_last_as_long_as_its_graph(gpu):
    kernel, (ones, total) = gpu.cupy.RawKernel(ADD, "add"), on_device(gpu, [np.ones(4)] * 2)

    def task():
        temporary, stream = gpu.cupy.empty(4), gpu.cupy.cuda.get_current_stream()
        gpu.device.copy(temporary.data.ptr, ones.data.ptr, 32, stream)
        kernel((1,), (4,), (temporary, total))
        addresses.append(temporary.data.ptr)

    addresses = []
    tasks = TaskGraph(gpu.device, [[task, task]], [])
    assert not tasks.uncaptured
    assert len(set(addresses)) == 2
    gpu.synchronize()
    assert not gpu.simulated or gpu.machine.counts["bytes"] == 4 * 32
    tasks.launch()
    assert gpu.to_host(total).tolist() == [3] * 4


@pytest.fixture
def add(gpu):
    return gpu.cupy.RawKernel(STRIDED, "add")


def test_a_kernel_sees_new_arrays_with_their_strides_and_overlaps(gpu, add):
    @ab.jit(strict=True)
    def function(table):
        add((1,), (1,), (table[:-1, 1], table[1:, 1], 3))
        table[:, 0] = -1.0

    for shift in (0, 1):
        function(table := gpu.to_device(expected := ramp(5, 3) + shift))
        expected[:, 0], expected[:, 1] = -1, np.cumsum(expected[:, 1])
        assert np.array_equal(gpu.to_host(table), expected)
    assert function.explain(table).fallbacks == []
    assert (gpu.captures, gpu.graph_launches) == (1, 2)


def test_a_kernel_stays_inside_a_loop_and_stops_at_a_failure(gpu, add):
    @ab.jit(strict=True)
    def function(total, table, count):
        for row in range(int(count[0])):
            add((1,), (1,), (table[row], total, 1))

    total, table = on_device(gpu, [np.zeros(4), ramp(3, 4)])
    function(total, table, gpu.to_device([2]))
    assert np.array_equal(gpu.to_host(total), ramp(2, 4).sum(0))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        function(total, table, gpu.to_device([5]))
    assert np.array_equal(gpu.to_host(total), ramp(2, 4).sum(0) + ramp(3, 4).sum(0))
    assert (gpu.captures, gpu.graph_launches) == (1, 2)


def test_a_kernel_whose_overlap_varies_splits_the_graph_with_a_warning(gpu, add):
    @ab.jit
    def function(table):
        for row in range(100):
            add((1,), (1,), (table[row], table[0], 1))

    table = gpu.to_device(np.ones((100, 4)))
    with pytest.warns(ab.FallbackWarning, match="whether its arrays overlap varies"):
        function(table)
    assert gpu.to_host(table)[0].tolist() == [101] * 4
    assert "splits the CUDA graph" in function.explain(table).fallbacks[0].reason
