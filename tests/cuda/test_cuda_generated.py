"""The generated programs of the CPU's tests, on the GPU: a sample, or many under the full profile.

Plain NumPy is the oracle, so CuPy's dialect is switched off. All else is as for CuPy arrays.
"""

import os
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import test_compile_generated as graphs
import test_control_generated as control
import test_extents as extents
import test_loops_generated as loops
from gpu_fixture import open_gpu
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import anabranch as ab
from agreement import Snapshot, children, compare_aliasing, compare_trees, owner
from anabranch import devices
from anabranch.function import JittedFunction
from anabranch.options import Options
from anabranch.trace.record import Record
from program_generator import exact_programs, inexact_programs
from sources import function_from

IS_FULL = os.environ.get("HYPOTHESIS_PROFILE") == "full"


def sample(count):
    """Each example builds its kernels twice, by NVRTC and by g++, so shrinking takes long."""
    count = int(os.environ.get("ANABRANCH_EXAMPLES") or count * (30 if IS_FULL else 1))
    return settings(max_examples=count, phases=Phase if IS_FULL else [Phase.generate])


def mapped(function, tree):
    if (items := children(tree)) is None:
        return function(tree)
    items = {key: mapped(function, item) for key, item in items.items()}
    return type(tree)(items if isinstance(tree, dict) else items.values())


class Mirror:
    """Arguments on the device that lie, and overlap, as those on the host do."""

    def __init__(self, gpu, arguments):
        self.gpu, self.memories, self.twins = gpu, {}, {}
        self.arguments = mapped(self.moved, arguments)

    def moved(self, array):
        if not isinstance(array, np.ndarray):
            return array
        whole = owner(array)
        if id(whole) not in self.memories:
            self.memories[id(whole)] = whole, self.gpu.to_device(whole)
        if id(array) not in self.twins:
            offset = array.ctypes.data - whole.ctypes.data
            layout = array.dtype, array.shape, array.strides
            self.twins[id(array)] = (
                array,
                devices.view(*layout, self.memories[id(whole)][1], offset),
            )
        return self.twins[id(array)][1]

    def brought_back(self, result):
        """Each allocation is copied once, so the results alias on the host as they did there."""
        for whole, twin in self.memories.values():
            whole[...] = self.gpu.to_host(twin)
        copies = {twin.data.mem.ptr: whole for whole, twin in self.memories.values()}
        originals = {id(twin): array for array, twin in self.twins.values()}

        def back(array):
            if not devices.is_cupy(array) or id(array) in originals:
                return originals.get(id(array), array)
            if not array.size:
                return np.empty(array.shape, array.dtype)
            memory = array.data.mem
            if memory.ptr not in copies:
                stream = self.gpu.device.current_stream()
                copies[memory.ptr] = self.gpu.device.read(memory.ptr, memory.size, stream)
            offset = array.data.ptr - memory.ptr
            return np.ndarray(array.shape, array.dtype, copies[memory.ptr], offset, array.strides)

        return mapped(back, result)


def like(tree, model):
    """CuPy has no read-only arrays, so only the model can say which are."""
    if (items := children(model)) is not None:
        for key, item in items.items():
            like(children(tree)[key], item)
    elif (
        isinstance(tree, np.ndarray) and isinstance(model, np.ndarray) and not model.flags.writeable
    ):
        tree.flags.writeable = False


@contextmanager
def in_numpy_dialect():
    silent = property(lambda _: False, lambda *_: None)
    with open_gpu() as gpu, patch.object(Record, "speaks_cupy", silent, create=True):
        yield gpu


def assert_agrees(function, *arguments, exact=True, streams="auto"):
    plain = Snapshot(arguments)
    with np.errstate(all="ignore"):
        expected = function(*plain.arguments)
    with in_numpy_dialect() as gpu:
        jitted = JittedFunction(function, Options(True, None, False, None, streams, device=0), 2)
        runs = [Snapshot(arguments) for _ in range(2)]
        mirrors = [Mirror(gpu, run.arguments) for run in runs]
        with np.errstate(all="ignore"):
            results = [jitted(*mirror.arguments) for mirror in mirrors]
        for number, (run, mirror, result) in enumerate(zip(runs, mirrors, results, strict=True)):
            like(result := mirror.brought_back(result), expected)
            pairs = (result, run.arguments), (expected, plain.arguments)
            compare_aliasing(compare_trees(*pairs, exact, f"call {number}"), run, plain)
            assert all(map(np.array_equal, run.bytes_around(), plain.bytes_around()))
    assert jitted.cache_info().misses == 1
    return jitted


def suits_cupy(generated):
    arrays = [it for it in generated.load()[1] if isinstance(it, np.ndarray)]
    return all(it.dtype.isnative and not it.ctypes.data % it.itemsize for it in arrays)


@sample(12)
@given(exact_programs().filter(suits_cupy), st.sampled_from(["auto", 3]))
def test_exact_programs(generated, streams):
    program, arguments = generated.load()
    assert_agrees(program, *arguments, streams=streams)


@sample(2)
@given(exact_programs(large=True).filter(suits_cupy))
def test_exact_programs_of_many_blocks(generated):
    program, arguments = generated.load()
    assert_agrees(program, *arguments)


@sample(5)
@given(inexact_programs().filter(suits_cupy))
def test_inexact_programs(generated):
    program, arguments = generated.load()
    assert_agrees(program, *arguments, exact=False)


@sample(4)
@given(control.sources(), control.data, st.sampled_from([control.SIZE, 2, 0]))
def test_control_flow(source, numbers, shift):
    with patch.object(control, "assert_agrees", assert_agrees):
        control.test_generated_control_flow.hypothesis.inner_test(source, [numbers], shift)


@pytest.mark.generated
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "source", list(extents.cases(extents.WITH_KERNELS))[:: 1 if IS_FULL else 40]
)
def test_shapes_that_vary(source):
    assert_agrees(extents.in_a_loop(source), *extents.operands(), exact=False)


@sample(3)
@given(loops.programs(may_fail=False), st.integers(0, 99))
def test_python_loops(source, seed):
    assert_agrees(function_from(source), *loops.arguments(seed))


@sample(6)
@given(st.data())
def test_graphs(data):
    with open_gpu(), patch.object(ab, "compile", partial(ab.compile, device="cuda")):
        graphs.test_random_graphs.hypothesis.inner_test(data, False)
