"""Nothing that a function reads is frozen, and nothing that it does is lost."""

import copy
import dataclasses
import enum
import functools
import gc
import itertools
import math
import random
import time
import types
import weakref
from math import sqrt

import numpy as np
import pytest
from numpy import zeros

import anabranch as ab
from agreement import assert_agrees, assert_same_values

X = np.arange(1.0, 5.0)


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass(frozen=True)
class State:
    u: np.ndarray
    time: float = 0.0

    @property
    def energy(self):
        return (self.u**2).sum()

    def __add__(self, other):
        return State(self.u + other.u, self.time)


class Layer:
    gain = 2.0

    def __init__(self, weights):
        self.weights = weights

    def __call__(self, x):
        return self.activate(x * self.weights) * self.gain

    @staticmethod
    def activate(x):
        return np.maximum(x, 0)


class Residual(Layer):
    def __init__(self, weights):
        super().__init__(weights + 1)

    def __call__(self, x):
        return x + super().__call__(x)


def imports_inside(x):
    import numpy
    from numpy.linalg import norm

    result = numpy.zeros(4)
    result += x / norm(x)
    return result


def imported_names(x, dt):
    result = zeros(4, dtype=float)
    result[1:] = x[1:] * sqrt(dt) * math.pi
    return result


def asks_about_types(x, dt):
    kinds = isinstance(x, np.ndarray), isinstance(dt, float), isinstance(x[0], np.floating)
    return kinds, type(x) is np.ndarray, type(dt), x.dtype.type is np.float64, hasattr(dt, "shape")


def converts_scalars(x, dt):
    total = float(x.sum())
    return total / len(x) - dt, x * np.float32(dt), x.max().item(), math.log(x[1]), int(x[2])


def uses_objects(x):
    state = State(x) + State(x * 2, 1.0)
    return dataclasses.replace(state, time=3.0), state.energy, Residual(x)(x)


def uses_the_standard_library(x, dt):
    scale = functools.partial(np.multiply, dt)
    pairs = itertools.pairwise([x, copy.copy(x), scale(x)])
    with np.errstate(divide="ignore"):
        return functools.reduce(np.add, (a / b for a, b in pairs)), min(dt, 1.0), round(dt * 9)


def computes_its_own_sizes(x, dt):
    grid = np.linspace(0, 1, 5)
    steps = int(np.ceil(dt / (grid[1] - grid[0])))
    return [x * weight for weight in np.array([1, 2, 3])[:steps]], np.r_[x, 0], np.mgrid[:2, :3]


@pytest.mark.parametrize(
    "fn",
    [
        imports_inside,
        imported_names,
        asks_about_types,
        converts_scalars,
        uses_objects,
        uses_the_standard_library,
        computes_its_own_sizes,
    ],
)
def test_ordinary_python_is_recorded(fn):
    assert_agrees(fn, *(X, 0.5)[: fn.__code__.co_argcount], exact=False)


def test_a_module_attribute_and_a_class_attribute_are_read_afresh(monkeypatch):
    settings = types.ModuleType("settings")
    settings.scale, settings.mode = 1.0, Mode.FAST
    layer = Layer(X)

    def program(x):
        return layer(x) * settings.scale if settings.mode is Mode.FAST else x

    jitted = ab.jit(program, strict=True)
    changes = [
        (settings, "scale", 3.0),
        (Layer, "gain", 5.0),
        (layer, "gain", 7.0),
        (Layer, "activate", staticmethod(np.negative)),
        (layer, "activate", np.square),
        (settings, "mode", Mode.SLOW),
    ]
    for target, name, value in changes:
        jitted(X)
        monkeypatch.setattr(target, name, value, raising=False)
        assert_same_values(jitted(X), program(X))


def test_a_fresh_closure_fits_the_same_plan():
    program = ab.jit(lambda f, x: f(f(x)), strict=True)
    for shift in (1.0, 2.0, 3.0):
        assert_same_values(program(lambda x, shift=shift: x + shift, X), X + 2 * shift)
    assert program.cache_info().misses == 1


def test_one_object_under_two_names_is_noticed():
    def program(first, second):
        first.u = first.u + 1
        return second.u * 1

    jitted, a, b = ab.jit(program, strict=True), *(types.SimpleNamespace(u=X) for _ in range(2))
    assert_same_values(jitted(a, b), X)
    assert_same_values(jitted(b, b), X + 1)
    assert_same_values(jitted(a, b), X + 1)


def test_a_caught_error_does_not_hold_for_other_values():
    def program(x, dt):
        try:
            return x * (1 / dt)
        except ZeroDivisionError:
            return x

    jitted = ab.jit(program, strict=True)
    for dt in (0.0, 2.0, 0.0, 4.0):
        assert_same_values(jitted(X, dt), program(X, dt))


def make_stateful():
    """Functions whose result differs on each call, each in another way."""
    counter, log, generator = itertools.count(), [], random.Random(0)

    class Tally:
        calls = 0

    def counts_in_a_class(x):
        Tally.calls += 1
        return x + Tally.calls

    def appends(x):
        log.append(x.sum())
        return x + len(log)

    def swallows_everything(x):
        try:
            return x + generator.random()
        except BaseException:
            return x

    return {
        "iterator": lambda x: x + next(counter),
        "clock": lambda x: x + time.perf_counter_ns(),
        "random": lambda x: x + random.random(),
        "fresh generator": lambda x: x + np.random.default_rng().random(),
        "callback": lambda x: np.apply_along_axis(lambda row: row + next(counter), 0, x),
        "class attribute": counts_in_a_class,
        "list": appends,
        "bare except": swallows_everything,
    }


@pytest.mark.parametrize("name", make_stateful())
def test_state_is_never_frozen(name):
    program = ab.jit(make_stateful()[name])
    with pytest.warns(ab.FallbackWarning) as warnings:
        results = {program(X)[0] for _ in range(30)}
    assert (len(results), len(warnings)) == (30, 1)


def test_a_handler_still_catches_an_error_that_depends_on_data():
    def program(matrix):
        try:
            with np.errstate(all="ignore"):
                return np.linalg.inv(matrix)
        except np.linalg.LinAlgError:
            return matrix

    with pytest.warns(ab.FallbackWarning, match="try statement"):
        assert_same_values(ab.jit(program)(np.zeros((2, 2))), np.zeros((2, 2)))


@pytest.mark.parametrize("x", [np.ma.masked_less(X, 2), X.astype(object), X.astype(np.longdouble)])
def test_other_kinds_of_array_run_plainly(x):
    with pytest.warns(ab.FallbackWarning):
        assert ab.jit(lambda x: (x * 2).sum())(x) == (x * 2).sum()


def test_a_plan_keeps_neither_its_arguments_nor_itself_alive():
    def make():
        @ab.jit
        def program(x, depth):
            return program(x + 1, depth - 1) if depth else x

        return program

    program, x = make(), X.copy()
    program(x, 2)
    argument, function = weakref.ref(x), weakref.ref(program)
    del x
    gc.collect()
    assert argument() is None
    del program
    gc.collect()
    assert function() is None
