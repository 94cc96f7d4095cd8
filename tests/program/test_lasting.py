"""What an earlier release pickled or printed still opens. The files in `saved` never change.

A new version of a format adds files beside them.
"""

import importlib
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_saving import X, check, model

import anabranch as ab
from anabranch import _pickles

SAVED = Path(__file__).parent / "saved"
PUBLIC = ("anabranch", *(f"anabranch.{it}" for it in ("mpi", "onnx", "plan", "scopes", "types")))
SCRIPT = """
import pickle, sys
import anabranch as ab

@ab.jit
def halve(x):
    return x / 2
"""


def scale(x, *, by=2):
    return x * by


def examples():
    """`version-1.pickles` was made of these."""
    op = ab.register_op("lasting.scale", scale, infer="elementwise", cost=3)
    graph = ab.Graph()
    graph.outputs = [graph.add(op.name, [graph.input("x")], attributes={"by": 3})]
    program, feeds = ab.compile(model(), threads=1), {"x": X, "flag": True}
    with pytest.raises(MemoryError) as caught:
        ab.plan.schedule(1, [], [8], memory_limit=1)
    return {
        "function": ab.jit(scale, strict=True, cache_size=5),
        "op": op,
        "graph": model(),
        "program": program,
        "program with an op": ab.compile(graph),
        "report": program.explain(feeds),
        "profile": ab.compile(model()).profile(feeds, runs=1, warm_up=0),
        "cache": program.cache_info(),
        "error": caught.value,
        "packing": ab.plan.pack([0, 0], [1, 1], [3, 4]),
        "schedule": ab.plan.schedule(2, [(0, 1)], [8, 8]),
    }


def assert_usable(found):
    assert found["function"](X, by=3).tolist() == (3 * X).tolist()
    assert found["function"].cache_info().max_size == 5
    assert (found["op"].name, found["op"](4)) == ("lasting.scale", 8)
    check(ab.compile(found["graph"]))
    check(found["program"])
    assert found["program with an op"].run({"x": X})[0].tolist() == (3 * X).tolist()
    assert str(found["report"]).startswith("plan of naïve") and "net/y" in found["report"].to_html()
    assert found["profile"].total("matmul") > 0 and found["cache"].misses == 1
    error = found["error"]
    assert isinstance(error, ab.Error) and isinstance(error, MemoryError) and error.needed >= 8
    assert found["packing"].size == 7 and found["schedule"].order.tolist() == [0, 1]


def test_the_pickles_of_version_1():
    assert_usable(pickle.loads((SAVED / "version-1.pickles").read_bytes()))


def test_the_pickles_of_today():
    assert_usable(pickle.loads(pickle.dumps(examples())))


def test_a_pickled_function_of_a_script():
    script = f"{SCRIPT}assert pickle.load(sys.stdin.buffer) is halve"
    contents = (SAVED / "version-1-script.pickles").read_bytes()
    subprocess.run([sys.executable, "-c", script], input=contents, check=True)


def test_the_text_of_version_1():
    check(ab.compile(ab.Graph.parse((SAVED / "version-1.txt").read_text(encoding="utf-8"))))


def test_pickles_name_nothing_private_but_restore():
    names = {it for op, it, _ in pickletools.genops(pickle.dumps(examples(), 2)) if op.code == "c"}
    ours = {it for it in names if it.startswith("anabranch")}
    assert {it for it in ours if it.split()[0] not in PUBLIC} == {"anabranch._pickles restore"}


@pytest.mark.parametrize("home", PUBLIC)
def test_public_names_are_pickled_as_such(home):
    """A function that travels whole takes along those that it uses."""
    if home == "anabranch.onnx":
        pytest.importorskip("onnx")
    module = importlib.import_module(home)
    for value in filter(callable, (getattr(module, name) for name in module.__all__)):
        assert value.__module__ == home, value
        assert pickle.loads(pickle.dumps(value)) is value


def test_a_newer_pickle_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_pickles, "VERSION", _pickles.VERSION + 1)
        contents = [pickle.dumps(it) for it in (ab.jit(np.sin), model(), ab.compile(model()))]
    for each in contents:
        with pytest.raises(ab.Error, match=r"the pickle has format version .* upgrade it"):
            pickle.loads(each)
