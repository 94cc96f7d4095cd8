"""Kernels and products that run one tile at a time."""

import numpy as np
import pytest
from hypothesis import event, given, note
from hypothesis import strategies as st

import anabranch as ab
from agreement import assert_agrees, assert_same_values

RANDOM = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def attention(query, key, value):
    return softmax(query @ key.swapaxes(-1, -2) / 8) @ value


CHAINS = {
    "softmax": (softmax, floats(300, 700)),
    "layer norm": (layer_norm, floats(7, 61, 384)),
    "columns": (lambda x: x - x.mean(0), floats(100, 2000)),
    "epilogue": (lambda x, w, b: np.maximum(x @ w + b, 0), floats(130, 96), floats(96, 520), 0.5),
    "attention": (attention, *floats(3, 12, 130, 32)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_instruction_without_memory(name):
    fn, *args = CHAINS[name]
    report = assert_agrees(fn, *args, exact=False, check=True).explain(*args)
    assert (report.kernels, report.arena_bytes, report.refused_fusions) == (1, 0, [])
    assert "tiles [" in report.listing


@pytest.mark.parametrize("name", CHAINS)
def test_the_size_of_the_tiles_changes_no_bit(name):
    fn, *args = CHAINS[name]
    first, *others = (ab.jit(fn, threads=threads)(*args) for threads in (1, 2, 3, 16))
    for other in others:
        assert_same_values(other, first)


def shifted_in_place(x):
    x[1:] -= x.max(1, keepdims=True)[:-1]


def transposed_in_place(x):
    x -= x.max(1, keepdims=True)
    return x + x.T.max(1, keepdims=True)


def feeds_its_own_weights(x):
    x[...] = np.maximum(x @ x, 0)


@pytest.mark.parametrize("fn", [shifted_in_place, transposed_in_place, feeds_its_own_weights])
def test_stages_that_cross_tiles_stay_apart(fn):
    x = RANDOM.integers(1, 9, (256, 256)).astype(float)
    assert assert_agrees(fn, x, threads=4, check=True).explain(x).kernels > 1


def test_a_failing_kernel_is_no_stage():
    def program(x, rows):
        return softmax(x[rows])

    x, rows = floats(300, 700), np.arange(300)
    jitted = assert_agrees(program, x, rows, exact=False)
    rows[[100, 200]] = 1000, 2000
    with pytest.raises(IndexError, match="1000"):
        jitted(x, rows)


def test_packed_weights_give_the_bits_of_plain_ones():
    x, weights = floats(70, 256), floats(256, 1000)
    results = []
    for is_constant in (True, False):
        graph = ab.Graph()
        w = graph.constant(weights) if is_constant else graph.input("w")
        graph.outputs = [graph.add("tanh", [graph.add("matmul", [graph.input("x"), w])])]
        program, feeds = ab.compile(graph), {"x": x} | ({} if is_constant else {"w": weights})
        assert "tiles [" in program.explain(feeds).listing
        results += program.run(feeds)
    assert_same_values(*results)
    np.testing.assert_allclose(results[0], np.tanh(x @ weights), atol=1e-4)


SHAPES = [(64, 64), (130, 72), (33, 200), (6, 40, 40), (3, 70, 66), (2, 3, 32, 48), (1100, 9)]
# Each keeps the shape of `x`. All values are small whole numbers, so every sum is exact.
VALUES = [
    "{x} + {y}",
    "{x} * {y}",
    "{x} - {y}.max({axis}, keepdims=True)",
    "{x} + {y}.sum({axis}, keepdims=True)",
    "{x} + {y}.sum(({axis}, {other}), keepdims=True)",
    "{x} + np.flip({y}, {axis}).min({other}, keepdims=True)",
    "{x} + np.flip({y}.sum({other}, keepdims=True), {axis})",
    "{x} + np.roll({y}.sum({other}, keepdims=True), 1, {axis})",
    "{x}.cumsum({axis})",
    "{x} @ w",
    "{x} @ w.T + {y}",
    "({x} @ w[:, :24]) @ w[:24]",
    "({x} @ {y}.swapaxes(-1, -2) % 5) @ {x}",
    "{x} @ ({y}.swapaxes(-1, -2) @ {x} % 5)",
    "({x}.reshape(-1, len(w)) @ w).reshape({x}.shape)",
    "{x} + {y}.reshape({y}.shape[::-1]).T",
    "({x}.reshape(-1, 2) - {y}.reshape(-1, 2).max(1, keepdims=True)).reshape({x}.shape)",
    "({x}.reshape(2, -1) - {y}.reshape(2, -1).max(0, keepdims=True)).reshape({x}.shape)",
    "np.ascontiguousarray({x}.T).T",
]
PARTS = ["...", "1:", ":-1", "::-1", "..., 1:", "..., :-1", "..., ::-1", "::2", "..., ::2"]


@st.composite
def programs(draw):
    shape, dtype = draw(st.sampled_from(SHAPES)), draw(st.sampled_from([np.float32, float]))
    names, lines, axes = ["a", "b"], [], st.permutations(range(len(shape)))
    recent = st.integers(1, 3).map(lambda back: names[-min(back, len(names))])
    for number in range(draw(st.integers(2, 7))):
        axis, other, *_ = draw(axes)
        value = draw(st.sampled_from(VALUES))
        value = value.format(x=draw(recent), y=draw(recent), axis=axis, other=other)
        # The remainder keeps it small, and adding 1 leaves no zero with a sign.
        value = f"(({value}) % 7 + 1)"
        if draw(st.integers(0, 3)):
            lines.append(f"v{number} = {value}")
            names.append(f"v{number}")
            continue
        target, part = draw(st.sampled_from(names)), draw(st.sampled_from(PARTS))
        size = np.empty(shape)[eval(f"np.s_[{part}]")].shape
        alike = [it for it in PARTS if np.empty(shape)[eval(f"np.s_[{it}]")].shape == size]
        lines.append(f"{target}[{part}] = {value}[{draw(st.sampled_from(alike))}]")
    lines.append(f"return {names[-1]}.copy(), {draw(st.sampled_from(names))}.copy()")
    source = "\n    ".join(["def program(a, b, w):", *lines])
    random = np.random.default_rng(draw(st.integers(0, 9)))
    a, b, w = (random.integers(1, 8, it).astype(dtype) for it in (shape, shape, shape[-1:] * 2))
    return source, a, draw(st.sampled_from([b, b, np.asfortranarray(b), b[::-1], a, a[::-1]])), w


@given(programs(), st.sampled_from([1, 2, 5]))
def test_generated_chains_agree_bit_for_bit(case, threads):
    source, *args = case
    note(source)
    exec(source, namespace := {"np": np})
    jitted = assert_agrees(namespace["program"], *args, threads=threads, check=True)
    event("tiled" if "tiles [" in jitted.explain(*args).listing else "not tiled")
