"""Loops over large arrays take turns at two buffers instead of copying, and nothing shows it."""

import numpy as np
import pytest

import anabranch as ab
from agreement import assert_agrees

U = np.random.default_rng(0).random((100, 120))


def smooth(u):
    return 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + u + u[::-1])


def inner(u):
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def rebound(u, steps):
    for _ in range(steps):
        u = smooth(u)
    return u


def in_place(u, steps):
    for step in range(steps):
        u[step] += 1
        u[1:-1, 1:-1] = inner(u)
        u[:, 0] = u[:, 1]
        u[-1] += u[50]


def pieced(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = inner(u)
        u = new
    return u


def leapfrog(u, steps):
    old = 0.5 * u
    for _ in range(steps):
        old, u = u, 2 * smooth(u) - old
    return old, u


def two_fields(u, steps):
    v = u * u
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        u[1:-1, 1:-1] = inner(un) - 0.1 * vn[1:-1, 2:]
        v[1:-1, 1:-1] = inner(vn) + 0.1 * un[2:, 1:-1]
        u[0] = v[1]
    return v


def until_settled(u, steps):
    done = 0
    while done < steps and u.max() > 0:
        u, done = smooth(u), done + 1
    return u, done


def with_exit(u, steps):
    for step in range(100):
        new = smooth(u)
        if np.abs(new - u).max() < 0 or step == steps:
            return u
        u[...] = new
    return u + 1


def nested(u, steps):
    p = np.zeros_like(u)
    for _ in range(steps):
        for _ in range(5):
            p[1:-1, 1:-1] = inner(p) + u[1:-1, 1:-1]
        u = smooth(u) - 0.01 * p
    return u, p


def kernels_per_step(function, steps=10):
    jitted, u = ab.jit(function, strict=True), U.copy()
    profile = jitted.profile(u, steps, runs=1, warm_up=0)
    return profile


@pytest.mark.parametrize(
    "function",
    [rebound, in_place, pieced, leapfrog, two_fields, until_settled, with_exit, nested],
)
def test_any_number_of_turns_leaves_the_values_where_they_belong(function):
    for steps in (0, 5, 6):
        assert_agrees(function, U, np.array(steps)[()])


def test_an_argument_with_gaps_keeps_what_lies_in_them():
    assert_agrees(in_place, np.random.default_rng(0).random((102, 130))[1:-1, 3:-3], 7)
