"""Past each limit of docs/limits.md, every door refuses clearly, in little time and memory."""

import re
import resource
import struct
import tempfile
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from processes import IS_FULL, cap_memory, isolated, marks

import anabranch as ab
from anabranch._native import limits
from anabranch.program import saving
from sources import function_from

pytestmark = marks
X = np.arange(3.0)


def capped(megabytes, seconds):
    """The system ends the process once it has had that much more CPU time."""
    ab.jit(lambda x: x + 1)(X)
    cap_memory(megabytes << 20)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + seconds + 1, -1))


@contextmanager
def refused(message):
    start = time.process_time()
    with pytest.raises(ab.Error, match=message) as caught:
        yield
    assert not isinstance(caught.value, MemoryError)
    print(f"{time.process_time() - start:.3f} s: {str(caught.value)[-150:]}")


def strictly(body, *arguments):
    ab.jit(function_from(f"def program(x):\n{body}"), strict=True)(*arguments or [X.copy()])


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = set(re.findall(r"\| ([\d,]+) \|", page))
    assert {f"{getattr(limits, name):,}" for name in limits.__all__} <= stated


@isolated()
def test_jit():
    capped(400, 60 if IS_FULL else 20)
    with refused("more than 100,000 operations"):
        strictly(" seen = []\n for i in range(10**12):\n  seen.append(x * i)")
    with refused("more than 100,000 operations"):
        strictly(" return [x + i * j for i in range(1000) for j in range(1000)]")
    with refused("more than 400,000 nodes"):
        strictly(" return [np.stack([x] * 100) for _ in range(10_000)]")
    with refused("no end in sight after 25,000 operations"):
        strictly(" seen = []\n while True:\n  seen.append(x)")
    with refused("no end in sight after 25,000 operations"):
        strictly(" seen = []\n for i in range(10**9):\n  seen.append(x)\n  if i < 0: break")
    with refused("too many items"):
        strictly(" return x[0] + x[1]", [X] * 1_000_000)
    with refused("dimension"):
        strictly(" return x[(None,) * 64]")

    def descend(x):
        return ab.cond(x[0] > 0, descend, lambda x: x, x - 1)

    with refused("nest more than 64 deep"):
        ab.jit(descend, strict=True)(X)

    def doubling(x, depth=60):
        return doubling(x, depth - 1) + doubling(x, depth - 1) if depth else x

    if IS_FULL:  # Nothing foretells its size, so it spends the whole budget.
        with refused("more than 100,000 operations"):
            ab.jit(doubling, strict=True)(X)


def test_a_loop_that_may_stop_has_the_whole_budget_if_all_its_items_fit():
    body = " seen = []\n for i in range(30_000):\n  seen.append(i)\n  if i < 0: break"
    strictly(body)


def test_all_the_axes_that_numpy_has():
    x = np.arange(8.0).reshape(2, *[1] * 61, 2, 2)
    result = ab.jit(lambda x: (x + x.T).sum(axis=63).cumsum(axis=62), strict=True)(x)
    np.testing.assert_array_equal(result, (x + x.T).sum(axis=63).cumsum(axis=62))


def nested(depth):
    return "graph g() {" + "%n = If() with then() {" * depth + "return () }" * (depth + 1)


def declared(shape):
    return f"graph g(%x) {{ %x = Data() -> (float32[{shape}]) return (%x) }}"


def with_attribute(value):
    return f"graph g() {{ %n = NoOp() [it={value}] return () }}"


TEXTS = {
    "subgraphs may nest at most 128 deep": nested(100_000),
    "lists may nest at most 32 deep": with_attribute("(" * 100_000),
    "a dimension may nest at most 100 deep": declared("(" * 100_000),
    "too many terms": declared("*".join(["(a + b + c)"] * 1000)),
    "at most 64 axes, not 65": declared(", ".join("1" * 65)),
    "at most 64 axes, not 66": with_attribute(f"int8[{', '.join('1' * 66)}]{{0}}"),
    "1000000000000 elements, but 1 are given": with_attribute("int8[1000000000000]{0}"),
    "above 65535": "graph g() { %n = NoOp() return (%n:65536) }",
}


def saved(text):
    body = text.encode() + bytes(-(len(text) + 40) % 64)
    header = struct.pack("<12sIQQI", saving.MAGIC, 1, len(text), 0, zlib.crc32(body))
    return header + struct.pack("<I", zlib.crc32(header)) + body


@isolated()
def test_graphs_and_texts_and_saved_files():
    capped(600, 10)
    with tempfile.TemporaryDirectory() as folder:
        for message, text in TEXTS.items():
            with refused(rf"line 1, column \d+: .*{message}"):
                ab.Graph.parse(text)
            (path := Path(folder, "saved")).write_bytes(saved(text))
            with refused(message):
                ab.load(path)
    graph = ab.Graph.parse(nested(128))
    assert ab.Graph.parse(str(graph)) == graph.copy()
    with refused("at most 30000000 nodes"):
        graph.add_many(limits.MOST_NODES, "NoOp")
    with refused("30000000"):
        graph.add_many(10**18, "NoOp")
    with refused("300,000,000"):
        graph.add_many(2, "NoOp", np.broadcast_to([0, 1], (limits.MOST_EDGES + 1, 2)))
    with refused("at most 64 axes"):
        graph.input("x", (1,) * 65)
    with refused("65536"):
        graph.add("Many", outputs=limits.MOST_OUTPUTS + 1)
    graph.add_many(limits.MOST_COMPILED_NODES - 127, "NoOp")
    with refused("at most 2,000,000 nodes, not 2,000,001"):
        ab.compile(graph)


@isolated()
def test_the_recorder_and_the_planners():
    capped(200, 10)
    with refused("at most 64 axes"):
        ab.Recorder().block((1,) * 65)
    with refused("30,?000,?000"):
        ab.plan.toposort(limits.MOST_NODES + 1, [])
    with refused("300,000,000"):
        ab.plan.toposort(2, np.broadcast_to([0, 1], (limits.MOST_EDGES + 1, 2)))
    with refused("30,000,000"):
        ab.plan.pack(*[np.broadcast_to(1, limits.MOST_NODES + 1)] * 3)


@pytest.mark.skipif(not IS_FULL, reason="takes 4 GB")
@isolated()
def test_the_most_ops_in_a_recorder():
    recorder = ab.Recorder()
    for _ in range(limits.MOST_NODES):
        recorder.add(print)
    with refused("at most 30000000 ops"):
        recorder.add(print)


def test_onnx():
    pytest.importorskip("onnx")
    isolated()(refuse_onnx_models)()


def refuse_onnx_models():
    from onnx.parser import parse_model

    def model(main, body, count, shape="3"):
        head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
        functions = (
            f"{head} f{it} <g> (x) => (y) {{ {body.replace('NEXT', f'own.f{it + 1}')} }}"
            for it in range(count)
        )
        return parse_model(f"""<ir_version: 10, opset_import: ["": 18, "own": 1]>
            main (float[{shape}] x) => (float[] y) {{ {main} }} {" ".join(functions)}""")

    ab.compile(model("y = Neg(x)", "", 0))
    capped(300, 10)
    with refused("at most 2,000,000 nodes"):
        ab.compile(model("y = own.f0(x)", "t = NEXT(x) y = NEXT(t)", 40))
    twice = "z = If <then_branch: graph = @g, else_branch: graph = @g> (x)"
    leaf = "y = own.f0 <g = leaf () => (z) { z = Neg(x) }> (x)"
    with refused("at most 2,000,000 nodes"):
        ab.compile(model(leaf, f"y = NEXT <g = both () => (z) {{ {twice} }}> (x)", 40))
    with refused("nest over 64 deep"):
        ab.compile(model("y = own.f0(x)", "y = NEXT(x)", 5000))
    with refused("at most 64 axes"):
        ab.compile(model("y = Neg(x)", "", 0, ",".join("1" * 65)))
