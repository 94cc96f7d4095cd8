"""What plans look like: how many kernels, how much memory, how much code."""

import re
import tracemalloc

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees
from kernel_counts import statistics

RANDOM = np.random.default_rng(0)
A, B = RANDOM.random((2, 64, 64))
V = RANDOM.random(64)


def explain(fn, *args):
    report = assert_agrees(fn, *args, exact=False).explain(*args)
    assert report.fallbacks == []
    return report


def peak_bytes(fn, *args):
    tracemalloc.start()
    try:
        fn(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def updates(a, b):
    a *= 2
    a += b
    b -= a


def stencil_into_another(a, b):
    b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def shifted_temporary(a, b):
    flux = a * b
    return flux[1:] - flux[:-1]


def masked_update(a, b):
    a[a > 0.5] += b[a > 0.5] ** 2


def dead_work(a, b):
    np.exp(a @ b).sum()
    return a + 1


ONE_KERNEL = {
    "updates in place": updates,
    "stencil": stencil_into_another,
    "shifted temporary": shifted_temporary,
    "masked update": masked_update,
    "dead work": dead_work,
    "several outputs": lambda a, b: (a + b, a - b, np.sin(a) * b),
    "cheap broadcast": lambda a, b: (2 * a[0])[:, None] + b,
    "reduction": lambda a, b: ((a - b) ** 2).sum(),
    "reductions and an output": lambda a, b: (a * b, (a * b).sum(axis=1), b.max(axis=1)),
    "transposed temporary": lambda a, b: np.exp(a).T + b,
    "flattened temporary": lambda a, b: (a * b).ravel()[::2] + 1,
    "constants": lambda a, b: a + np.sqrt(np.ones((64, 64)) * 3) + np.arange(64),
    "inner product": lambda a, b: a[0] @ b[0],
    "product into an argument": lambda a, b: np.matmul(a, a, out=b),
    "mixed dtypes": lambda a, b: np.where(a > b, a.astype(np.float32), 0).astype(np.int16),
}


@pytest.mark.parametrize("fn", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_fuses_into_one_kernel_without_memory(fn):
    report = explain(fn, A, B)
    assert (report.kernels, report.arena_bytes) == (1, 0)


def test_an_expensive_broadcast_operand_is_computed_once():
    report = explain(lambda a, v: a * np.exp(v)[:, None], A, V)
    assert re.findall(r"launch \w+ (\[.*?\])", report.listing) == ["[64]", "[64, 64]"]


def test_a_broadcast_operand_of_a_fallback_keeps_its_own_size():
    def program(z):
        return np.power((z + 1)[:, None], z + 2)

    z = V + 1j
    assert assert_agrees(program, z).explain(z).arena_bytes == 2 * z.nbytes


def test_a_stencil_in_place_goes_through_one_temporary():
    report = explain(lambda a: stencil_into_another(a, a), A)
    assert report.kernels == 2
    assert report.arena_bytes == report.lower_bound_bytes < A.nbytes


def test_rolled_arrays_are_read_where_they_lie():
    def program(a):
        return sum(np.roll(a, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * a

    assert explain(program, A).arena_bytes == 0


def test_pieces_that_are_themselves_cut_stay_readable():
    def program(a, b):
        joined = np.concatenate([np.roll(a, 3, 1) * b, np.roll(np.roll(b, 1, 0), -1, 1)])
        rolled = np.roll(a, 1, 0)
        a += 1
        return joined + 1, rolled * a

    explain(program, A, B)


def test_a_common_subexpression_is_computed_once():
    report = explain(lambda a, b: (a @ b) * (a @ b), A, B)
    assert (report.kernels, report.listing.count("matmul")) == (1, 1)


def test_pairwise_differences_never_reach_memory():
    def program(points):
        offsets = points[:, None, :] - points[None, :, :]
        weights = np.exp(-(offsets**2).sum(axis=-1))
        return (offsets * weights[:, :, None]).sum(axis=1)

    assert explain(program, A[:, :3].copy()).arena_bytes <= 2 * A.nbytes


def test_the_arena_does_not_grow_with_the_length_of_a_chain():
    def program(a, steps):
        x = a
        for _ in steps:
            x = np.tanh(x @ a)
        return x

    for steps in ([None] * 3, [None] * 20, [None] * 200, range(20)):
        assert explain(program, A, steps).arena_bytes <= 2 * A.nbytes


def test_a_fallback_splits_the_plan_once():
    def program(a, b):
        return np.sort(a + 1) * 2, np.sort(b + 1) * 3

    report = assert_agrees(program, A, B).explain(A, B)
    assert (report.partitions, len(report.fallbacks)) == (3, 2)


def test_new_sizes_and_constants_reuse_kernels():
    def program(a, factor):
        return a[1:, 1:] * factor + a[:-1, :-1]

    ab.jit(lambda a: program(a, 0.3))(np.ones((90, 100)))
    compilations = statistics().compilations
    ab.jit(lambda a: program(a, 0.7))(np.ones((70, 123)))
    assert statistics().compilations == compilations


def test_a_steady_call_allocates_only_its_result():
    program, a = ab.jit(lambda a: np.tanh(a @ a) @ a), np.ones((200, 200))
    program(a)
    assert a.nbytes <= peak_bytes(program, a) < a.nbytes + 2000


@pytest.mark.parametrize("step", [np.sort, lambda x: x[x > 0]], ids=["fixed shape", "any shape"])
@pytest.mark.parametrize("steps", [range(50), [None] * 50], ids=["rolled", "unrolled"])
def test_results_of_fallbacks_are_freed_during_the_run(step, steps):
    def program(x):
        for _ in steps:
            x = step(x) + 1
        return x

    x = np.ones(100_000)
    jitted = assert_agrees(program, x)
    assert peak_bytes(jitted, x) < 4 * x.nbytes


def test_a_changing_index_needs_no_new_plan():
    def program(history, x, step):
        history[step % 8] += x
        return history[-step % 8], history[:, np.argmax(x)].sum()

    jitted, ours, plain = ab.jit(program, strict=True), np.zeros((8, 3)), np.zeros((8, 3))
    for step in range(40):
        x = np.roll([3.0, 1.0, 2.0], step)
        (row, total), (plain_row, plain_total) = jitted(ours, x, step), program(plain, x, step)
        assert np.array_equal(ours, plain) and np.array_equal(row, plain_row)
        assert total == plain_total and row.base is ours
    assert jitted.cache_info().misses == 3


def test_a_recurrence_of_cheap_values_is_not_cloned_without_end():
    def recur(y, a, b):
        for _ in [None] * 60:
            a, b = a + b, a - b
            y = y[::-1] * a + b
        return y

    arguments = np.ones(5), np.array(0.5), np.array(0.25)
    compiled = ab.jit(recur, strict=True)
    np.testing.assert_array_equal(compiled(*arguments), recur(*arguments))
    assert compiled.explain(*arguments).kernels <= 120
