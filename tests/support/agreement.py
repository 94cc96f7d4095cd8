"""The comparison of a jitted function with the plain one, in all that a caller can observe."""

import dataclasses
import itertools

import numpy as np
import pytest

import anabranch as ab

# Relative to the largest finite magnitude in the array, by the size of a real component.
TOLERANCES = {2: 1e-2, 4: 3e-5, 8: 1e-12}


def assert_agrees(fn, *args, exact=True, **jit_options):
    """Assert that `fn` does the same under jit, when traced and when cached. Return the jitted fn.

    Every run gets its own copy of `args`. With `exact=False`, floating-point values may differ
    within TOLERANCES.
    """
    plain = Snapshot(args)
    with np.errstate(all="ignore"):
        expected = fn(*plain.arguments)
    jitted = ab.jit(fn, strict=True, **jit_options)
    runs = {"first call": Snapshot(args), "cached call": Snapshot(args)}
    # Comparing only after both calls also shows that the second left the first's results alone.
    with np.errstate(all="ignore"):
        results = {call: jitted(*run.arguments) for call, run in runs.items()}
    for call, run in runs.items():
        arrays = compare_trees(
            (results[call], run.arguments), (expected, plain.arguments), exact, call
        )
        compare_aliasing(arrays, run, plain)
        for ours, theirs in zip(run.bytes_around(), plain.bytes_around(), strict=True):
            assert np.array_equal(ours, theirs), f"{call}: wrote outside the arguments"
    assert jitted.cache_info().misses == 1, jitted.cache_info().retraces
    return jitted


def assert_same_outcome(fn, *args, **options):
    """Like `assert_agrees`, but if `fn` raises, so must the plan. Then return None."""
    try:
        with np.errstate(all="ignore"):
            fn(*Snapshot(args).arguments)
    except (IndexError, ValueError) as expected:
        run, before = Snapshot(args), Snapshot(args)
        options.pop("exact", None)
        with pytest.raises(type(expected)) as raised:
            ab.jit(fn, strict=True, **options)(*run.arguments)
        assert isinstance(raised.value, ab.Error)
        for ours, theirs in zip(run.bytes_around(), before.bytes_around(), strict=True):
            assert np.array_equal(ours, theirs), "wrote outside the arguments"
        return None
    return assert_agrees(fn, *args, **options)


def address(array):
    return array.__array_interface__["data"][0]


def owner(array):
    """Return the outermost array that `array` is a view of."""
    found, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            found = base
        base = getattr(base, "base", None)
    return found


def children(node):
    """Return a container's items by key, or None for a leaf."""
    if isinstance(node, dict):
        return node
    if isinstance(node, tuple | list):
        return dict(enumerate(node))
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


class Snapshot:
    """A copy of arguments that keeps their strides, byte order, writability and overlap."""

    def __init__(self, arguments):
        self._memories = {}
        self._copies = {}
        self._placements = []
        self.arguments = self._copy(arguments)

    def _copy(self, node):
        if isinstance(node, np.ndarray):
            if id(node) not in self._copies:
                self._copies[id(node)] = self._copy_array(node)
            return self._copies[id(node)]
        items = children(node)
        if items is None:
            return node
        items = {key: self._copy(item) for key, item in items.items()}
        if dataclasses.is_dataclass(node):
            return dataclasses.replace(node, **items)
        if hasattr(node, "_make"):
            return node._make(items.values())
        return type(node)(items if isinstance(node, dict) else items.values())

    def _copy_array(self, array):
        whole = owner(array)
        if id(whole) not in self._memories:
            self._memories[id(whole)] = whole.ravel(order="K").view(np.uint8).copy()
        memory = self._memories[id(whole)]
        offset = address(array) - address(whole) if array.size else 0
        copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
        copy.flags.writeable = array.flags.writeable
        self._placements.append((id(whole), array, offset))
        return copy

    def locate(self, array):
        """Return which base array `array` lies in and at what offset, or None if it is new."""
        for index, memory in enumerate(self._memories.values()):
            if np.may_share_memory(array, memory):
                return index, address(array) - address(memory)
        return None

    def holds(self, array):
        return any(array is copy for copy in self._copies.values())

    def bytes_around(self):
        """Return the base arrays' bytes, with those of the arguments themselves blanked."""
        memories = {key: memory.copy() for key, memory in self._memories.items()}
        for key, array, offset in self._placements:
            np.ndarray(array.shape, array.dtype, memories[key], offset, array.strides)[...] = 0
        return memories.values()


def compare_trees(actual, expected, exact, call):
    """Compare (result, arguments) pairs. Return (path, actual, expected) for each array in them."""
    arrays = []
    pending = [
        (f"{call}: arguments", actual[1], expected[1]),
        (f"{call}: result", actual[0], expected[0]),
    ]
    while pending:
        path, ours, theirs = pending.pop()
        assert type(ours) is type(theirs), f"{path}: {type(ours)} should be {type(theirs)}"
        if (items := children(theirs)) is not None:
            our_items = children(ours)
            assert list(our_items) == list(items), path
            pending += [(f"{path}[{key!r}]", our_items[key], items[key]) for key in items]
        elif isinstance(theirs, np.ndarray):
            assert_same_values(ours, theirs, exact=exact, path=path)
            assert meaningful_strides(ours) == meaningful_strides(theirs), f"{path}: strides"
            assert ours.flags.writeable == theirs.flags.writeable, path
            arrays.append((path, ours, theirs))
        elif isinstance(theirs, np.number | np.bool | float | complex):
            assert_same_values(ours, theirs, exact=exact, path=path)
        else:
            assert ours == theirs, path
    return arrays


def meaningful_strides(array):
    if array.size == 0:
        return []
    return [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]


def compare_aliasing(arrays, run, plain):
    fresh = []
    for path, ours, theirs in arrays:
        place = plain.locate(theirs)
        assert run.locate(ours) == place, f"{path} aliases the arguments differently"
        assert run.holds(ours) or not plain.holds(theirs), f"{path} should be an argument itself"
        if place is None:
            fresh.append((path, ours, theirs))
    for (path, *first), (other_path, *second) in itertools.combinations(fresh, 2):
        ours, theirs = map(np.shares_memory, first, second)
        assert ours == theirs, f"whether {path} shares memory with {other_path}"


def assert_same_values(actual, expected, *, exact=True, path="value"):
    """Assert equal dtype, shape and values. Zeros of different sign differ; all NaNs are equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype, path
    assert actual.shape == expected.shape, path
    ours, theirs = components(actual), components(expected)
    same = ours.view(f"u{ours.itemsize}") == theirs.view(f"u{theirs.itemsize}")
    if theirs.dtype.kind == "f":
        same |= np.isnan(ours) & np.isnan(theirs)
        if not exact:
            scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            with np.errstate(all="ignore"):
                error = np.abs(ours.astype(float) - theirs.astype(float))
            same |= error <= TOLERANCES[theirs.itemsize] * scale
    if not same.all():
        wrong = np.unique(np.flatnonzero(~same) // (ours.size // actual.size))
        index = tuple(map(int, np.unravel_index(wrong[0], actual.shape)))
        raise AssertionError(
            f"{path}: {len(wrong)} of {actual.size} elements differ, first at {index}: "
            f"{actual[index]!r} should be {expected[index]!r}"
        )


def components(array):
    """Return the real components of the elements, flat and in native byte order."""
    flat = array.astype(array.dtype.newbyteorder("="), order="C").reshape(-1)
    return flat.view(flat.real.dtype)
