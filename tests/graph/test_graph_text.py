"""The text form: what is written comes back, and anything else gets an error with a place."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import anabranch as ab
from anabranch.ops import DTYPE_NAMES
from graph_checks import parse, refused

DTYPES = [np.dtype(name) for name in sorted(DTYPE_NAMES.values())]
words = st.text(max_size=4) | st.sampled_from(["return", "with", "min", "A_1", "a:1", "nan", "#"])


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2))
    size = dtype.itemsize * int(np.prod(shape))
    return np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype).reshape(shape).copy()


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | words
values = st.recursive(
    scalars | st.binary(max_size=3) | st.sampled_from(DTYPES) | tensors(),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)


def bits(value):
    if isinstance(value, tuple):
        return [bits(item) for item in value]
    if isinstance(value, float | np.ndarray):
        return type(value), np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes()
    return type(value), value


@given(st.lists(words, min_size=6, max_size=6), values, tensors())
def test_any_name_and_value_comes_back(names, value, state):
    title, op, name, key, role, layout = names
    g = ab.Graph(title)
    g.attributes[key] = value
    node = g.add(op, name=name, attributes={key: value})
    node.declare_layouts(outputs=[None, layout])
    sub = node.add_subgraph(role)
    sub.outputs = [sub.variable(state, name=name), g.variable(state)]
    back = ab.Graph.parse(str(g))
    assert back == g and str(back) == str(g)
    assert (back.name, back[name].op, list(back[name].subgraphs)) == (title, op, [role])
    assert bits(back.attributes[key]) == bits(back[name].attributes[key]) == bits(value)
    inner, outer = (port.node.value for port in back[name].subgraphs[role].outputs)
    assert inner is outer and inner.flags.writeable and bits(inner) == bits(state)


def test_every_float16_comes_back_and_others_round_as_in_numpy():
    every = np.arange(2**16, dtype=np.uint16)
    g = ab.Graph()
    g.constant(every.view(np.float16), name="k")
    assert np.array_equal(ab.Graph.parse(str(g))["k"].value.view(np.uint16), every)
    finite = every[:0x7C00].view(np.float16).astype(float)
    between = np.r_[(finite[1:] + finite[:-1]) / 2, 65519.9, 65520, 1e300, 1e-300, -0.1]
    text = f"float16[{len(between)}]{{{', '.join(map(str, between))}}}"
    with np.errstate(over="ignore"):
        assert bits(parse(f"%k = Const() [value={text}]")["k"].value) == bits(between.astype("f2"))


def test_a_shared_constant_is_written_once_and_stays_shared():
    g = ab.Graph()
    g.constant(g.constant([1234], name="a").value, name="b")
    back = ab.Graph.parse(str(g))
    assert str(g).count("1234") == 1 and np.shares_memory(back["a"].value, back["b"].value)


dimensions = st.recursive(
    st.sampled_from(["n", "m", "k", "1", "2", "6"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({}+{})",
                "({}-{})",
                "{}*{}",
                "({}*{})",
                "-{}//3",
                "({})//2",
                "min({},{})",
                "max({},{})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(dimensions)
def test_dimensions_keep_their_value_and_their_form(text):
    g = ab.Graph()
    g.input("first", ("n", "k", "m"))
    (written,) = g.input("x", (text + " + 100000",)).shape
    for symbols in ({"n": 7, "m": 3, "k": 12}, {"n": 0, "m": 5, "k": 1}):
        assert eval(str(written), symbols) == eval(text, symbols) + 100000
    assert ab.Graph().input("x", (written,)).shape == (written,)


SAMPLE = r"""graph "a net"(%x) [v=(1, -2.5e3, "é\n\u{7}", hex"00ff", int8, none)] {
  %x = Data() -> (float32[2*n + 1, ?, "any name"])  # a comment
  %w = Variable() state $0=complex64[1]{(nan, -0.0)}
  %y = If(%x, ?) after(%w:0) layouts(NCHW, ?)() with if_true() {
    %v = Variable() [k=$1=bool[2]{true, false}, l=$1] state $0
    return(^%x, %v) after(%v)
  }
  return(%y:1)
}"""


def test_text_cut_anywhere_gets_an_error_with_a_place():
    ab.Graph.parse(SAMPLE)
    for length in range(len(SAMPLE)):
        with refused(ValueError, r"^line \d+, column \d+: "):
            ab.Graph.parse(SAMPLE[:length])


def test_damaged_text_gets_an_error_or_is_another_graph():
    random = np.random.default_rng(0)
    pieces = re.findall(r"\w+|\s+|.", SAMPLE)
    accepted = 0
    for _ in range(5000):
        damaged = list(pieces)
        at, source = random.integers(len(pieces), size=2)
        damaged[at : at + random.integers(3)] = pieces[source : source + random.integers(3)]
        try:
            g = ab.Graph.parse("".join(damaged))
        except ab.Error as error:
            assert re.match(r"line \d+, column \d+: ", str(error))
        else:
            accepted += 1
            assert ab.Graph.parse(str(g)) == g
    assert 100 < accepted < 4000


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ('%"é" = A(%b)', 10, "no node 'b'"),
        ("%a = A(^%a)", 8, "no graph that far out"),
        ("%a = A() %a = B()", 10, "already"),
        ("%a = A(%a:99999999999)", 11, "above"),
        ("%a = A() [k=1, k=2]", 16, "twice"),
        ("%a = A() [k=9223372036854775808]", 13, "64 bits"),
        ("%a = A() [k=int8[1]{128}]", 21, "a value of int8"),
        ("%a = A() [k=int8[1000000000000]{1}]", 17, "1000000000000 elements, but 1"),
        ("%a = A() [k=int8[0, 4294967296, 4294967296]{}]", 17, "no array can have"),
        ('%a = A() [k=hex"0"]', 13, "hexadecimal"),
        (r'%a = A() [k="\u{d800}"]', 14, "escape"),
        ("%a = A() state $3", 16, "not defined"),
        ("%a = A() -> (int8[-1])", 19, "negative"),
        ("%a = A() [k=" + "(" * 100_000, 45, "32 deep"),
        ("%a = A() -> (int8[" + "(" * 100_000, 120, "at most 100 deep"),
        ("%a = A() with f() {" * 100_000, 19 * 128 + 15, "128 deep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_give_line_and_column(line, column, message):
    with refused(ValueError, f"^line 2, column {column}: .*{message}"):
        parse(line)
