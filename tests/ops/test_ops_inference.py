"""The built-in ops' rules give the types that NumPy really gives, and refuse what it refuses."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anabranch import ops
from anabranch.codegen.llvm.elementwise import SCIPY_SPECIAL
from op_cases import DTYPES, GRAPH_OPS, attributes_for, shapes_for

REFUSED = "refused"


def inferred(name, types, attributes):
    try:
        (result,) = ops.table().infer(name, types, attributes)
    except ValueError:
        return REFUSED
    return result


def actual(name, types, attributes):
    op = ops.find(name)
    arrays = [np.zeros(shape, dtype) for dtype, shape in types]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = op.reference(*arrays, **(op.defaults | attributes))
    except (TypeError, ValueError, IndexError):
        return REFUSED
    return result.dtype.name, result.shape


def is_stricter_than_numpy(name, dtypes):
    """NumPy would store any value, and index by booleans or by uint64."""
    op = ops.find(name)
    if op.rule[1] == "indexed" and (dtypes[1] == "bool" or not np.can_cast(dtypes[1], np.int64)):
        return True
    stores = op.kind == "scatter" or op.writes
    return bool(stores) and np.result_type(dtypes[-1], dtypes[0]).kind != np.dtype(dtypes[0]).kind


@pytest.mark.parametrize("name", GRAPH_OPS)
def test_every_combination_of_dtypes(name):
    if name in SCIPY_SPECIAL:
        pytest.importorskip("scipy")
    op = ops.find(name)
    count = op.inputs[1] or 3
    attributes = {it: {"dtype": "int16", "shape": (1,), "axis": 0}[it] for it in op.required}
    for dtypes in itertools.product(DTYPES, repeat=count):
        types = [(dtype, (1, 1, 1) if name == "convolution" else (1,)) for dtype in dtypes]
        is_left_out = name in SCIPY_SPECIAL and dtypes[0].startswith("complex")
        refused = is_left_out or is_stricter_than_numpy(name, dtypes)
        expected = REFUSED if refused else actual(name, types, attributes)
        assert inferred(name, types, attributes) == expected, dtypes


def one_op_per_shape_rule():
    return list({ops.find(name).rule[0]: name for name in GRAPH_OPS}.values())


@st.composite
def nodes(draw, name):
    shapes = draw(shapes_for(name))
    dtypes = ["int64"] * len(shapes)
    return list(zip(dtypes, shapes, strict=True)), draw(attributes_for(name, shapes))


@pytest.mark.parametrize("name", one_op_per_shape_rule())
@settings(max_examples=settings.default.max_examples * 2 // 5)
@given(data=st.data())
def test_shapes(name, data):
    types, attributes = data.draw(nodes(name))
    result, expected = inferred(name, types, attributes), actual(name, types, attributes)
    op = ops.find(name)
    if expected == REFUSED and op.kind in ("gather", "scatter") and 0 in types[0][1]:
        return  # Only the indices' values are wrong.
    if result == REFUSED and expected != REFUSED:
        # NumPy lets an array without axes pass for one with an axis, and drops leading axes of a
        # value that it stores.
        ranks = [len(shape) for _, shape in types]
        assert ranks[0] == 0 or ((op.writes or op.kind == "scatter") and ranks[-1] > ranks[0])
        return
    assert result == expected

    # Knowing less never gives a different answer, nor refuses what is right.
    hidden = [
        data.draw(
            st.tuples(
                st.sampled_from([dtype, None]),
                st.none() | st.tuples(*(st.sampled_from([n, None]) for n in shape)),
            )
        )
        for dtype, shape in types
    ]
    if expected != REFUSED and (name != "squeeze" or attributes.get("axis") is not None):
        dtype, shape = inferred(name, hidden, attributes)
        assert dtype in (None, expected[0])
        if shape is not None:
            assert all(
                type(a) is not int or a == b for a, b in zip(shape, expected[1], strict=True)
            )


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "message"),
    [
        ("add", [(2,)], {}, "takes 2 inputs, not 1"),
        ("add", [(2,), (3,)], {}, r"\(2,\) and \(3,\) do not broadcast"),
        ("sum", [(2,)], {"keepdim": True}, "no attribute 'keepdim'; it takes axis, keepdims"),
        ("sum", [(2,)], {"dtype": "int8"}, "no attribute 'dtype'"),
        ("sum", [(2,)], {"axis": "0"}, "'axis' must be"),
        ("reshape", [(2,)], {}, "needs the attribute 'shape'"),
        ("reshape", [(2**62, 2**62)], {"shape": [-1]}, "too large"),
        ("reshape", [(1,)], {"shape": [1] * 65}, "more than 64 axes"),
        ("concatenate", [(2**62,)] * 2, {}, "too large"),
        ("sum", [(2,)], {"axis": -(2**63)}, "out of bounds"),
        ("ir.copy", [(2,)], {}, "primitive"),
    ],
)
def test_a_refusal_names_the_cause(name, shapes, attributes, message):
    with pytest.raises(ValueError, match=message):
        ops.table().infer(name, [("float32", shape) for shape in shapes], attributes)


@pytest.mark.parametrize("bounds", list(itertools.product([-(2**63), 2**63 - 1], repeat=3)))
def test_extreme_slices(bounds):
    attributes = dict(zip(("starts", "stops", "steps"), bounds, strict=True))
    length = len(range(5)[slice(*bounds)])
    assert inferred("slice", [("bool", (5,))], attributes) == ("bool", (length,))


def test_notes_on_a_node_are_left_alone():
    assert inferred("exp", [("int8", (2,))], {"stream": "copy"}) == ("float16", (2,))
