"""Bad models and bad feeds get one error that names the cause."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import pytest
from hypothesis import settings
from onnx_cases import dense_layer, model, numbers, with_external_data

import anabranch as ab

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"


@contextmanager
def refused(kind, message):
    with pytest.raises(kind, match=message) as caught:
        yield
    assert isinstance(caught.value, ab.Error)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"hello, world\n", "is not an ONNX model"),
        (b"PK\x03\x04" + bytes(99), "zip archive"),
        (b"<!DOCTYPE html>", "web page"),
        (POINTER, "Git LFS pointer.*git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, contents, message):
    (path := tmp_path / "bad.onnx").write_bytes(contents)
    with refused(ValueError, f"bad.onnx.*{message}"):
        ab.compile(path)


def test_a_file_that_is_cut_anywhere(tmp_path):
    data = dense_layer().SerializeToString()
    for size in (*range(1, 40), len(data) // 2, *range(len(data) - 40, len(data))):
        (path := tmp_path / "cut.onnx").write_bytes(data[:size])
        with refused(ValueError, "cut short"):
            ab.compile(path)


def test_what_is_not_a_file(tmp_path):
    with refused(FileNotFoundError, "nothing.onnx"):
        ab.compile(tmp_path / "nothing.onnx")
    with refused(IsADirectoryError, "folder"):
        ab.compile(tmp_path)
    with refused(TypeError, "not bytes"):
        ab.compile(b"\x08")


@pytest.mark.generated
def test_a_damaged_file_runs_or_raises_an_error(tmp_path):
    data = model("""g (float[n, 2] x) => (float[] y) <float[2] w = {1, 2}, int64[1] s = {-1}> {
        [first] a = LeakyRelu<alpha = 0.5>(x)
        p = Constant<value = bool {1}>()
        y = If<then_branch = t () => (float[] b) { c = Mul(a, w)  b = Reshape(c, s) },
               else_branch = e () => (float[] d) { d = Neg(a) }>(p)
    }""").SerializeToString()
    rng, survivors = np.random.default_rng(0), 0
    for _ in range(settings().max_examples * 4):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 8, 16, 255, rng.integers(256)])
        (path := tmp_path / "damaged.onnx").write_bytes(damaged)
        with suppress(ab.Error):
            ab.compile(path).run({"x": numbers(1, 2)})
            survivors += 1
    assert 0 < survivors < settings().max_examples * 2


def test_external_data_that_is_missing_short_or_a_pointer(tmp_path):
    path, data = with_external_data(tmp_path, "w.bin"), tmp_path / "w.bin"
    with refused(ValueError, "tensor 'w'.*w.bin.*pass the model's path"):
        ab.compile(onnx.load(path, load_external_data=False))
    for contents, message in (
        (bytes(9), "needs bytes 0 to 8,192.*has 9"),
        (b"", "has 0"),
        (POINTER, "LFS"),
    ):
        data.write_bytes(contents)
        with refused(ValueError, f"tensor 'w'.*{message}"):
            ab.compile(path)
    data.unlink()
    data.symlink_to(data)
    with refused(Exception, "tensor 'w'.*w.bin"):
        ab.compile(path)
    data.unlink()
    with refused(FileNotFoundError, "tensor 'w'.*w.bin' is missing"):
        ab.compile(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_outside_the_folder(tmp_path, way):
    source = onnx.load(with_external_data(tmp_path, "w.bin"), load_external_data=False)
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)
    source.graph.initializer[0].external_data[0].value = {
        "parent": "../w.bin",
        "absolute": str(tmp_path / "w.bin"),
        "link": "link.bin",
        "linked folder": "up/w.bin",
    }[way]
    (path := folder / "model.onnx").write_bytes(source.SerializeToString())
    with refused(PermissionError, "outside the model's folder"):
        ab.compile(path)


def test_a_tensor_whose_size_disagrees_with_its_data():
    source = dense_layer()
    (weights,) = source.graph.initializer
    weights.dims[1] = 2**50
    with refused(
        ValueError, r"tensor 'w': float32\[64, \d+\] needs [\d,]+ bytes, but it has 8,192"
    ):
        ab.compile(source)
    weights.dims[1] = 32
    weights.ClearField("raw_data")
    weights.float_data.append(1)
    with refused(ValueError, "needs 2,048 values, but it has 1"):
        ab.compile(source)


@pytest.mark.parametrize(
    ("nodes", "opset", "kind", "message"),
    [
        ("[n] y = Frobnicate(x)", 18, NotImplementedError, "'n'.*'onnx::Frobnicate' is unknown"),
        ("[n] y = Gelu(x)", 18, NotImplementedError, "'n'.*Gelu' is unknown.*in this opset"),
        ("[n] y = other.Op(x)", 18, NotImplementedError, "'n'.*other::Op.*register_op"),
        ("[n] y = Add(x, z)", 18, ValueError, "'n': nothing makes its input 'z'"),
        ("z = Neg(x)", 18, ValueError, "nothing makes the output 'y'"),
        ("[n] y = Neg(z)  z = Neg(y)", 18, ValueError, "'n'.*cycle"),
        ("y = Neg(x)  [n] y = Abs(x)", 18, ValueError, "'n'.*'y' is made twice"),
        ("[n] y = Add(x)", 18, ValueError, "'n': Add has at least 2 inputs, not 1"),
        ("[n] y = Add(, x)", 18, ValueError, "'n': Add needs its input 'A'"),
        ("[n] y = Cast(x)", 18, ValueError, "'n': Cast needs the attribute 'to'"),
        ("[n] y = Elu<alfa = 1.0>(x)", 18, ValueError, "'n'.*no attribute 'alfa'"),
        ('[n] y = Elu<alpha = "1">(x)', 18, TypeError, "'n'.*'alpha' must be FLOAT, not STRING"),
        ("i = Shape(x)  [n] y = Add(x, i)", 18, TypeError, "'n'.*float32 and int64"),
        ("[n] y = Add(x, x)", 6, NotImplementedError, "'n'.*opset 6.*version_converter"),
        ("y = Neg(x)", 999, NotImplementedError, "opset 999.*pip install -U onnx"),
    ],
)
def test_a_model_that_makes_no_sense(nodes, opset, kind, message):
    with refused(kind, message):
        ab.compile(model(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", opset, other=1)).run(
            {"x": numbers(3)}
        )


def test_a_function_that_calls_itself():
    text = """g (float x) => (float y) { y = mine.f(x) }
        <domain: "mine", opset_import: ["mine": 1]> f (a) => (c) { b = mine.f(a)  c = mine.f(b) }"""
    with refused(RecursionError, "call itself"):
        ab.compile(model(text, mine=1))


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({}, ValueError, r"no feed for 'x' \(float32\[n, 64\]\)"),
        ({"xx": numbers(2, 64)}, ValueError, r"no input 'xx', only \['x'\]; did you mean 'x'"),
        ({"x": np.ones((2, 64))}, TypeError, r"'x' \(float32\[n, 64\]\) has the dtype float64"),
        ({"x": numbers(2, 63)}, ValueError, r"'x' \(float32\[n, 64\]\) has the shape \(2, 63\)"),
        ({"x": numbers(64)}, ValueError, r"has the shape \(64,\)"),
    ],
)
def test_bad_feeds(feeds, kind, message):
    with refused(kind, message):
        ab.compile(dense_layer()).run(feeds)


def test_bad_feeds_of_other_types():
    text = "g (string[2] s, seq(float[]) q) => (string[2] s, int64 n) { n = SequenceLength(q) }"
    program, good = ab.compile(model(text)), {"s": ["a", "b"], "q": [numbers(1)]}
    assert program.run(good)[1] == 1
    for bad, kind, message in (
        ({"s": [1, 2]}, TypeError, r"'s' \(string\[2\]\) has the dtype int64"),
        ({"s": ["a"]}, ValueError, r"has the shape \(1,\)"),
        ({"q": numbers(1)}, TypeError, r"'q' \(list of float32\) has the type ndarray"),
    ):
        with refused(kind, message):
            program.run(good | bad)
    with refused(ValueError, r"no feed for 's' \(string\[2\]\)"):
        program.run({"q": []})


def test_without_the_extra_the_error_says_how_to_get_it():
    script = """import sys; sys.modules["onnx"] = None
import anabranch as ab
try: ab.compile("model.onnx")
except ab.Error as error: print(isinstance(error, ImportError), error)"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("True") and "pip install 'anabranch[onnx]'" in done.stdout
