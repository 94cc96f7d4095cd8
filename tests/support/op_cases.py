"""Shapes and attributes for the built-in ops, mostly valid and sometimes not."""

from hypothesis import strategies as st

from anabranch import ops

DTYPES = list(dict.fromkeys(ops.DTYPE_NAMES.values()))
GRAPH_OPS = [name for name, op in ops.BUILT_IN.items() if op.rule is not None]

extents = st.sampled_from([2, 3, 1, 4, 0])
shapes = st.lists(extents, max_size=3).map(tuple)


@st.composite
def like(draw, shape):
    """A shape that often equals this one or broadcasts with it."""
    changed = [draw(st.sampled_from([n, n, n, 1, 3])) for n in shape]
    return draw(st.sampled_from([shape, tuple(changed), tuple(changed[1:]), (1, *changed)]))


@st.composite
def shapes_for(draw, name):
    if name == "convolution":
        channels = st.sampled_from([1, 2, 0])
        image = draw(st.tuples(extents, channels, st.integers(0, 9)))
        return [image, draw(st.tuples(extents, st.just(image[1]) | channels, extents) | shapes)]
    fewest, most = ops.find(name).inputs
    first = draw(shapes)
    count = draw(st.integers(fewest, most or 3))
    others = like(first[::-1] if name == "matmul" else first)
    return [first, *(draw(others) for _ in range(count - 1))]


@st.composite
def attributes_for(draw, name, input_shapes):
    op, shape = ops.find(name), input_shapes[0]
    rank = len(shape)
    axis = st.sampled_from([*range(rank), *range(-1, -rank - 2, -1), rank])
    several = st.lists(axis, max_size=rank).map(tuple)
    count = draw(st.integers(0, rank))

    def per_axis(entries):
        return st.none() | st.lists(entries, min_size=count, max_size=count).map(tuple)

    bound = st.none() | st.integers(-5, 5)
    takes_several = op.rule[0] in ("reduce", "extremum", "squeeze", "expand_dims")
    choices = {
        "axis": axis | several if takes_several else axis,
        "keepdims": st.booleans(),
        "dtype": st.sampled_from(DTYPES),
        "shape": like(shape),
        "axes": per_axis(axis) if name == "slice" else st.permutations(range(rank)) | several,
        "starts": per_axis(bound),
        "stops": per_axis(bound),
        "steps": per_axis(st.sampled_from([1, -1, 2, -2, 3, None, 0])),
        "strides": st.sampled_from([(1,), (2,), (3,), (0,), (1, 1)]),
        "dilations": st.sampled_from([(1,), (2,), None]),
        "pads": st.tuples(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 2, -1]))),
        "groups": st.sampled_from([1, 1, 2, 0]),
    }
    if name == "reshape":
        choices["shape"] |= st.sampled_from(
            [(-1,), shape[::-1], (2, -1), (-1, *shape[1:]), (-1, -1)]
        )
    present = [*op.required, *(it for it in op.defaults if draw(st.integers(0, 3)) != 3)]
    return {it: draw(choices[it]) for it in present}
