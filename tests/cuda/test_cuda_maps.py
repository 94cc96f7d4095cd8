"""Elementwise kernels, transposes and gathers: their layouts, their checks and their indices."""

import numpy as np
import pytest
from kernel_harness import Loops

from anabranch.codegen.cuda.launch import Extent, Word
from anabranch.codegen.cuda.lowering import copy, lower

MANY = 70_001
"""Enough points for a thread to take several."""


def numbers(shape, dtype="float32"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def added(memory, x, y, result, extents=None):
    loops = Loops(memory, extents or result.shape)
    return loops.store(result, loops.apply("add", result.dtype, loops.load(x), loops.load(y)))


@pytest.mark.parametrize(
    ("dtype", "offset", "width"),
    [
        ("int8", 0, 16),
        ("float16", 0, 16),
        ("float32", 8, 8),
        ("float64", 3, 1),
        ("complex64", 4, 4),
    ],
)
def test_accesses_are_as_wide_as_the_alignment_allows(memory, dtype, offset, width):
    x, y = memory.array(numbers(MANY, dtype), offset), memory.array(numbers(MANY, dtype)[::-1])
    whole = memory.array(np.zeros(MANY + 9, dtype))
    memory.run(added(memory, x, y, whole[:MANY]))
    assert (whole[:MANY] == x + y).all()
    assert not whole[MANY:].any()
    assert f"load<{width}>(loaded0[pack], " in memory.work.calls[0].source
    assert "store<16>" in memory.work.calls[0].source


def test_a_stencil_leaves_its_border_alone(memory):
    u, result = memory.array(numbers((300, 260))), memory.array(np.zeros((300, 260), "float32"))
    memory.run(added(memory, u[1:-1, 2:], u[:-2, 1:-1], result[1:-1, 1:-1]))
    assert (result == np.pad(u[1:-1, 2:] + u[:-2, 1:-1], 1)).all()


@pytest.mark.parametrize("shape", [(), (1,), (3, 5, 7), (9, 130, 64)])
def test_broadcast_reversed_and_counted_operands(memory, shape):
    x, result = memory.array(numbers(shape, "int64")), memory.empty(shape, "int64")
    row = x[(*[slice(0, 1)] * (len(shape) - 1), ...)]
    loops, strides = Loops(memory, shape), [it // 8 for it in result.strides]
    total = loops.apply("add", "int64", loops.load(np.flip(x) if shape else x), loops.load(row))
    total = loops.apply("subtract", "int64", total, loops.count(-5, strides))
    memory.run(
        loops.store(result, loops.apply("add", "int64", total, loops.parameter(np.int64(9))))
    )
    assert (result == np.flip(x) + row - np.arange(-5, x.size - 5).reshape(shape) + 9).all()


@pytest.mark.parametrize("columns", [-2, 0, 1, 131, 256])
def test_extents_and_offsets_from_the_table(memory, columns):
    x, result = memory.array(numbers((301, 256))), memory.array(np.zeros((300, 256), "float32"))
    extents = (memory.varying(300, 17), memory.varying(256, columns))
    launch = added(memory, x[:300], x[:300], result, extents).launch()
    constant, terms = launch.pointers[0].address
    moved = launch.pointers[0]._replace(address=Word(constant, (*terms, (memory.cell(2), 1024))))
    memory.perform(lower([launch._replace(pointers=[moved, *launch.pointers[1:]])], guarded=False))
    expected = np.zeros_like(result)
    expected[:17, : max(columns, 0)] = (x[2:19] + x[:17])[:, : max(columns, 0)]
    assert (result == expected).all()


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_transposes_go_through_tiles(memory, dtype):
    x, y = memory.array(numbers((45, 3, 70), dtype)), memory.array(numbers((70, 3, 45), dtype))
    result = memory.empty(y.shape, dtype)
    memory.run(added(memory, x.T, y, result))
    assert memory.names == ["transpose"]
    assert (result == x.T + y).all()


def test_a_copy_keeps_every_bit(memory):
    bits = memory.array(
        np.random.default_rng(0).integers(0, 1 << 32, (80, 90), "uint32") | 0x7F800000
    )
    source, target = bits.view("float32").T, memory.array(np.zeros((90, 80), "float32"))
    extents = [memory.varying(90, 33), Extent(80)]
    memory.perform(copy(memory.operand(source), memory.operand(target), extents, guarded=True))
    assert (target.view("uint32")[:33] == bits.T[:33]).all()
    assert not target[33:].any()


def test_equal_loops_share_their_source(memory):
    sources = set()
    for rows, columns in [(3, 5), (40, 9), (7, 100)]:
        x = memory.array(numbers((rows + 1, columns + 2)))
        launch = added(memory, x[1:, 1:-1], x[:-1, 2:], memory.empty((rows, columns), "f")).launch()
        sources.add(lower([launch], guarded=False).calls[0].source)
    assert len(sources) == 1


def test_more_operands_than_the_arguments_hold(memory):
    x, result = memory.array(numbers(600, "int32")), memory.empty(4, "int32")
    loops = Loops(memory, (4,))
    total = loops.load(x[:4])
    for value in x[:520]:
        total = loops.apply("add", "int32", total, loops.parameter(value))
    memory.run(loops.store(result, total))
    assert len(memory.work.calls[0].words) == 4096 - 16
    assert (result == x[:4] + x[:520].sum()).all()


def gathered(memory, source, indices, result, first_check=0):
    loops = Loops(memory, result.shape, first_check=first_check)
    return loops.store(result, loops.gather(source, *map(loops.load, indices)))


@pytest.mark.parametrize("count", [9, MANY])
def test_gathers_wrap_negative_indices(memory, count):
    source, result = memory.array(numbers((100, 100))), memory.empty(count, "float32")
    rows, columns = (memory.array(numbers(count, "int64") * 2 - 100) for _ in range(2))
    assert memory.run(gathered(memory, source, [rows, columns[::-1]], result)) is None
    assert (result == source[rows, columns[::-1]]).all()


@pytest.mark.parametrize("culprit", [100, -101, 2**63 - 1, -(2**63), 2**32])
def test_the_first_bad_index_is_blamed_and_never_followed(memory, culprit):
    source, result = memory.array(numbers((100, 100)) + 1), memory.array(np.zeros(MANY, "float32"))
    rows, columns = (memory.array(numbers(MANY, "int64")) for _ in range(2))
    columns[40_001], rows[40_002::7] = culprit, 10**12
    assert memory.run(gathered(memory, source, [rows, columns], result, 7)) == (8, culprit)
    assert result[40_001] == 0


def test_nothing_runs_after_a_failure(memory):
    flags, x = memory.array([True, False, True]), memory.array(numbers((40, 200)))
    results = [memory.array(np.zeros(shape, "float32")) for shape in (x.shape, x.T.shape)]
    checking, again = Loops(memory, (3,), first_check=4), Loops(memory, (2,))
    checking.check(checking.load(flags))
    again.check(again.load(flags[1:]))
    later = [added(memory, x, x, results[0]), again, added(memory, x.T, x.T, results[1])]
    assert memory.run(checking, *later, guarded=True) == (4, 0)
    assert not any(result.any() for result in results)


def test_offsets_beyond_32_bits(memory):
    huge = memory.empty((3, 1 << 31), "uint8", fill=False)
    corner, result = huge[::-1, :5], memory.empty((3, 5), "uint8")
    corner[...] = numbers((3, 5))
    memory.run(added(memory, corner, corner[:1], result))
    assert "uint64 Index" in memory.work.calls[0].source
    assert (result == corner + corner[:1]).all()
    memory.run(added(memory, result, result, result))
    assert "uint32 Index" in memory.work.calls[0].source


def test_counts_beyond_32_bits(memory):
    result = memory.empty((3, 5), "int64")
    loops = Loops(memory, (3, 5))
    memory.run(loops.store(result, loops.count(1 << 40, [-(1 << 33), 1])))
    assert (result == (1 << 40) - (np.arange(3) << 33)[:, None] + np.arange(5)).all()
