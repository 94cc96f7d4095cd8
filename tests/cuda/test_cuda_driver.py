"""The driver module against the real packages and headers, and the simulator against faults."""

import ctypes
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from engine_checks import check, ramp
from gpu_fixture import has_gpu, open_gpu, require_packages

import anabranch as ab
from anabranch.engines.cuda import control, driver, products
from anabranch.engines.cuda.control import Code, Operation
from anabranch.engines.cuda.driver import blas, libraries
from anabranch.engines.cuda.tasks import TaskGraph

require_packages()
import simulator  # noqa: E402

without_gpu = pytest.mark.skipif(has_gpu(), reason="it needs the driver to be missing")


@pytest.fixture
def gpu():
    with open_gpu(seed=0) as opened:
        opened.device.bind()
        opened.device.load(control.samples(True))
        yield opened


def store(gpu, table, value, stream, handles=None):
    """Set the fifth cell to whether the value is positive."""
    operations = [Operation(Code.SET, 0, value), Operation(Code.DECIDE, 4)]
    call = control.control_call(operations, handles or {}, True)
    gpu.device.launch(call, table.data.ptr, 0, stream)


@pytest.fixture
def table(gpu):
    table = gpu.to_device(np.zeros(5, np.int64))
    gpu.synchronize()
    return table


@without_gpu
def test_every_call_suits_the_real_signature(monkeypatch):
    def function(x):
        return ab.while_loop(lambda x: x.sum() > 1.0, lambda x: x @ x * 0.001, x)

    monkeypatch.setattr(products, "WORTH_STAGING", 0)
    source = 'extern "C" __global__ void nothing() {}'
    with open_gpu(checks_signatures=True) as gpu:
        check(gpu, function, (ramp(4, 4),), rtol=1e-12)
        kernel = gpu.cupy.RawKernel(source, "nothing")
        TaskGraph(gpu.device, [[lambda: kernel((1,), (1,), ())]], []).launch()
        checked = {name.removesuffix("_v2") for name in gpu.machine.signatures_checked}
        unchecked = {*simulator.graphs.DRIVER, *simulator.streams.RUNTIME} - checked
        # A collection may not have come to this yet.
        assert unchecked <= {"cuGraphExecDestroy"}


@without_gpu
def test_cupy_converts_the_arguments_of_a_launch_and_has_the_simulated_methods():
    import cupy
    from cupy.cuda.function import Function

    # Converting the arguments comes first, and then the driver turns out to be missing.
    call, device = control.fill_call(0, 4, True), object.__new__(driver.Device)
    device.function = lambda call: Function.__new__(Function)
    with pytest.raises(RuntimeError, match="no GPU with a suitable CUDA driver"):
        device.launch(call, 2**63, 0, cupy.cuda.Stream.null)
    for name in ("synchronize", "is_capturing", "launch_host_func", "wait_event", "__enter__"):
        assert hasattr(cupy.cuda.Stream, name)
    inspect.signature(cupy.cuda.Stream).bind(non_blocking=True)
    inspect.signature(cupy.cuda.Event).bind(disable_timing=True)


def test_the_constants_and_prototypes_are_those_of_the_headers():
    constants, header = simulator.blas.constants(), simulator.blas.header()
    for name, value in vars(blas).items():
        if name.isupper() and type(value) is int and name != "MOST_WORKSPACE":
            assert value == constants.get(f"CUBLASLT_{name}", constants.get(f"CUBLAS_{name}"))
    sizes = {"int": 4, "cudaDataType": 4, "cudaDataType_t": 4, "cublasComputeType_t": 4}
    plain = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    for name, types in blas.PROTOTYPES.items():
        [parameters] = re.findall(rf"CUBLASWINAPI\s+cublasLt{name}\(([^)]*)\)", plain)
        kinds = [it.split()[-2] for it in parameters.split(",")]
        expected = [
            4 if it.endswith("Attribute_t") or "Attributes_t" in it else sizes.get(it, 8)
            for it in kinds
        ]
        assert [*map(ctypes.sizeof, types)] == expected, name
    [fields] = re.findall(r"struct {([^}]*)} cublasLtMatmulHeuristicResult_t", plain)
    assert re.findall(r"(\w+)(?:\[\d\])?;", fields) == [it for it, _ in blas.Heuristic._fields_]
    assert ctypes.sizeof(blas.Heuristic) == 96


@without_gpu
def test_no_driver_is_a_clear_error():
    with pytest.raises(RuntimeError, match="no GPU with a suitable CUDA driver") as raised:
        driver.connect(0)
    assert isinstance(raised.value, ab.Error)


def test_a_missing_extra_is_a_clear_error():
    code = """import sys; sys.modules["cupy"] = None
from anabranch.engines.cuda import driver; driver.connect(0)"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "anabranch.ImportError: running on a GPU needs cupy: pip install" in errors


def test_a_device_must_exist_and_be_current(gpu):
    with pytest.raises(ValueError, match="there is no GPU 2: this process sees 2"):
        driver.connect(2)
    with pytest.raises(ValueError, match="on GPU 1, but the current device is 0"):
        driver.connect(1).bind()


def test_a_status_is_an_error(gpu):
    with pytest.raises(RuntimeError, match=r"cuStreamEndCapture gave .*ILLEGAL_STATE") as raised:
        libraries.call_driver("cuStreamEndCapture", 0)
    assert isinstance(raised.value, ab.Error)
    with pytest.raises(RuntimeError, match="CUBLAS_STATUS_INVALID_VALUE"):
        driver.Product("float32", 1, [driver.Matrix(4, 4, 2, 0, False, 4)] * 3, None, False).choose(
            gpu.device
        )


def test_new_memory_is_garbage_and_work_waits_until_it_is_needed(gpu, table):
    assert gpu.to_host(gpu.device.empty((4,), np.uint8)).all()
    store(gpu, table, 1, stream := gpu.stream())
    assert gpu.to_host(table)[4] == 0
    with stream:
        assert gpu.to_host(table)[4] == 1


def test_freed_memory_is_reused_under_another_stream(gpu):
    source, target = gpu.to_device(np.ones(4)), gpu.to_device(np.zeros(4))
    gpu.synchronize()
    gpu.device.copy(target.data.ptr, source.data.ptr, 32, stream := gpu.stream())
    del source
    gpu.device.synchronize(gpu.device.current_stream())
    with stream:
        assert not (gpu.to_host(target) == 1).any()


def test_a_write_beyond_a_block_is_noticed(gpu):
    short = gpu.to_device(np.zeros(4, np.int64))
    store(gpu, short, 1, gpu.device.current_stream())
    del short
    with pytest.raises(simulator.Violation, match="outside a block of 32 bytes"):
        gpu.synchronize()


@pytest.mark.parametrize(("has_edge", "outcomes"), [(True, {1}), (False, {0, 1})])
def test_nodes_run_in_any_order_that_the_edges_allow(gpu, table, has_edge, outcomes):
    with (graph := driver.Graph(gpu.device)).capture() as capture:
        store(gpu, table, 0, capture.stream)
        capture.follow(capture.last_nodes() if has_edge else ())
        store(gpu, table, 1, capture.stream)
    executable, seen = driver.Executable(graph), set()
    for _ in range(20):
        executable.launch(gpu.device.current_stream())
        seen.add(gpu.to_host(table)[4])
    assert seen == outcomes


def test_waiting_spoils_a_capture_and_its_graph(gpu):
    graph = driver.Graph(gpu.device)
    with pytest.raises(RuntimeError, match="StreamCaptureUnsupported"), graph.capture() as capture:
        gpu.device.synchronize(capture.stream)
    with pytest.raises(simulator.Violation, match="not a live Graph"):
        driver.Executable(graph)


def conditional(gpu, table, loops, signals=True):
    graph = driver.Graph(gpu.device)
    with graph.capture() as capture:
        handle = graph.condition()
        store(gpu, table, 1, capture.stream, {4: handle} if signals else {})
        return graph, graph.add_conditional(handle, loops, capture.last_nodes())[1]


@pytest.mark.parametrize(("loops", "signals"), [(False, False), (True, True)])
def test_each_test_needs_its_condition_set(gpu, table, loops, signals):
    executable = driver.Executable(conditional(gpu, table, loops, signals)[0])
    executable.launch(gpu.device.current_stream())
    with pytest.raises(simulator.Violation, match="no kernel has set the condition"):
        gpu.synchronize()


def test_the_rules_for_conditional_nodes(gpu, table):
    graph, body = conditional(gpu, table, False)
    with (other := driver.Graph(gpu.device)).capture():
        with pytest.raises(RuntimeError, match=r"cuGraphAddChildGraphNode gave .*NOT_SUPPORTED"):
            other.add_child(graph, ())
        with pytest.raises(RuntimeError, match=r"cuGraphAddNode gave .*INVALID_VALUE"):
            body.add_conditional(other.condition(), False, ())
    first = driver.Executable(graph)
    with pytest.raises(RuntimeError, match=r"cuGraphInstantiate gave .*NOT_SUPPORTED"):
        driver.Executable(graph)
    del first
    with body.capture() as capture:
        capture.stream.launch_host_func(print, "")
    with pytest.raises(RuntimeError, match=r"cuGraphInstantiate gave .*NOT_SUPPORTED"):
        driver.Executable(graph)


def test_products_must_keep_their_promises(gpu):
    device, stream = gpu.device, gpu.device.current_stream()
    product = driver.Product("float32", 1, [driver.Matrix(4, 4, 4, 0, False, 16)] * 3, None, False)
    with driver.Graph(device).capture(), pytest.raises(simulator.Violation, match="heuristics"):
        product.choose(device)
    blocks = [device.allocate(product.choose(device)) for _ in range(3)]
    a, c, workspace = (block.ptr for block in blocks)
    with pytest.raises(simulator.Violation, match="not as aligned"):
        product.launch(device, [a + 4, a, c], workspace, stream)
    with pytest.raises(simulator.Violation, match="overlaps"):
        product.launch(device, [a, a, a], workspace, stream)
    with pytest.raises(simulator.Violation, match="one workspace"):
        for _ in range(20):
            for side in (gpu.stream(), gpu.stream()):
                product.launch(device, [a, a, c], workspace, side)
            gpu.synchronize()
