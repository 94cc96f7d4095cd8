"""Long seeded programs in exact integer arithmetic, aimed at the rewrites of the planner.

All arrays have one shape, so every value can meet every other: through rolls, shifts, broadcasts
and products, with writes in between.
"""

import os
import random

import numpy as np
import pytest

from agreement import assert_agrees

EXPRESSIONS = [
    "{x} + {y}",
    "{x} * 3 - {y}",
    "{x}.T - {y}",
    "{x}[::-1] ^ {y}",
    "{x}.copy()",
    "np.roll({x}, {shift}, {axis})",
    "np.roll({x}, {shift}, 0) + np.roll({y}, 1, 1)",
    "np.roll({x} + 1, ({shift}, -1), (0, 1)) * {y}",
    "np.concatenate([{x}[{k}:] + 1, {y}[:{k}]]) + {z}",
    "np.concatenate([{x}, {y}], axis=1)[:, {k}:{k} + n] - {z}",
    "np.pad({x}[1:-1, 1:-1], 1) + {y}",
    "np.pad(({x} + {y})[2:] - ({x} + {y})[:-2], ((1, 1), (0, 0)), mode='edge')",
    "({x}[{k}] + 1)[:, None] * {y}",
    "({x}[:, {k}, None] - {y}[{k}]) + {z}",
    "{x} - {y}.sum(axis={axis}, keepdims=True)",
    "{x} + {y}.max()",
    "{x}.cumsum(axis={axis})",
    "({x} + {y}).reshape(-1)[::-1].reshape(n, n) + 1",
    "{x}[{y}[0] % n]",
    "np.where({x} > {y}, {z}, 7)",
    "(({x} % 5).astype(float) @ ({y} % 3).astype(float)).astype(int)",
    "np.zeros((n, n), int)",
    "np.arange(n) + np.ones((n, n), int)",
]
STATEMENTS = [
    "{x} += {y}",
    "{x}[...] = {y}",
    "{x}[1:] = {y}[:-1] + {z}[1:]",
    "{x}[:, {k}] = {y}[{k}]",
    "{x}[{k}] = {y}.sum(axis={axis})",
    "{x}[{y}[0, 0] % n] += {z}[{k}]",
    "{x}[{y} > {z}] = 5",
    "for i in range(n): {x}[i, :5] = {y}[:5, i] + i",
]


def generate(seed):
    choose = random.Random(seed)
    names, lines = ["a", "b"], ["def program(a, b):", "n = len(a)"]
    for number in range(choose.randint(4, 30)):
        fields = {name: choose.choice(names[-4:] + names[:2]) for name in "xyz"}
        fields.update(
            k=choose.randint(1, 9), axis=choose.randint(0, 1), shift=choose.randint(-2, 2)
        )
        if choose.random() < 0.3:
            lines.append(choose.choice(STATEMENTS).format(**fields))
        else:
            names.append(f"v{number}")
            lines.append(f"{names[-1]} = {choose.choice(EXPRESSIONS).format(**fields)}")
    results = ", ".join(f"np.ascontiguousarray({name} + 0)" for name in choose.sample(names, 2))
    return "\n    ".join([*lines, f"return {results}, {names[-1]}.sum()"]), choose.choice(
        [11, 47, 150]
    )


@pytest.mark.parametrize(
    "seed", range(3000 if os.environ.get("HYPOTHESIS_PROFILE") == "full" else 60)
)
@pytest.mark.generated
def test_long_programs_agree(seed):
    source, n = generate(seed)
    print(source)
    exec(source, namespace := {"np": np})
    assert_agrees(namespace["program"], *np.random.default_rng(seed).integers(-9, 9, (2, n, n)))
