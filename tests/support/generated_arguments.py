"""Source code that builds arguments of every dtype and layout for generated programs."""

import math

import numpy as np
from hypothesis import strategies as st

INTEGERS = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
DTYPES = ("float64", "float32", "float16", *INTEGERS, "bool", "complex128", "complex64")

# The dtypes people use most are repeated, so that half of all draws are among them.
dtypes = st.sampled_from(("float64", "float32", "int64") * 3 + DTYPES)

# Around every vector width and unrolling factor, and each side of it.
EXTENTS = (3, 4, 5, 2, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70, 1)
SMALL_SIZE_LIMIT = 6000
LARGE_SHAPES = ((131_075,), (367, 367), (3, 44_001), (44_001, 3), (51, 53, 52))

SPECIAL_FLOATS = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0)


def values(seed, shape, dtype):
    """Return moderate values of both signs. An odd seed mixes in the dtype's edge cases."""
    random, dtype, size = np.random.default_rng(seed), np.dtype(dtype), math.prod(shape)
    if dtype.kind == "b":
        return (random.random(size) < 0.5).reshape(shape)
    if dtype.kind == "c":
        parts = values(seed, (2 * size,), f"f{dtype.itemsize // 2}")
        return parts.view(dtype).reshape(shape)
    if dtype.kind == "f":
        flat = random.uniform(-9, 9, size).astype(dtype)
        edges = (*SPECIAL_FLOATS, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal)
    else:
        flat = random.integers(-9 if dtype.kind == "i" else 0, 10, size, dtype)
        edges = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if seed % 2:
        chosen = random.random(size) < 0.15
        flat[chosen] = random.choice(np.array(edges, dtype), chosen.sum())
    return flat.reshape(shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def read_only(array):
    array.flags.writeable = False
    return array


@st.composite
def small_shapes(draw, extents):
    rank = draw(st.sampled_from((2, 1, 2, 1, 3, 2, 3, 0)))
    shape = [draw(st.sampled_from(extents)) for _ in range(rank)]
    if math.prod(shape) > SMALL_SIZE_LIMIT:
        shape[draw(st.integers(0, rank - 1))] = 2
    if shape and draw(st.sampled_from(range(16))) == 7:
        shape[draw(st.integers(0, rank - 1))] = 0
    return tuple(shape)


@st.composite
def array_sources(draw, shape):
    """An expression for an array of this shape, in some layout."""
    seed, dtype = draw(st.integers(0, 99)), draw(dtypes)

    def filled(extents):
        return f"values({seed}, {tuple(extents)}, {dtype!r})"

    def each_axis(index):
        return ", ".join([index] * len(shape)) or "..."

    layouts = (
        *[filled(shape)] * 3,
        f"{filled(shape[::-1])}.T",
        f"{filled(2 * extent for extent in shape)}[{each_axis('::2')}]",
        f"{filled(extent + 2 for extent in shape)}[{each_axis('1:-1')}]",
        f"{filled(shape)}[{each_axis('::-1')}]",
        f"swapped({filled(shape)})",
        f"read_only({filled(shape)})",
        f"np.broadcast_to({filled(shape[1:])}, {shape})",
    )
    return draw(st.sampled_from(layouts))


@st.composite
def overlapping_sources(draw, shape):
    """An expression for one of several windows on `shared`, whose extents are each two larger."""
    starts = [draw(st.integers(0, 2)) for _ in shape]
    window = ", ".join(f"{start}:{start + n}" for start, n in zip(starts, shape, strict=True))
    return f"shared[{window or '...'}]" + draw(st.sampled_from(("", "", ".T", "[..., ::-1]")))


@st.composite
def argument_sources(draw, large):
    """Return assignments that make the arguments, and the arguments' names."""
    if large:
        shapes = st.just(draw(st.sampled_from(LARGE_SHAPES)))
    else:
        # Few distinct extents make it likely that arrays broadcast together.
        wide = [extent for extent in EXTENTS if extent > 8]
        shapes = small_shapes([draw(st.sampled_from(EXTENTS)), draw(st.sampled_from(wide))])
    lines, sources = [], [draw(array_sources(draw(shapes))) for _ in range(draw(st.integers(1, 2)))]
    if draw(st.booleans()):
        shape = draw(shapes) or (1,)
        padded = tuple(extent + 2 for extent in shape)
        lines.append(f"shared = values({draw(st.integers(0, 99))}, {padded}, {draw(dtypes)!r})")
        sources[1:] = [draw(overlapping_sources(shape)) for _ in range(2)]
    names = [f"a{number}" for number in range(len(sources))]
    lines += [f"{name} = {source}" for name, source in zip(names, sources, strict=True)]
    lines.append(f"factor = {draw(st.sampled_from((0.1, -2.5, 3.0, 1e-3)))}")
    lines.append(f"count = {draw(st.sampled_from((3, 1, 0, -2, 100)))}")
    return lines, [*names, "factor", "count"]
