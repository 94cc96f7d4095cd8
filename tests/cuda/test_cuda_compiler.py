"""What NVRTC makes of the kernels, and how its work is kept."""

import re
from pathlib import Path

import numpy as np
import pytest
from kernel_harness import Loops

import anabranch as ab
from anabranch.codegen.cuda import compiler
from anabranch.codegen.cuda.lowering import lower

EMPTY = 'extern "C" __global__ void {}() {{}}'


def assembly(*launches):
    (call,) = lower([it.launch() for it in launches], guarded=False).calls
    return compiler.translate(call.source, "sm_90", "PTX").decode()


def test_arithmetic_rounds_as_ieee_754_says(memory):
    x = memory.empty((3, 8), "float32")
    loops = Loops(memory, (8,))
    a, b = loops.load(x[0]), loops.load(x[1])
    value = loops.apply("add", "float32", loops.apply("multiply", "float32", a, b), a)
    value = loops.apply("sqrt", "float32", loops.apply("divide", "float32", value, b))
    found = set(
        re.findall(r"\b((?:add|mul|fma|div|sqrt|rcp)\S*\.f32)", assembly(loops.store(x[2], value)))
    )
    # An explicit rounding mode also forbids the assembler to fuse.
    assert found == {"mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"}


def test_a_large_loop_moves_sixteen_bytes_at_a_time_and_spills_nothing(memory):
    x = memory.empty((2, 1 << 20), "float16", fill=False)
    loops = Loops(memory, x.shape[1:])
    text = assembly(loops.store(x[1], loops.apply("tanh", "float16", loops.load(x[0]))))
    assert re.search(r"ld\.global\.v4\.[ub]32", text)
    assert re.search(r"st\.global\.v4\.[ub]32", text)
    assert ".local" not in text


def test_addresses_are_global_without_the_conversion_on_which_nvrtc_hangs():
    source = Path(__file__).with_name("many_stores.cu").read_text()
    text = compiler.translate(source, "sm_90", "PTX").decode()
    assert set(re.findall(r"\b(?:ld|st)\.(\w+)", text)) == {"global", "param"}


def test_cubins_are_kept_on_disk_by_source_and_architecture(monkeypatch, tmp_path):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    sources = [EMPTY.format(name) for name in ("first", "second", "first")]
    first, second, again = compiler.compile_cubins(sources)
    assert first.startswith(b"\x7fELF")
    assert first == again != second
    assert compiler.compile_cubins(sources[:1], "sm_80") != [first]
    assert len(list(tmp_path.rglob("*.kernel"))) == 3
    monkeypatch.setattr(compiler, "_cubins", {})
    monkeypatch.setattr(compiler, "translate", None)
    assert compiler.compile_cubins(sources) == [first, second, first]


def test_failures_of_nvrtc_say_why():
    with pytest.raises(ab.Error, match=r'kernel.cu\(1\).*"unheard_of" is undefined'):
        compiler.compile_cubins(['extern "C" __global__ void broken() { unheard_of(); }'])
    with pytest.raises(RuntimeError, match="sm_1"):
        compiler.compile_cubins([EMPTY.format("old")], "sm_1")


def test_the_widest_tiles_fit_in_shared_memory(memory):
    x = memory.empty((12, 64, 64), "complex128")
    loops = Loops(memory, (64, 64))
    total = loops.constant(np.complex128(0))
    for matrix in x[1:]:
        total = loops.apply("add", "complex128", total, loops.load(matrix.T))
    (call,) = lower([loops.store(x[0], total).launch()], guarded=False).calls
    assert call.name == "transpose"
    assert compiler.compile_cubins([call.source])[0]
