"""The recorder with CuPy callables and raw kernels."""

import numpy as np
import pytest
from engine_checks import ramp
from numpy.testing import assert_array_equal

import anabranch as ab

BUMP = """
extern "C" __global__ void bump(double* x) { x[threadIdx.x] += 1; }
"""


def diamond(cp, x, out, **options):
    """`out = (x + 1) ** 2 - 2 * (x + 1)`, and x grows by 1."""
    recorder, bump = ab.Recorder(**options), cp.RawKernel(BUMP, "bump")
    left, right = (recorder.block(4, device="cuda") for _ in range(2))
    recorder.add(lambda it: bump((1,), (4,), (it,)), writes=[x])
    recorder.add(cp.square, reads=[x], writes=[left])
    # It has a temporary, which a capture must keep from CuPy's pool.
    recorder.add(lambda a, b: cp.subtract(a * 3, a, b), reads=[x], writes=[right])
    recorder.sync()
    recorder.add(cp.subtract, reads=[left, right], writes=[out])
    return recorder


@pytest.mark.parametrize("streams", [1, 2])
def test_a_recording_becomes_one_graph(gpu, cp, streams):
    x, out = gpu.to_device(ramp(4)), gpu.to_device(np.zeros(4))
    recorder, others = diamond(cp, x, out, streams=streams), []
    for run in range(1, 5):
        gpu.synchronize()
        with gpu.stream():
            recorder.run()
            assert_array_equal(gpu.to_host(out), (ramp(4) + run) * (ramp(4) + run - 2))
            others.append(gpu.to_device(np.full(4, 7.0)))
    gpu.synchronize()
    assert all((gpu.to_host(it) == 7).all() for it in others)
    assert (gpu.captures, gpu.graph_launches, recorder.fallbacks) == (1, 3, [])
    assert len(recorder.plan().streams) == streams


def test_branches_get_streams_of_their_own_on_request(gpu):
    recorder = ab.Recorder(streams="auto")
    for x in [gpu.to_device(ramp(4)) for _ in range(4)] * 5:
        recorder.add(gpu.cupy.sin, reads=[x], writes=[x])
    assert (len(recorder.plan().streams), recorder.plan().events) == (4, ())


def test_the_serial_mode_and_profiles_call_the_ops(gpu, cp):
    x = gpu.to_device(ramp(4))
    recorder = diamond(cp, x, gpu.to_device(np.zeros(4)), streams=2)
    recorder.profile(runs=1, warm_up=1)
    for _ in range(2):
        recorder.run(mode="serial")
    assert_array_equal(gpu.to_host(x), ramp(4) + 4)
    assert gpu.captures == 0


def test_what_cannot_be_captured_splits_the_graph(gpu, cp):
    x, seen, rate = gpu.to_device(np.ones(4)), [], [2.0]
    recorder = ab.Recorder(streams=2)
    recorder.add(lambda it: cp.add(it, 1, it), writes=[x])
    recorder.add(lambda it: seen.append(float(it @ it)), reads=[x], name="norm")
    recorder.add(lambda it: cp.multiply(it, rate[0], it), reads=["rate"], writes=[x], name="decay")
    recorder.add(lambda it: cp.add(it, -1, it), writes=[x])
    recorder.run()
    with pytest.warns(ab.FallbackWarning, match=r"op 1 \('norm'\) splits"):
        recorder.run()
    rate[0] = 0.5
    recorder.run()
    assert seen == [16, 64, 256] and gpu.to_host(x)[0] == 3
    assert [it.op for it in recorder.fallbacks] == ["norm", "decay"]


def test_a_failure_names_its_op_and_the_recorder_carries_on(gpu, cp):
    x, fails = gpu.to_device(np.zeros(4)), [False]
    recorder = ab.Recorder()
    recorder.add(lambda it: cp.add(it, 1, it), writes=[x])
    recorder.add(lambda: 1 / (not fails[0]), name="fragile")
    recorder.run()
    fails[0] = True
    with pytest.raises(ZeroDivisionError, match="fragile"):
        recorder.run()
    fails[0] = False
    recorder.run()
    assert gpu.to_host(x).tolist() == [3] * 4


def test_kept_blocks_and_the_debug_mode(gpu, cp):
    x = gpu.to_device(ramp(4))
    for debug in (False, True):
        recorder = ab.Recorder(debug=debug)
        kept = recorder.block(4, device="cuda", keep=True)
        recorder.add(cp.square, reads=[x], writes=[kept])
        for _ in range(2):
            recorder.run()
            assert_array_equal(gpu.to_host(recorder.read(kept)), ramp(4) ** 2)
    recorder.add(lambda it: cp.negative(it, it), reads=[x])
    with pytest.raises(ValueError, match="declared only as read"):
        recorder.run()
