"""`Program.save`, `ab.load`, and pickles of programs."""

import os
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anabranch as ab

VERSION_1 = Path(__file__).parent / "saved" / "version-1.anabranch"
"""It was written from `model()`. Every later release must open it, so it never changes."""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model():
    graph = ab.Graph("naïve")
    x, flag = graph.input("x", ("n", 3), np.float32), graph.input("flag", (), bool)
    w = graph.constant(np.arange(9, dtype=np.float32).reshape(3, 3) - 4)
    calls = graph.variable(np.array([10], np.int64), name="calls")
    y = graph.add("matmul", [graph.add("matmul", [x, w]), graph.constant(w.value)], name="net/y")
    choice = graph.add("If", [flag, y])
    for role, op in (("if_true", "absolute"), ("if_false", "negative")):
        branch = choice.add_subgraph(role)
        branch.outputs = [branch.add(op, [branch.input("value")])]
    total = graph.add("sum", [choice], attributes={"axis": [1], "note": b"\0\xff"})
    graph.outputs = [total, graph.add("assign_add", [calls, graph.constant(1)])]
    return graph


def check(program, calls=10):
    w = np.arange(9, dtype=np.float32).reshape(3, 3) - 4
    for turn, function in enumerate((np.negative, np.abs)):
        total, count = program.run({"x": X, "flag": bool(turn)})
        assert_array_equal(total, function(X @ w @ w).sum(axis=1), strict=True)
        assert count.tolist() == [calls + turn + 1]


def test_the_first_format_opens():
    check(ab.load(VERSION_1))


def test_a_program_comes_back_with_its_variables_as_they_are_now(tmp_path):
    graph, path = model(), tmp_path / "model.anabranch"
    check(program := ab.compile(graph))
    graph.outputs = []
    program.save(path)
    contents = path.read_bytes()
    check(loaded := ab.load(path, threads=1), calls=12)
    assert path.read_bytes() == contents
    loaded.save(path)  # Over the file that it maps.
    check(loaded, calls=14)
    check(ab.load(str(path)), calls=14)
    assert os.listdir(tmp_path) == [path.name]


def big_model():
    graph = ab.Graph()
    weights = graph.constant(np.arange(1 << 20, dtype=np.float32))
    graph.outputs = [graph.add("take", [graph.constant(weights.value), graph.input("i")])]
    graph.outputs += (graph.add("size", [weights]),)
    return graph


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's list of maps")
def test_weights_are_stored_once_and_mapped(tmp_path):
    ab.compile(big_model()).save(path := tmp_path / "big")
    assert path.stat().st_size < (4 << 20) + 1024
    program = ab.load(path)
    assert program.run({"i": np.array([-1])})[0] == (1 << 20) - 1
    (line,) = (it for it in Path("/proc/self/maps").read_text().splitlines() if str(path) in it)
    start, end = (int(it, 16) for it in line.split()[0].split("-"))
    assert all(start < it.value.ctypes.data < end for it in program._graph.nodes("Const"))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ab.Error, match=r"cannot write .*No space left"):
        ab.compile(model()).save(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["model"]


def refusal(tmp_path, contents):
    (tmp_path / "bad").write_bytes(contents)
    with pytest.raises(ValueError, match="bad") as caught:
        ab.load(tmp_path / "bad")
    assert isinstance(caught.value, ab.Error)
    return str(caught.value)


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    contents = VERSION_1.read_bytes()
    assert "is damaged" in refusal(tmp_path, contents + b"\0")
    assert "not a saved program" in refusal(tmp_path, b"")
    for at in range(1, len(contents)):
        assert "cut short" in refusal(tmp_path, contents[:at])
        changed = contents[:at] + bytes([contents[at] ^ 4]) + contents[at + 1 :]
        assert ("damaged" if at >= 12 else "not a saved program") in refusal(tmp_path, changed)


def by_the_manual(text, data=b"", version=1):
    body = text + bytes(-(40 + len(text)) % 64) + data
    header = struct.pack(
        "<12sIQQI", b"\x89ANABRANCH\r\n", version, len(text), len(data), zlib.crc32(body)
    )
    return header + struct.pack("<I", zlib.crc32(header)) + body


def test_a_file_written_from_the_manual(tmp_path):
    text = b"graph g() {\n%%c = Const() [value=int16[%d]@%d]\nreturn(%%c)\n}"
    (tmp_path / "good").write_bytes(by_the_manual(text % (2, 0), b"\1\0\0\1"))
    assert ab.load(tmp_path / "good").run()[0].tolist() == [1, 256]
    assert "version 2, and this release" in refusal(tmp_path, by_the_manual(b"", version=2))
    for count, offset in ((3, 0), (1, 2), (2, 2**62), (2**61, 0)):
        assert "out of place" in refusal(tmp_path, by_the_manual(text % (count, offset), bytes(4)))
    assert "damaged" in refusal(tmp_path, by_the_manual(b"\xff"))


def test_variables_that_overlap_are_not_torn_apart(tmp_path):
    def program(*arrays):
        graph = ab.Graph()
        graph.outputs = [graph.variable(it, name=f"v{at}") for at, it in enumerate(arrays)]
        return ab.compile(graph)

    base = np.arange(8.0)
    even, odd = base[::2], base[:0:-2]
    copy = pickle.loads(pickle.dumps(program(even, odd, even)))
    assert_array_equal(copy.run(), [even, odd, even])
    overlapping = program(even, odd, base[3:3], base[4:5])
    for write in (pickle.dumps, lambda it: it.save(tmp_path / "file")):
        with pytest.raises(ab.Error, match="'v0' and 'v3' overlap"):
            write(overlapping)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot read"):
        ab.load(tmp_path / "absent")


def test_pickled_programs_with_variables_are_independent():
    data = pickle.dumps(ab.compile(model(), threads=1))
    check(pickle.loads(data))
    check(pickle.loads(data))


def test_pickled_programs_without_state_compile_once():
    data = pickle.dumps(ab.compile(big_model()))
    for index in (3, 4):
        assert pickle.loads(data).run({"i": np.array([index])})[0] == index
    assert pickle.loads(data).cache_info().misses == 1
