"""Every schedule on generated shapes, strides, alignments and run-time extents."""

import numpy as np
import pytest
from gpu_fixture import open_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_harness import Device, Loops, Memory

from anabranch.codegen.cuda.launch import Extent
from anabranch.codegen.cuda.products import matmul

pytestmark = pytest.mark.generated
# Nearly every example compiles a kernel.
few = settings(max_examples=settings().max_examples // 10)

EXTENTS = st.sampled_from([1, 2, 3, 5, 16, 31, 33, 64, 130, 257, 1000, 4100, 70_000])
SIDES = st.sampled_from([1, 7, 100, 129, 200])
DTYPES = st.sampled_from(["uint8", "int16", "float32", "int64", "complex128"])


@pytest.fixture(scope="module")
def machine():
    with open_gpu() as gpu:
        yield Device(gpu)


def shapes(fewest, most):
    return st.lists(EXTENTS, min_size=fewest, max_size=most).filter(lambda it: np.prod(it) < 3e5)


def strided(draw, memory, shape, dtype):
    """Small whole numbers, with the axes in any order and direction, and maybe with gaps."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    whole = [shape[axis] * abs(steps[axis]) for axis in order]
    offset = draw(st.sampled_from([0, 0, np.dtype(dtype).itemsize, 1]))
    values = np.random.default_rng(len(memory.cells)).integers(0, 4, whole).astype(dtype)
    array = memory.array(values, offset).transpose(np.argsort(order))
    return array[tuple(slice(None, None, step) for step in steps)]


def extents_of(draw, memory, shape):
    """The extents, and the slices that they come to."""
    real = [draw(st.none() | st.none() | st.integers(0, most)) for most in shape]
    pairs = zip(shape, real, strict=True)
    extents = [Extent(most) if it is None else memory.varying(most, it) for most, it in pairs]
    return extents, tuple(map(slice, real))


@few
@given(st.data(), shapes(1, 3), DTYPES, st.sampled_from(["map", "reduce", "scan"]))
def test_maps_reductions_and_scans(machine, data, shape, dtype, kind):
    memory, axes = Memory(machine), st.integers(0, len(shape) - 1)
    carried = data.draw(st.sets(axes, min_size=1, max_size=3 if kind == "reduce" else 1))
    extents, part = extents_of(data.draw, memory, shape)
    x, y, result = (strided(data.draw, memory, shape, dtype) for _ in range(3))
    loops, expected = Loops(memory, extents, () if kind == "map" else carried), result.copy()
    value, zero = loops.apply("add", dtype, loops.load(x), loops.load(y)), np.zeros((), dtype)
    if kind == "map":
        loops.store(result, value)
        expected[part] = (x + y)[part]
    elif kind == "scan":
        loops.store(result, loops.scan("add", value, zero))
        expected[part] = (x + y)[part].cumsum(*carried, dtype)
    else:
        first = [slice(1) if axis in carried else it for axis, it in enumerate(part)]
        totals = tuple(slice(1 if axis in carried else None) for axis in range(len(shape)))
        loops.reduce("add", value, zero, result[totals])
        expected[*first] = (x + y)[part].sum(tuple(carried), dtype, keepdims=True)
    assert memory.run(loops, guarded=data.draw(st.booleans())) is None
    assert (result == expected).all()


@few
@given(st.data(), st.tuples(st.integers(1, 3), SIDES, SIDES, st.integers(1, 40)), DTYPES)
def test_matrix_products(machine, data, shape, dtype):
    memory, (batch, m, n, k) = Memory(machine), shape
    extents, (of_batch, rows, columns, terms) = extents_of(data.draw, memory, shape)
    sides = ((m, k), (k, n), (m, n))
    a, b, c = (strided(data.draw, memory, (batch, *it), dtype) for it in sides)
    expected = c.copy()
    expected[of_batch, rows, columns] = a[of_batch, rows, terms] @ b[of_batch, terms, columns]
    memory.perform(matmul(*map(memory.operand, (a, b, c)), extents, guarded=False))
    assert (c == expected).all()


@few
@given(st.data(), shapes(2, 2), DTYPES, st.sampled_from([None, "add"]), st.booleans())
def test_scatters(machine, data, shape, dtype, op, moves_slices):
    memory, slots = Memory(machine), data.draw(st.integers(1, 4))
    extents, part = extents_of(data.draw, memory, shape)
    target = strided(data.draw, memory, (shape[1], slots), dtype)
    values = strided(data.draw, memory, shape, dtype)
    indices = strided(data.draw, memory, (shape[0], 1 if moves_slices else shape[1]), "int64")
    indices %= slots
    expected, loops = target.copy(), Loops(memory, extents, (0, 1))
    where = np.arange(shape[1])[part[1]], np.broadcast_to(indices, shape)[part]
    where = tuple(it.flatten() for it in np.broadcast_arrays(*where))
    (np.add.at if op else np.ndarray.__setitem__)(expected, where, values[part].flatten())
    assert memory.run(loops.scatter(target, loops.load(values), op, loops.load(indices))) is None
    assert (target == expected).all()


@few
@given(st.data(), st.sampled_from([1, 5, 300]), st.sampled_from([2, 40, 132]), DTYPES)
def test_runs_of_launches_equal_one_launch_after_another(machine, data, rows, columns, dtype):
    """Their operands share two blocks in all manner of ways, as in an arena."""
    memory, size = Memory(machine), rows * columns
    blocks = [memory.array((np.arange(3 * size) % 5 == it).astype(dtype)) for it in (0, 1)]
    expected, launches = [it.copy() for it in blocks], []

    def operand(block, is_column):
        """In the block, and in its copy."""
        start = data.draw(st.sampled_from([0, 0, 0, size, columns, 1]))
        is_transposed = data.draw(st.integers(0, 7)) == 7
        shape = (rows, 1 if is_column else columns)
        order = "F" if is_transposed else "C"
        parts = (it[block][start : start + np.prod(shape)] for it in (blocks, expected))
        return [part.reshape(shape, order=order) for part in parts]

    for _ in range(data.draw(st.integers(2, 5))):
        read, reduces = data.draw(st.integers(0, 1)), not launches or data.draw(st.booleans())
        (x, x_copy), (y, y_copy) = operand(read, False), operand(read, data.draw(st.booleans()))
        result, result_copy = operand(1 - read, reduces)
        loops = Loops(memory, (rows, columns), (1,) * reduces)
        value = loops.apply("subtract", dtype, loops.load(x), loops.load(y))
        if reduces:
            lowest = np.array(np.iinfo(dtype).min if "int" in dtype else -np.inf, dtype)
            launches.append(loops.reduce("maximum", value, lowest, result))
            result_copy[...] = (x_copy - y_copy).max(1, keepdims=True)
        else:
            launches.append(loops.store(result, value))
            result_copy[...] = x_copy - y_copy
    memory.run(*launches, guarded=data.draw(st.booleans()))
    assert np.array_equal(blocks, expected)
