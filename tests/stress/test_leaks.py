"""Calls and compilations do not grow memory: Python's, NumPy's, Rust's, LLVM's, or machine code."""

import ctypes
import gc
import linecache
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
import workloads
from processes import IS_FULL, isolated, marks
from workloads import X, Y

import anabranch as ab
from anabranch.codegen import native
from kernel_counts import statistics

pytestmark = marks
counted = isolated(PYTHONMALLOC="malloc")


class Mallinfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_heap", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def memory():
    """The bytes that `malloc` has given out, and those of generated code."""
    linecache.clearcache()
    gc.collect()
    (figures := ctypes.CDLL(None).mallinfo2).restype = Mallinfo
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    code = sum(int(end, 16) - int(start, 16) for start, end in spans)
    del rows, spans
    return np.array([(now := figures()).in_heap + now.mapped, code])


def growth(step, warm_up, count):
    for number in range(warm_up):
        step(number)
    before = memory()
    for number in range(warm_up, warm_up + count):
        step(number)
    heap, code = memory() - before
    print(f"{step.__name__}: {count:,} times: {heap:,} bytes of heap, {code:,} of code")
    return heap, code


@counted
def test_calls():
    @ab.jit(strict=True)
    def jitted(state, rows, dt):
        with ab.stream("side"):
            ordered = np.sort(state["x"])
        return {"picked": state["x"][rows] * dt, "both": (ordered[:3], ordered @ state["y"])}

    program, recorder = workloads.layer(workloads.integers(80, 80)), ab.Recorder()
    feeds, good, bad = {"x": np.ones((4, 80))}, np.array([1, 2]), np.array([1, 99])
    recorder.add(np.negative, reads=[X], writes=[recorder.block(50)])

    def call(number):
        jitted({"x": X, "y": Y}, good, number / 2)

    def fail(number):
        with suppress(IndexError):
            jitted({"x": X, "y": Y}, bad, 0.5)
            raise AssertionError

    def run(number):
        program.run(feeds)

    def replay(number):
        recorder.run()

    count = 100_000 if IS_FULL else 5000
    for step in (call, fail, run, replay):
        # The least leak, of one 32-byte chunk each time, would come to 160,000 bytes.
        heap, code = growth(step, 1000, count)
        assert heap < 30_000 and code == 0, step


@counted
def test_compilations():
    """Each has kernels of its own. The warm-up fills the caches, whose sizes are bounded."""
    if IS_FULL:
        uses = {workloads.use_jit: 288, workloads.use_compile: 288, workloads.use_loop: 1024}
    else:
        uses, native._recent = {workloads.use_jit: 32}, deque(maxlen=2)
    count = 1024 if IS_FULL else 32
    for use, warm_up in uses.items():
        before = sum(statistics())
        heap, code = growth(use, warm_up, count)
        assert sum(statistics()) - before >= warm_up + count
        # llvmlite never frees 1.5 kB of each pass builder. A kernel that stayed would be 35 kB.
        assert heap < 2500 * count + 50_000 and code <= 0, use


def test_a_plan_keeps_its_code_while_others_are_unloaded(monkeypatch):
    monkeypatch.setattr(native, "_recent", deque(maxlen=0))
    kept = ab.jit(program := workloads.expression(9000))
    kept(X, Y)
    for number in (9001, 9002, 9001):
        before = sum(statistics())
        workloads.use_jit(number)
        gc.collect()
        assert sum(statistics()) == before + 1
        np.testing.assert_array_equal(kept(X, Y), program(X, Y))
