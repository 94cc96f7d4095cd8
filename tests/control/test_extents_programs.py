"""Programs that carry, return and thread arrays whose shapes vary."""

import numpy as np
import pytest
from extent_checks import N, assert_rolled, operands

from agreement import assert_agrees


def shrinks(x, y, A, p):
    alive, total = np.arange(N), 0.0
    while len(alive):
        x += 1
        total += x @ alive
        keep = x < 9
        x, alive = x[keep], alive[keep]
    return total, x, alive


def escapes(x, y, A, p):
    c = (A / 6 + 1j * A.T / 9).ravel()
    z, at, steps = np.zeros_like(c), np.arange(c.size), np.zeros(c.size, int)
    for step in range(12):
        if not len(z):
            break
        np.multiply(z, z, z)
        z += c
        out = abs(z) > 2
        steps[at[out]] = step + 1
        z, c, at = z[~out], c[~out], at[~out]
    return steps, at


def picks_by_branch(x, y, A, p):
    total = 0.0
    for i in range(N):
        chosen = x[x > i] if x[i] > 0 else y[:i] * 2
        total += chosen.sum() * len(chosen)
    return total, A[A[:, 0] > 0] if x[0] > 0 else A[:2] + 1


def keeps_the_last(x, y, A, p):
    for i in range(N):
        block = A[i:, : i + 1] + 1
        if x[i] > 0:
            block = block[block[:, 0] > 0]
    return block


def may_never_filter(x, y, A, p):
    for i in range(N):
        if p[i] > 100:
            x = x[x > 0]
        x += 1
    return x.sum()


def updates_a_selection_in_a_loop(x, y, A, p):
    chosen, unused = x[x > 0], y[y > 0]
    x[:] = 0
    for i in range(N):
        chosen += i
        chosen[0] = -i
    for i in range(p[0]):
        unused[i] = 1
    return chosen, unused


def goes_through_a_selection(x, y, A, p):
    for k, row in enumerate(A[x > 0]):
        for value in row[k:]:
            y[k] += value
    for j in np.flatnonzero(y > 0):
        y[j] = len(y[:j])


def returns_views(x, y, A, p):
    chosen, k = A[x > 0], np.argmax(x)
    return x[:k], A[k:, :k].T, chosen, chosen[1:, 0], A[:k, k:] * 2, np.nonzero(A > 0)


def triangles(x, y, A, p):
    for i in range(N):
        for j in range(i):
            A[i, j] = (A[i, j:i] @ A[j:i, j] + x[j:i][-1] + x[j:i][0] + x[j:i][::-1][0]) % 5
        for j in range(i + 1, N):
            A[i, j] = (A[j, i:j].sum() + x[i:j].max() + y[i:j][1:].sum()) % 5


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        shrinks,
        escapes,
        picks_by_branch,
        keeps_the_last,
        may_never_filter,
        updates_a_selection_in_a_loop,
        goes_through_a_selection,
        returns_views,
        triangles,
    ],
)
def test_programs_stay_rolled(program, reference):
    assert_rolled(assert_agrees(program, *operands(), reference=reference), operands(), reference)


def test_a_scalar_from_an_array_without_a_bound_is_carried():
    def fn(p):
        total = 0
        for i in range(N):
            total += np.arange(p[i], p[i + 1]).sum()
        return total

    assert assert_agrees(fn, p := operands()[-1]).explain(p).loops[0].is_rolled


def test_an_array_that_keeps_growing_is_unrolled():
    def fn(x):
        found = x[x > 5]
        for i in range(N):
            found = np.append(found, x[x > i])
        return found

    assert not assert_agrees(fn, x := operands()[0]).explain(x).loops[0].is_rolled


def test_a_write_through_a_carried_view_is_not_lost():
    def fn(x):
        rest = x
        for i in range(N):
            rest = rest[np.argmax(rest) % 2 :]
            rest += i

    assert_agrees(fn, operands()[0])


def test_a_loose_bound_does_not_size_the_arena():
    def fn(x):
        few = x[x > 0]
        return np.sort(np.outer(few, few), axis=None)

    x = np.zeros(100_000)
    x[::20_000] = 2
    assert assert_agrees(fn, x).explain(x).arena_bytes < 10 * x.nbytes


def eliminate(A):
    for k in range(len(A) - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def test_an_update_of_a_block_needs_no_temporary():
    A = np.random.default_rng(0).random((300, 300)) + 300 * np.eye(300)
    report = assert_agrees(eliminate, A, threads=2).explain(A)
    assert report.arena_bytes < 4 * A[0].nbytes


def test_long_sums_repeat_on_any_number_of_threads():
    def fn(x, A, ends):
        sums, columns = np.zeros(len(ends)), np.zeros((len(ends), A.shape[1]))
        for k, end in enumerate(ends):
            sums[k], columns[k] = np.sin(x[:end]).sum(), A[:end].sum(0)
        return sums, columns

    x = np.random.default_rng(0).random(600_000)
    arguments = x, x.reshape(-1, 20), np.array([0, 1, 63, 9473, 29_999, 300_001, 600_000])
    results = [assert_agrees(fn, *arguments, exact=False, threads=n)(*arguments) for n in (1, 2, 3)]
    assert len({b"".join(it.tobytes() for it in result) for result in results}) == 1


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_long_masks(density):
    def fn(x, k):
        mask = x < density
        return x[mask], np.nonzero(mask), np.argwhere(mask[: k[0], k[1] :]), x[0, 0][mask[0, 0]]

    x = np.random.default_rng(0).random((3, 5, 2051))
    assert not assert_agrees(fn, x, np.array([2, 1])).explain(x, np.array([2, 1])).fallbacks
