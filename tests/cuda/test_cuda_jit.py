"""jit around CuPy arrays: finding the device, guards, results, errors and users' kernels."""

import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from engine_checks import ramp
from gpu_fixture import has_gpu, open_gpu, require_packages
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab

SCALE = """
extern "C" __global__ void scale(const double* x, double* y, double factor, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}
"""


def refused(kind, words, function, *args):
    with pytest.raises(kind, match=words) as caught:
        function(*args)
    assert isinstance(caught.value, ab.Error)


def affine(x, y):
    return 2 * x + y


def test_the_device_follows_the_arguments(gpu):
    function, x = ab.jit(affine, strict=True), ramp(5)
    for _ in range(2):
        assert type(function(x, 1.0)) is np.ndarray
        assert_array_equal(gpu.to_host(function(gpu.to_device(x), 1.0)), 2 * x + 1)
    assert function.cache_info().retraces == ("x changed from a numpy array to a cupy array",)
    assert gpu.graph_launches == 2
    assert type(pickle.loads(pickle.dumps(ab.jit(affine, tf32=True)))(x, 1)) is np.ndarray


def test_closures_and_attributes_are_read_afresh(gpu):
    class Model:
        @ab.jit(strict=True)
        def step(self):
            self.state = affine(np.ones(5) * self.state, bias)

    model = Model()
    model.state = gpu.to_device(ramp(5))
    for value in (1.0, 5.0):
        bias = gpu.to_device(np.full(5, value))
        model.step()
    assert_array_equal(gpu.to_host(model.state), 2 * (2 * ramp(5) + 1) + 5)
    assert (Model.step.cache_info().misses, gpu.captures) == (1, 1)


def test_a_function_without_arrays_runs_where_cupy_would():
    with open_gpu(devices=2) as gpu:
        cp = gpu.cupy
        function = ab.jit(lambda: cp.linspace(0, 1, 5), strict=True)
        assert function().data.device_id == 0
        uploads = gpu.machine.counts["uploads"]
        with cp.cuda.Device(1):
            assert function().data.device_id == 1
        assert gpu.machine.counts["uploads"] > uploads
        assert_array_equal(gpu.to_host(function()), np.linspace(0, 1, 5))


def test_elements_steer_loops_on_the_device(gpu):
    @ab.jit(strict=True)
    def largest_between(x, ends):
        best = x[0]
        for at in range(ends[0], ends[1]):
            best = max(best, x[at])
        return best + 0

    x = gpu.to_device(np.array([1.0, 9, 2, 5, 3, 7]))
    for ends, expected in ([2, 5], 5), ([1, 1], 1):
        assert gpu.to_host(largest_between(x, gpu.to_device(ends))) == expected
    assert (gpu.graph_launches, gpu.captures) == (2, 1)


def test_each_guard_asks_for_a_new_plan(gpu):
    function, x = ab.jit(affine, strict=True, reference=True), gpu.to_device(ramp(4, 4))
    for given in x, x[:], x.T, x[:2], gpu.to_device(ramp(4, 4, dtype=np.int32)):
        assert_array_equal(gpu.to_host(function(given, 1)), 2 * gpu.to_host(given) + 1)
    reasons = [it.split()[2] for it in function.cache_info().retraces]
    assert reasons == ["strides", "shape", "dtype"]


def test_a_plan_is_not_reused_for_arguments_that_overlap(gpu):
    @ab.jit(strict=True)
    def function(x, y):
        x *= 2
        return x + y

    apart, whole = [gpu.to_device(np.ones(4)) for _ in range(2)], gpu.to_device(np.ones(6))
    assert gpu.to_host(function(*apart)).tolist() == [3, 3, 3, 3]
    assert gpu.to_host(function(whole[:4], whole[2:])).tolist() == [4, 4, 3, 3]
    assert function.cache_info().retraces == ("the arrays overlap differently",)


def test_results_alias_as_they_would(gpu):
    @ab.jit(strict=True)
    def function(x, row):
        y = affine(x, 1.0)
        return x, x[row, ::-1], y, y[1:]

    for row in (0, 1, 2, -1):
        x = gpu.to_device(ramp(5, 1)[:, [0, 0]].copy())
        same, view, y, tail = function(x, row)
        assert same is x and (view.data.ptr, view.strides) == (x[row, ::-1].data.ptr, (-8,))
        assert tail.data.ptr == y.data.ptr + 16
    del y
    assert gpu.to_host(tail)[:, 0].tolist() == [3, 5, 7, 9]
    assert function.cache_info().misses == 3


def test_arrays_on_the_host_are_moved_only_on_request(gpu, cp):
    x, host = gpu.to_device(ramp(5)), ramp(5)
    refused(TypeError, "add runs on the device, but y is a NumPy array", ab.jit(affine), x, host)
    refused(TypeError, "cupy.asarray", ab.jit(lambda x, y: x * (y + 1)), x, host)

    @ab.jit(strict=True)
    def function(x, host, log):
        total = (x * cp.asarray(host)).sum() + host[1]
        log[0] += float(total)

    log = np.zeros(1)
    function(x, host, log)
    function(x, 2 * host, log)
    assert log.tolist() == [93] and function.cache_info().misses == 1


def test_arrays_on_different_devices_are_refused():
    with open_gpu(devices=2) as gpu:
        function, here = ab.jit(affine), gpu.to_device(ramp(5))
        with gpu.cupy.cuda.Device(1):
            there = gpu.cupy.ndarray(5)
        function(here, here)
        refused(ValueError, "y is on cuda:1, and x on cuda:0", function, here, there)
        refused(ValueError, "the current device is cuda:0", function, there, there)


def test_without_a_driver_the_error_says_so():
    require_packages()
    if has_gpu():
        pytest.skip("there is a driver")
    import cupy as cp

    refused(RuntimeError, "driver", ab.jit(lambda: cp.zeros(3)))
    refused(RuntimeError, "driver", lambda: ab.compile(ab.Graph(), device="cuda"))
    refused(RuntimeError, "driver", lambda: ab.Recorder().block(3, device="cuda"))
    assert ab.jit(lambda x: cp.get_array_module(x).sum(x), strict=True)(ramp(3)) == 3


def test_nothing_imports_cupy_unasked():
    code = """if True:
        import sys, numpy, anabranch
        anabranch.jit(lambda x: x + 1, reference=True)(numpy.ones(2))
        anabranch.Recorder().run()
        assert not [it for it in sys.modules if it.startswith(("cupy", "cuda"))]"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_other_libraries_arrays_are_taken_where_they_lie(gpu, cp):
    class Tensor(types.SimpleNamespace):
        def __add__(self, other):
            return "its own sum"

    x = gpu.to_device(ramp(5))
    fields = {"version": 3, "typestr": "<f8", "shape": (5,), "strides": (8,)}
    interface = {"__cuda_array_interface__": fields | {"data": (x.data.ptr, False)}}

    def double(it):
        it *= 2
        return it

    bare = types.SimpleNamespace(**interface)
    assert ab.jit(double, strict=True)(bare) is bare
    both = ab.jit(lambda it: (it + 1, cp.add(it, 1)), strict=True)(Tensor(**interface))
    assert both[0] == "its own sum"
    assert_array_equal(gpu.to_host(both[1]), 2 * ramp(5) + 1)


def test_a_subclass_is_left_to_cupy(gpu):
    cp = gpu.cupy
    x = gpu.to_device(ramp(5)).view(type=type("Tagged", (cp.ndarray,), {}))
    refused(RuntimeError, "cannot be recorded", ab.jit(lambda x: cp.exp(x), strict=True), x)


def test_dlpack_is_preferred(gpu, monkeypatch):
    class Lender:
        def __init__(self, array):
            self.array = array

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    if gpu.simulated:
        monkeypatch.setattr(gpu.cupy, "from_dlpack", lambda it: it.array[...])
    function = ab.jit(affine, strict=True)
    for x in ramp(5), -ramp(5):
        assert_array_equal(gpu.to_host(function(Lender(gpu.to_device(x)), 1.0)), 2 * x + 1)
    assert function.cache_info().misses == 1


def test_a_fallback_runs_in_cupy_and_is_reported(gpu, cp):
    function = ab.jit(lambda x: affine(cp.sort(affine(x, 1.0)), 1.0), strict=True)
    x = gpu.to_device(-ramp(5))
    assert gpu.to_host(function(x)).tolist() == [-13, -9, -5, -1, 3]
    (fallback,) = function.explain(x).fallbacks
    assert fallback.op == "sort" and "runs in CuPy" in fallback.reason


def test_what_has_state_runs_as_plain_python(gpu, cp):
    function = ab.jit(lambda x: (cp.cuda.get_current_stream(), affine(x, 1.0))[1])
    with pytest.warns(ab.FallbackWarning, match="cupy.cuda.get_current_stream"):
        assert gpu.to_host(function(gpu.to_device(ramp(2)))).tolist() == [1, 3]
    with pytest.raises(RuntimeError, match=r"cupy\.random\.rand"):
        ab.jit(lambda: cp.random.rand(3), strict=True)()


def test_check_compares_with_cupy_and_writes_once(gpu, cp):
    def step(x):
        x += 1
        return x.sum(), float(x[0])

    x = gpu.to_device(ramp(5))
    total, first = ab.jit(step, strict=True, check=True)(x)
    assert (gpu.to_host(total), first, gpu.to_host(x)[4]) == (15, 1, 5)
    off = ab.register_op("off", lambda x: x + 1, kernels={"cpu": lambda x: x + 2})
    refused(AssertionError, "the result differs", ab.jit(off, check=True), x)


def test_special_functions(gpu, cp):
    scipy, special = map(pytest.importorskip, ("scipy.special", "cupyx.scipy.special"))

    def function(special, x):
        return special.erf(x) * special.expit(x), special.softmax(x), special.gammaln(x + 1)

    jitted, x = ab.jit(function, strict=True), ramp(5)
    for found, expected in zip(jitted(special, gpu.to_device(x)), function(scipy, x), strict=True):
        assert_allclose(gpu.to_host(found), expected, 1e-12, 1e-15)
    assert not jitted.explain(special, gpu.to_device(x)).fallbacks and gpu.graph_launches == 1


def test_a_raw_kernel_is_a_node_of_the_graph(gpu, cp):
    kernel = cp.RawKernel(SCALE, "scale")

    def function(x, factor):
        y = cp.empty_like(x)
        kernel((1,), (32,), (x, y, 3.0 if factor is None else factor, x.size))
        return affine(y, 1.0)

    jitted = ab.jit(function, strict=True)
    for x in ramp(5), -ramp(5):
        assert_array_equal(gpu.to_host(jitted(gpu.to_device(x), None)), 6 * x + 1)
    assert gpu.graph_launches == 2 and not jitted.explain(gpu.to_device(x), None).fallbacks
    # A scalar that may change cannot be captured.
    for factor in (2.0, 5.0):
        assert_array_equal(gpu.to_host(jitted(gpu.to_device(x), factor)), 2 * factor * x + 1)
    assert len(jitted.explain(gpu.to_device(x), 1.0).fallbacks) == 1


def test_an_elementwise_kernel_is_a_node_of_the_graph(gpu, cp):
    kernel = cp.ElementwiseKernel("T a, T b", "T c", "c = a - b", "subtract")
    jitted = ab.jit(lambda x: affine(kernel(x, x[:1]), 1.0), strict=True)
    for x in ramp(5), -ramp(5) + 1:
        assert_array_equal(gpu.to_host(jitted(gpu.to_device(x))), 2 * (x - x[0]) + 1)
    assert gpu.graph_launches == 2


def test_an_op_with_a_cuda_kernel(gpu, cp):
    raw = cp.RawKernel(SCALE, "scale")

    def kernel(x, *, factor=3.0):
        x = cp.ascontiguousarray(x)
        y = cp.empty_like(x)
        raw((1,), (32,), (x, y, np.float64(3), x.size))
        return y * (factor / 3)

    op = ab.register_op("scaled", lambda x, *, factor=3.0: x * factor, kernels={"cuda": kernel})
    jitted, x = ab.jit(lambda x: op(x[::2], factor=6.0), strict=True), ramp(10)
    assert_array_equal(jitted(x), 6 * x[::2])
    assert_array_equal(gpu.to_host(jitted(gpu.to_device(x))), 6 * x[::2])
    assert not jitted.explain(gpu.to_device(x)).fallbacks
    graph = ab.Graph()
    graph.outputs = [graph.add("scaled", [graph.input("x")])]
    assert_array_equal(ab.compile(graph, device="cuda").run({"x": x})[0], 3 * x)
    refused(ValueError, "grid", lambda: ab.register_op("bad", abs, kernels={"cuda": raw}))


def test_an_op_without_a_kernel_runs_on_copies(gpu, cp):
    calls = np.zeros(1)

    @ab.register_op("counted_total", infer=lambda x: ((), x[1]), writes=[0], pure=False)
    def counted_total(x):
        calls[0] += 1
        x += calls
        return x.sum()

    x = gpu.to_device(np.zeros(2))
    for function in counted_total, *[ab.jit(counted_total, strict=True)] * 2:
        total = function(x)
        assert type(total) is cp.ndarray and total.shape == ()
    assert (gpu.to_host(total), calls[0]) == (12, 3)
