"""The convolution primitive. Operands are small integers, so every order of summation is exact."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anabranch as ab
from anabranch.ops.convolution import convolve


def by_definition(image, weights, strides, dilations, pads, groups):
    padded = np.pad(image, [(0, 0), (0, 0), *pads]).astype(complex)
    kernel = weights.shape[2:]
    axes = list(zip(padded.shape[2:], kernel, strides, dilations, strict=True))
    positions = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
    result = np.zeros((len(image), len(weights), *positions), complex)
    for f, c, *taps in itertools.product(*map(range, weights.shape)):
        channel = f // (len(weights) // groups) * weights.shape[1] + c
        steps = zip(taps, positions, strides, dilations, strict=True)
        window = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps]
        result[:, f] += weights[f, c, *taps] * padded[:, channel, *window]
    return result.real.astype(image.dtype)


def program(options, weights=None, **settings):
    graph = ab.Graph()
    image = graph.input("image")
    inputs = [image, graph.input("weights") if weights is None else graph.constant(weights)]
    graph.outputs = [graph.add("convolution", inputs, attributes=options)]
    return ab.compile(graph, **settings)


def operands(image, weights, dtype=np.float32):
    random = np.random.default_rng(0)
    shapes = {"image": image, "weights": weights}
    return {name: random.integers(-2, 3, shape).astype(dtype) for name, shape in shapes.items()}


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


@st.composite
def cases(draw):
    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    rank = draw(st.integers(1, 3))
    groups, channels = draw(st.sampled_from([1, 1, 2, 9])), draw(st.integers(0, 3))
    filters = draw(st.sampled_from([1, 4, 7, 13, 8, 19]))
    kernel, dilations = each(1, 3), each(1, 2)
    extra = each(0, [60, 12, 5][rank - 1])
    space = [(k - 1) * d + 1 + n for k, d, n in zip(kernel, dilations, extra, strict=True)]
    dtype = draw(st.sampled_from(["f4", "f4", "f4", "f8", "f8", "f2", "i4", "c8"]))
    batch = draw(st.sampled_from([1, 2, 3, 0]))
    feeds = operands(
        (batch, groups * channels, *space), (groups * filters, channels, *kernel), dtype
    )
    layouts = st.sampled_from([np.asarray, np.asfortranarray, np.flip, channels_last])
    pads = [list(pair) for pair in zip(each(0, 2), each(0, 1), strict=True)]
    options = {"strides": each(1, 2), "dilations": dilations, "pads": pads, "groups": groups}
    return {name: draw(layouts)(array) for name, array in feeds.items()}, options


@given(cases())
def test_every_engine_follows_the_definition(case):
    feeds, options = case
    expected = by_definition(*feeds.values(), **options)
    np.testing.assert_array_equal(convolve(*feeds.values(), **options), expected, strict=True)
    for reference in (False, True):
        (found,) = program(options, reference=reference).run(feeds)
        np.testing.assert_array_equal(found, expected, strict=True)
    assert program(options).explain(feeds).fallbacks == []


@given(cases())
def test_constant_filters_follow_the_definition(case):
    feeds, options = case
    expected = by_definition(*feeds.values(), **options)
    compiled = program(options, feeds.pop("weights"))
    np.testing.assert_array_equal(compiled.run(feeds)[0], expected, strict=True)
    assert compiled.explain(feeds).fallbacks == []


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 1), (1, 2)])
def test_wide_constant_filters_give_the_same_bits_on_any_number_of_threads(kernel, stride, groups):
    feeds = operands((2, 150 * groups, 17, 19), (140, 150, kernel, kernel))
    options = {"pads": [[kernel // 2] * 2] * 2, "strides": [stride] * 2, "groups": groups}
    image, weights = feeds["image"] / 3, feeds["weights"]
    results = [program(options, weights, threads=it).run({"image": image})[0] for it in (1, 2, 5)]
    np.testing.assert_allclose(results[0], convolve(image, weights, **options), atol=1e-3)
    assert all(np.array_equal(it, results[0]) for it in results)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_layer_of_several_blocks_never_stores_its_windows(threads):
    feeds, options = operands((1, 70, 23, 21), (20, 70, 3, 3)), {"pads": [[1, 1], [1, 1]]}
    compiled = program(options, threads=threads)
    np.testing.assert_array_equal(compiled.run(feeds)[0], convolve(*feeds.values(), **options))
    report = compiled.explain(feeds)
    assert "convolution" in report.listing
    assert report.arena_bytes < 2 * feeds["image"].nbytes


def test_shapes_are_inferred():
    graph = ab.Graph()
    inputs = [graph.input("x", ("n", 4, 9, "w"), "f4"), graph.input("k", (6, 2, 3, 3), "f4")]
    options = {"strides": [2, 1], "pads": [[1, 0], [1, 1]], "groups": 2}
    node = graph.add("convolution", inputs, attributes=options)
    assert (node.shape, node.dtype) == (("n", 6, 4, "w"), np.float32)


@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        ((2, 3, 3), {}, "channels"),
        ((3, 2, 3), {"groups": 2}, "channels"),
        ((2, 4, 3, 3), {}, "rank"),
        ((2, 4, 7), {}, "more than the padded image"),
        ((2, 4, 3), {"strides": [0]}, "positive"),
        ((2, 4, 3), {"pads": [[-1, 0]]}, "negative"),
        ((2, 4, 3), {"dilations": [1, 1]}, "entries"),
    ],
)
def test_bad_geometry_is_refused(weights, options, cause):
    with pytest.raises(ab.Error, match=cause):
        program(options).run(operands((1, 4, 6), weights))
