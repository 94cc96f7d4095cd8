"""Integer and boolean indexing, including results whose shape depends on data."""

import itertools

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees, compare_trees

X = np.random.default_rng(0).standard_normal((5, 6, 7))
ROWS = np.array([3, -1, 0, 3])
GRID = np.array([[0, 2], [-2, 1], [4, 4]], np.int8)

SUBSCRIPTS = {
    "first axis": lambda i, g: (i,),
    "middle axis": lambda i, g: (slice(None), i),
    "last axis, two-dimensional": lambda i, g: (..., g),
    "adjacent": lambda i, g: (slice(1, None), i, i),
    "separated": lambda i, g: (i, slice(None, None, -2), i),
    "separated by an integer": lambda i, g: (1, slice(None), i),
    "broadcast": lambda i, g: (i[:, None, None], g, 2),
    "with new axes": lambda i, g: (None, slice(2), None, i),
    "list": lambda i, g: ([0, 2, 2], slice(None), [1, 1, 0]),
    "empty": lambda i, g: ([],),
    "loaded scalar": lambda i, g: (i[1], slice(None), g[1, 0]),
    "0-d array": lambda i, g: (i[0, ...],),
    "constant mask": lambda i, g: (slice(None), np.arange(6) % 2 == 0),
    "open mesh": lambda i, g: np.ix_([0, 1], [2, 3, 4]),
}


@pytest.mark.parametrize("subscript", SUBSCRIPTS.values(), ids=SUBSCRIPTS)
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")], ids=["C", "F", "swapped"])
def test_integer_arrays_read_and_write(subscript, x):
    def program(x, i, g):
        index = subscript(i, g)
        before = x[index].copy()
        x[index] = before * 2 + np.arange(before.shape[-1])
        x[index] += 1
        return before, x[index]

    assert assert_agrees(program, x, ROWS, GRID).explain(x, ROWS, GRID).fallbacks == []


def test_unbuffered_updates_count_duplicates():
    def program(x, i):
        np.add.at(x, i, x[:4])
        np.maximum.at(x, (i, 0, i), 5.0)

    assert assert_agrees(program, X, ROWS).explain(X, ROWS).fallbacks == []


def assigns_scalar(x):
    x[x < 0] = 0
    x[:, x[0, :, 0] > 0] = np.arange(7)


def assigns_through_the_same_mask(x):
    result, positive = np.zeros_like(x), x > 0
    result[positive] = np.sqrt(x[positive])
    result[~positive] = x[~positive] * 2
    return result


def keeps_the_selection_from_before_a_write(x):
    chosen = x[x > 0]
    x *= -1
    return chosen.sum(), chosen.max(), chosen.size


def reduces_chosen_rows(x):
    return x[x[:, 0, 0] > 0].mean(axis=0), x[x > 9].sum(), (x[x > 0] > 1).any()


@pytest.mark.parametrize(
    "fn",
    [
        assigns_scalar,
        assigns_through_the_same_mask,
        keeps_the_selection_from_before_a_write,
        reduces_chosen_rows,
    ],
)
def test_masks_become_selects(fn):
    assert assert_agrees(fn, X, exact=False).explain(X).fallbacks == []


def changes_the_mask_in_between(x):
    mask = x[0, 0] > 0
    chosen = x[0, 0][mask]
    mask[:] = mask[::-1]
    x[0, 0][mask] = chosen


def updates_a_selection_it_has_shared(x):
    chosen = x[x > 0]
    head = chosen[:2]
    chosen += 1
    return head, chosen


def updates_where_nonzero(x):
    i, j = np.nonzero(x[0] > 0)
    x[1, i, j] += x[0, i, j]
    return np.unique(i), x.sum()


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[x > 0],
        lambda x: np.sort(x[x > 0])[-2:] * x[0, 0, :2],
        lambda x: x[:, x[0, :, 0] > 0].sum(axis=1),
        changes_the_mask_in_between,
        updates_a_selection_it_has_shared,
        updates_where_nonzero,
    ],
)
def test_shapes_may_depend_on_data(fn):
    jitted = assert_agrees(fn, X, exact=False)
    ours, plain = -X, -X
    compare_trees((jitted(ours), ()), (fn(plain), ()), False, "other data")
    np.testing.assert_array_equal(ours, plain)
    assert jitted.cache_info().misses == 1


def test_a_selection_has_the_size_of_each_call():
    program = ab.jit(lambda x: x[x > 0] + 1, strict=True)
    for x in (X, -X, np.zeros_like(X)):
        np.testing.assert_array_equal(program(x), x[x > 0] + 1)


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (lambda x, i: x[x > 99].max(), ValueError),
        (lambda x, i: x[i[0] + 2], IndexError),
        (lambda x, i: x[:, i * 2].sum() * 0, IndexError),
        (lambda x, i: i**i, ValueError),
        (lambda x, i: x[np.ones(4, bool)], IndexError),
        (lambda x, i: x[0.5], IndexError),
        (lambda x, i: 1 / float(i[2]), ZeroDivisionError),
        (lambda x, i: np.linalg.inv(x[0, :2, :2] * 0), np.linalg.LinAlgError),
    ],
)
@pytest.mark.parametrize("reference", [False, True])
def test_errors_that_depend_on_data_have_numpys_type_and_a_line(fn, kind, reference):
    with pytest.raises(kind):
        fn(X, ROWS)
    with pytest.raises(kind, match=f"test_indexing.py:{fn.__code__.co_firstlineno}") as caught:
        ab.jit(fn, strict=True, reference=reference)(X, ROWS)
    assert isinstance(caught.value, ab.Error)


def test_overlapping_vectors_are_assigned_as_numpy_does():
    slices = [slice(start, None, step) for start in (0, 1, 5) for step in (1, 2, 3)]
    slices += [slice(start, None, step) for start in (-1, -4) for step in (-1, -2)]

    def program(rows):
        for row, (target, source) in zip(rows, itertools.product(slices, slices), strict=True):
            row[target][:5] = row[source][:5]

    assert_agrees(program, np.tile(np.arange(20), (len(slices) ** 2, 1)))


def test_mirroring_a_row_into_its_column_needs_no_fallback():
    def program(a):
        for i in list(range(len(a))):
            a[:, i] = a[i]

    assert assert_agrees(program, X[0, :, :6].copy()).explain(X[0, :, :6].copy()).fallbacks == []


def test_take_tests_no_index_if_an_earlier_axis_is_empty():
    assert_agrees(lambda x, at: np.take(x, at, 1), np.zeros((0, 2)), np.array(4))
    assert_agrees(lambda x: np.take(x, [4, 5], 1), np.zeros((0, 2, 3)))


def test_take_from_a_selection_has_a_kernel():
    x, at = np.arange(6.0), np.array([1, 0])
    jitted = assert_agrees(lambda x, at: np.take(x[x > 1], at), x, at)
    assert jitted.explain(x, at).fallbacks == []
