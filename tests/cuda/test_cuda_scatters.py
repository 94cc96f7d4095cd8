"""Scatters run in parallel, and give what going through the indices in order would."""

import numpy as np
import pytest
from kernel_harness import Loops

RANDOM = np.random.default_rng


def scattered(memory, op, target, indices, values, extents=None):
    """`target` has the indexed axis last."""
    loops = Loops(memory, extents or values.shape, range(values.ndim))
    return memory.run(loops.scatter(target, loops.load(values), op, loops.load(indices)))


def in_order(op, target, where, values):
    target = target.copy()
    if op is None:
        target[where] = values
    else:
        getattr(np, op).at(target, where, values)
    return target


CASES = [(None, "float32"), ("add", "float32"), ("add", "int64")]


@pytest.mark.parametrize(("op", "dtype"), [*CASES, ("add", "int8"), ("maximum", "float16")])
@pytest.mark.parametrize(("count", "slots"), [(1, 4), (70, 3), (5000, 2000)])
def test_duplicates_count_in_order(memory, op, dtype, count, slots):
    random = RANDOM(count)
    target, values = (memory.array((random.random(it) * 99).astype(dtype)) for it in (slots, count))
    indices = memory.array(random.integers(-slots, slots, count))
    expected = in_order(op, target[::-1], indices, values)
    assert scattered(memory, op, target[::-1], indices, values) is None
    assert (target[::-1] == expected).all()


@pytest.mark.parametrize(("op", "dtype"), CASES)
@pytest.mark.parametrize(("rows", "columns"), [(300, 40), (77, 3), (0, 40), (300, 0)])
def test_whole_rows_with_extents_from_the_table(memory, op, dtype, rows, columns):
    random = RANDOM(0)
    target, values = (
        memory.array((random.random((it, 40)) * 99).astype(dtype)) for it in (50, 300)
    )
    indices, expected = memory.array(random.integers(0, 50, 300)), target.copy()
    expected[:, :columns] = in_order(
        op, target[:, :columns], indices[:rows], values[:rows, :columns]
    )
    extents = (memory.varying(300, rows), memory.varying(40, columns))
    assert scattered(memory, op, target.T, indices[:, None], values, extents) is None
    assert (target == expected).all()
    assert memory.work.scratch_bytes <= 32 * 300


@pytest.mark.parametrize("op", [None, "add"])
def test_each_row_has_its_own_indices(memory, op):
    random = RANDOM(0)
    target, values = memory.array(random.random((20, 7))), memory.array(random.random((20, 30)))
    indices = memory.array(random.integers(0, 7, (20, 30)))
    expected = in_order(op, target, (np.arange(20)[:, None], indices), values)
    scattered(memory, op, target[:, None], indices, values)
    assert (target == expected).all()


@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_a_scatter_that_fails_writes_nothing(memory, op, dtype):
    target, values = memory.array(np.zeros(9, dtype)), memory.array(np.ones(5000, dtype))
    indices = memory.array(np.arange(5000) % 9)
    indices[[3000, 3001, 4999]] = -10, 9, 2**50
    assert scattered(memory, op, target[::-1], indices, values) == (0, -10)
    assert not target.any()


@pytest.mark.parametrize("op", [None, "add"])
def test_a_target_beyond_32_bits(memory, op):
    target = memory.empty((3, 1 << 31), "uint8", fill=False)[:, :2]
    indices, values = (
        memory.array([2, 0, 2, -1]),
        memory.array(np.arange(8, dtype="u1").reshape(2, 4)),
    )
    expected = in_order(op, target, indices, values.T)
    scattered(memory, op, target.T[:, None], indices, values)
    assert (target == expected).all()
