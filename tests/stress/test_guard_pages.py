"""No kernel or product touches a byte outside its arguments, results, arena and scratch."""

import ctypes
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import guard_pages
import numpy as np
import processes
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from numpy.testing import assert_array_equal
from processes import IS_FULL
from workloads import integers, layer

import anabranch as ab
from agreement import assert_agrees
from anabranch.ops.convolution import convolve
from program_generator import exact_programs, inexact_programs

pytestmark = [*processes.marks, pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")]

TESTS = Path(__file__).parents[1]
SUITES = ("runtime", "pipeline", "control", "onnx_ops", "program/test_compile_generated.py")
APART = "not (signal or fork or ctrl_c or workers or memory or allocat)"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "guard_pages.so"
    source = Path(__file__).with_name("guard_pages.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return str(path)


@pytest.fixture(params=["start", "end"])
def guarded(request, library):
    return {"LD_PRELOAD": library, "GUARD": request.param}


def run_programs(strategy, count, **options):
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        derandomize=not IS_FULL,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def check(generated):
        print(generated, flush=True)  # The last one is to blame for a crash.
        program, arguments = generated.load()
        assert_agrees(program, *guard_pages.tightened(arguments), **options)

    check()


def laid_out(choose, array):
    """The same values, in one of the layouts that take different paths."""
    layouts = (
        np.asarray,
        np.asarray,
        np.asfortranarray,
        lambda it: np.flip(np.flip(it).copy()),
        lambda it: it.repeat(2, -1)[..., ::2],
        lambda it: np.concatenate([it, it], -1)[..., : it.shape[-1]],
    )
    return guard_pages.tight(choose(layouts)(array))


def multiply(seed):
    choose = random.Random(seed).choice
    extents = (1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 49, 64, 67, 130, 259)
    m, n, k = choose(extents), choose(extents), choose((*extents, 601, 2051))
    batch, dtype = choose([(), (), (), (3,)]), choose(["f4", "f4", "f8", "f8", "c8", "c16", "i4"])
    a = laid_out(choose, integers(*batch, m, k, dtype=dtype))
    b = laid_out(choose, integers(*choose([(), batch]), k, n, seed=1, dtype=dtype))
    threads = choose([1, 1, 2])
    assert_array_equal(ab.jit(np.matmul, threads=threads)(a, b), a @ b)
    assert_array_equal(ab.jit(lambda a: a @ a.mT, threads=threads)(a), a @ a.mT)
    assert_array_equal(layer(b, threads=threads).run({"x": a})[0], -(a @ b))


def convolve_images(seed):
    choose = random.Random(seed).choice
    rank, groups, dtype = choose([1, 2, 2, 2, 3]), choose([1, 1, 2, 17]), choose(["f4", "f4", "f8"])
    channels, filters = (choose([1, 1, 3] if groups > 2 else [1, 3, 16, 19, 40]) for _ in "cf")
    kernel, strides, dilations = (
        [choose(it) for _ in range(rank)] for it in ([1, 3, 3, 2], [1, 1, 2], [1, 1, 2])
    )
    space = [
        (k - 1) * d + choose([1, 2, 7, 18][: 6 - rank])
        for k, d in zip(kernel, dilations, strict=True)
    ]
    image = integers(choose([1, 2]), groups * channels, *space, dtype=dtype)
    image = laid_out(choose, image)
    weights = laid_out(choose, integers(groups * filters, channels, *kernel, dtype=dtype))
    pads = [[choose([0, 1]), choose([0, 1])] for _ in range(rank)]
    options = {"strides": strides, "dilations": dilations, "pads": pads, "groups": groups}
    graph = ab.Graph()
    operands = [graph.input("x"), choose([graph.constant, graph.variable])(weights)]
    graph.outputs = [graph.add("convolution", operands, attributes=options)]
    (result,) = ab.compile(graph, threads=choose([1, 1, 2])).run({"x": image})
    assert_array_equal(result, convolve(image, weights, **options))


def on_a_new_thread(work, seed):
    """Its scratch is then as small as this product allows."""
    print(work.__name__, seed, flush=True)
    with ThreadPoolExecutor(1, initializer=guard_pages.install) as thread:
        thread.submit(work, seed).result()


def run_everything(scale):
    guard_pages.install()
    run_programs(exact_programs(), 8 * scale)
    run_programs(exact_programs(large=True), scale, threads=2)
    run_programs(inexact_programs(), 3 * scale, exact=False)
    before = guard_pages.aligned_blocks()
    for seed in range(8 * scale):
        on_a_new_thread(multiply, seed)
    for seed in range(4 * scale):
        on_a_new_thread(convolve_images, seed)
    assert guard_pages.aligned_blocks() > before


def step_outside(offset):
    """A kernel is given an array that lies one element to the side of its memory."""
    guard_pages.install()
    memory = np.ones(100)
    beyond = (ctypes.c_double * 100).from_address(memory.ctypes.data + 8 * offset)
    jitted = ab.jit(lambda x: x * 2)
    jitted(memory)
    jitted(np.frombuffer(beyond))


def test_generated_kernels_products_and_convolutions(guarded):
    done = processes.start(run_everything, 60 if IS_FULL else 1, **guarded)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr


def test_a_step_outside_is_caught(guarded):
    offset = {"start": -1, "end": 1}[guarded["GUARD"]]
    assert processes.start(step_outside, offset, **guarded).returncode == -signal.SIGSEGV


def run_suites():
    paths = [str(TESTS / it) for it in SUITES]
    assert pytest.main(["-q", "-x", "-p", "guard_pages", "-k", APART, *paths]) == 0


@pytest.mark.skipif(not IS_FULL, reason="takes minutes")
def test_the_other_suites(guarded):
    processes.run(run_suites, HYPOTHESIS_PROFILE="quick", **guarded)
