"""The Python that people write around their arrays behaves under jit as it does without."""

import asyncio
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import pickle
import sys
import types
import warnings
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pytest

import anabranch as ab
from agreement import assert_agrees, assert_same_values
from anabranch.trace import builder

X = np.arange(1.0, 5.0)
SCRATCH = None


def assert_runs_plainly(fn, *args):
    with pytest.warns(ab.FallbackWarning):
        assert_same_values(ab.jit(fn)(*args), fn(*args))


class Grid(NamedTuple):
    length: float
    points: int

    @property
    def spacing(self):
        return self.length / self.points


class Scheme(enum.Enum):
    EULER = 1.0
    HEUN = 0.5

    def weight(self):
        return 2 * self.value


class Spectrum:
    @functools.cached_property
    def modes(self):
        return np.arange(4.0)


@dataclasses.dataclass
class State:
    u: np.ndarray


@contextlib.contextmanager
def doubling():
    yield 2.0


GRID, SCHEME, LAYERS = Grid(1.0, 4), Scheme.HEUN, collections.OrderedDict(first=X)


def asks_for_classes(x, dt):
    return x.__class__, dt.__class__, [kind.__name__ for kind in map(type, (x, dt))]


def accepts_quantities(x, dt):
    try:
        dt = dt.value
    except AttributeError:
        dt = -dt
    return x * dt, getattr(dt, "value", None), getattr(x, "kind", None)


def makes_arrays_from_lists(x, dt):
    ones, table = np.exp([0.0] * 4), np.add.outer([1.0, 2.0], [3.0, 4.0])
    numbers = np.float64([1, 2, 3, 4])
    for array in (ones, table, numbers):
        np.ravel(array)[:] += x
    return ones, table, numbers, np.sqrt([x[0], dt])


def uses_classes_with_methods(x):
    length, _ = GRID
    return x * GRID.spacing + length if SCHEME == Scheme.HEUN else x, SCHEME.weight(), SCHEME.name


def uses_collections(x):
    recent = collections.deque([x, LAYERS["first"]], maxlen=2)
    totals = collections.defaultdict(float)
    totals["sum"] += sum(recent)
    names = [field.name for field in dataclasses.fields(State)]
    return types.SimpleNamespace(u=totals["sum"]).u + sys.float_info.epsilon, names


def uses_context_managers(x):
    def scaled(array: npt.NDArray[np.float64]):
        with doubling() as factor, contextlib.nullcontext():
            return array * factor

    return scaled(x)


@pytest.mark.parametrize(
    "fn",
    [
        asks_for_classes,
        accepts_quantities,
        makes_arrays_from_lists,
        uses_classes_with_methods,
        uses_collections,
        uses_context_managers,
    ],
)
def test_it_is_recorded(fn):
    assert_agrees(fn, *(X, 0.5)[: fn.__code__.co_argcount])


def writes_through_an_untraced_array(x):
    array = np.ndarray(4)
    array[:] = 1
    np.asarray(array)[0] = 5
    return array + x


def deletes_a_global(x):
    global SCRATCH
    SCRATCH = x
    del SCRATCH
    return x


def suppresses_a_bad_index(x):
    with contextlib.suppress(IndexError):
        return x[x.astype(int)]
    return x


def converts_an_object(x):
    return x * np.asarray(CONVERTIBLE)


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return X


CONVERTIBLE = Convertible()


@pytest.mark.parametrize(
    "fn",
    [
        writes_through_an_untraced_array,
        deletes_a_global,
        suppresses_a_bad_index,
        converts_an_object,
        lambda x, fill=np.nan: x if fill is np.nan else -x,
    ],
)
def test_it_runs_plainly(fn):
    assert_runs_plainly(fn, X)


def test_a_coroutine_runs_plainly():
    async def program(x):
        return x + 1

    with pytest.warns(ab.FallbackWarning, match="is a coroutine"):
        assert_same_values(asyncio.run(ab.jit(program)(X)), X + 1)


class TestNothingIsStale:
    @pytest.mark.parametrize("count", [2, 12])
    @pytest.mark.parametrize("make", [object, X.copy])
    def test_objects_that_become_one(self, make, count):
        program = ab.jit(lambda *objects: objects[0] is objects[-1], strict=True)
        objects = [make() for _ in range(count)]
        assert not program(*objects)
        assert program(*objects[:-1], objects[0])

    def test_objects_that_become_equal(self):
        program, first = ab.jit(lambda a, b: a == b, strict=True), Spectrum()
        assert [program(first, it) for it in (Spectrum(), first)] == [False, True]

    def test_a_class_attribute_that_appears(self, monkeypatch):
        program = ab.jit(lambda spectrum: getattr(spectrum, "gain", 1.0), strict=True)
        assert program(Spectrum()) == 1.0
        monkeypatch.setattr(Spectrum, "gain", 3.0, raising=False)
        assert program(Spectrum()) == 3.0

    def test_the_mutable_value_of_an_enum(self):
        settings = enum.Enum("Settings", {"GAINS": [1.0]})
        program = ab.jit(lambda x: x * settings.GAINS.value[0], strict=True)
        for gain in (1.0, 2.0):
            settings.GAINS.value[0] = gain
            assert_same_values(program(X), X * gain)

    def test_the_class_attribute_of_a_named_tuple(self):
        class Point(collections.namedtuple("Point", "x")):
            scale = 1.0

        program = ab.jit(lambda point: point.x * point.scale, strict=True)
        for Point.scale in (1.0, 2.0):
            assert_same_values(program(Point(X)), X * Point.scale)

    def test_a_cached_property_is_stored(self):
        program, spectrum = ab.jit(lambda it: it.modes * 2, strict=True), Spectrum()
        assert_same_values(program(spectrum), [0.0, 2.0, 4.0, 6.0])
        vars(spectrum)["modes"][:] = 1
        assert_same_values(program(spectrum), np.full(4, 2.0))

    def test_attributes_reached_through_their_dict(self):
        def program(state, attributes):
            attributes["u"] = X
            return state.u

        state = State(-X)
        with pytest.warns(ab.FallbackWarning):
            assert ab.jit(program)(state, vars(state)) is X


class CountedError(Exception):
    count = 0

    def __init__(self):
        CountedError.count += 1


@pytest.mark.parametrize("strict", [False, True])
class TestTheFunctionsOwnErrors:
    @pytest.mark.parametrize("kind", [ValueError, SystemExit])
    def test_earlier_effects_happen_and_the_arguments_are_real(self, kind, strict):
        def program(x, counts, dt):
            x += 1
            counts["calls"] += 1
            raise kind("too long", dt, x)

        jitted, x, counts = ab.jit(program, strict=strict), np.zeros(2), {"calls": 0}
        for calls in range(1, 6):
            with pytest.raises(kind) as caught:
                jitted(x, counts, 0.5)
            assert type(caught.value.args[1]) is float
            assert caught.value.args[2] is x
            assert x[0] == counts["calls"] == calls

    def test_a_constructor_runs_once(self, strict):
        def program():
            raise CountedError()

        before = CountedError.count
        with pytest.raises(CountedError):
            ab.jit(program, strict=strict)()
        assert CountedError.count == before + 1


def test_errstate_also_silences_arithmetic_on_scalars():
    def program(x, scale):
        with np.errstate(divide="ignore"):
            return x * np.log(scale)

    with warnings.catch_warnings(action="error"):
        assert_same_values(ab.jit(program, strict=True)(X, 0.0), X * -np.inf)


def test_check_accepts_a_result_that_was_assigned_to():
    def program(state, fields):
        state.u = state.u + 1
        fields["doubled"] = 2 * state.u
        return state, fields

    state, fields = ab.jit(program, strict=True, check=True)(State(X), {})
    assert_same_values([state.u, fields["doubled"]], [X + 1, 2 * X + 2])


def test_a_failing_property_defers_to_getattr():
    class Lazy:
        @property
        def gain(self):
            raise AttributeError

        def __getattr__(self, name):
            return 2.0

    assert ab.jit(lambda it: getattr(it, "gain", 1.0), strict=True)(Lazy()) == 2.0


def test_a_function_keeps_its_attributes():
    def program(x):
        return x * program.gain

    program.gain = 2.0
    program = ab.jit(program, strict=True)
    assert_same_values(program(X), 2 * X)


def test_explain_takes_a_keyword_called_self():
    assert ab.jit(lambda self: self + 1).explain(self=X).kernels == 1


@ab.jit
def increment(x):
    return x + 1


class Counter:
    def __init__(self):
        self.total, self.add = np.zeros(4), ab.jit(self._add, strict=True)

    def _add(self, x):
        self.total += x


class TestPickling:
    def test_a_decorated_function_goes_by_name(self):
        assert pickle.loads(pickle.dumps(increment)) is increment

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
    def test_a_jitted_method_follows_its_instance(self, clone):
        original = Counter()
        twin = clone(original)
        twin.add(X)
        assert_same_values([original.total, twin.total], [0 * X, X])


class TestBounds:
    def test_endless_retracing_is_given_up(self):
        program, x = ab.jit(lambda x, n: x[:n], cache_size=2), np.arange(1000)
        with pytest.warns(ab.FallbackWarning, match="again and again.* n changed"):
            for n in range(1000):
                assert len(program(x, n)) == n
        assert program.cache_info().misses == 102
        assert program.explain(x, 101).fallbacks == []
        assert program.explain(np.arange(10**6), 5).fallbacks == []

    def test_strict_only_warns_of_endless_retracing(self):
        program, x = ab.jit(lambda x, n: x[:n], cache_size=2, strict=True), np.arange(500)
        with pytest.warns(RuntimeWarning, match="again and again"):
            for n in range(500):
                assert len(program(x, n)) == n

    def test_a_long_loop_over_scalars_is_given_up(self, monkeypatch):
        monkeypatch.setattr(builder, "MOST_TRACED_OPERATIONS", 100)
        assert_runs_plainly(lambda dt: sum(dt * step for step in list(range(200))), 0.5)

    def test_many_short_lists_count_as_one_long_one(self):
        with pytest.warns(ab.FallbackWarning, match="too many items"):
            ab.jit(lambda rows: np.array([row[0] for row in rows]))(
                [[1.0] * 200 for _ in range(60)]
            )
