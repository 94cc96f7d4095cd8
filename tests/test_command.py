"""The `anabranch` command."""

import json
import os
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anabranch as ab
from anabranch.cli import main, progress

X, IDS = np.arange(6.0).reshape(2, 3), np.array([1, 0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = ab.Graph("net")
    x, ids = graph.input("x", ("n", 3), float), graph.input("ids", ("n",), int)
    rows = graph.add("take", [x, ids], name="net/rows")
    graph.outputs = [rows, graph.add("sum", [rows], name="file")]
    ab.compile(graph).save("net.anabranch")
    np.save("x.npy", X)
    np.save("other.npy", IDS)
    np.savez("both.npz", x=X, ids=IDS)


@pytest.fixture
def command(capsys):
    def command(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as ending:
            found = ending.code
        out, err = capsys.readouterr()
        assert found == status, err
        assert (out if status else err) == ""
        return err if status else json.loads(out) if "--json" in line else out

    return command


@pytest.mark.parametrize("feeds", ["-f both.npz", "-f x.npy --feed ids=other.npy"])
def test_run(command, feeds):
    assert "net/rows  float64[2, 3]  3.0 4.0" in command(f"run net.anabranch {feeds} -o out.npz")
    with np.load("out.npz") as results:
        assert_array_equal(results["net/rows"], X[IDS])
        assert results["file"] == 15


def test_an_archive_may_hold_other_files(command):
    with zipfile.ZipFile("both.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", "attributes")
    assert "file  float64[]  15.0" in command("run net.anabranch -f both.npz")


@pytest.mark.parametrize(("field", "value"), [(8, 1), (10, 9)], ids=["encrypted", "deflate64"])
def test_an_archive_that_python_cannot_read(command, tmp_path, field, value):
    contents = bytearray((tmp_path / "both.npz").read_bytes())
    contents[contents.index(b"PK\1\2") + field] = value
    (tmp_path / "both.npz").write_bytes(contents)
    assert "is no .npy or .npz file" in command("run net.anabranch -f both.npz", 1)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="a pipe has no name here")
def test_a_feed_from_a_pipe(command, tmp_path):
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "wb") as file:
            file.write((tmp_path / "both.npz").read_bytes())
        assert "file  float64[]  15.0" in command(f"run net.anabranch -f /dev/fd/{source}")


def test_closed_streams(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["run", "net.anabranch", "-f", "both.npz", "-o", "out.npz"]) == 0
    assert zipfile.is_zipfile("out.npz")


def test_bfloat16_is_written_as_numbers(command):
    onnx = pytest.importorskip("onnx")
    text = "g (double[2, 3] x) => (bfloat16[2, 3] y) { y = Cast<to=16>(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}'), "m.onnx")
    command("run m.onnx -f x.npy -o out.npz")
    with np.load("out.npz") as results:
        assert_array_equal(results["y"], X.astype(np.float32), strict=True)


def test_one_shape_settles_the_others(command):
    outputs = command("run net.anabranch --shape x=5,3 --json")["outputs"]
    assert outputs[0] == {"name": "net/rows", "dtype": "float64", "shape": [5, 3]}


def test_explain(command, tmp_path):
    assert command("explain net.anabranch -f x.npy").startswith("plan of net")
    fields = command("explain net.anabranch -f x.npy -o plan.html --dump passes --json")
    assert fields["kernels"] >= 1 and fields["fallbacks"] == []
    assert (tmp_path / "plan.html").exists() and (tmp_path / "passes/plan-0/plan.txt").exists()


def test_bench(command, tmp_path):
    fields = command("bench net.anabranch -f x.npy --runs 4 --profile --trace t.json --json")
    assert fields["runs"] == 4 and 0 < fields["fastest_seconds"] <= fields["median_seconds"]
    assert "net" in fields["scopes"] and json.loads((tmp_path / "t.json").read_text())


def test_compile(command):
    assert command("compile net.anabranch -o copy --shape x=2,3").startswith("wrote copy")
    assert ab.load("copy").run({"x": X, "ids": IDS})[1] == 15


def test_info(command):
    facts = command("info --json")
    assert facts["version"] == ab.__version__ and facts["cpu"]["threads"] >= 1
    assert set(facts["extras"]) == {"onnx", "torch", "cuda", "mpi"}
    assert facts["cpu"]["name"] in command("info")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 2, "COMMAND"),
        ("run net.anabranch --shape x=2,-3", 2, "'-3' is not a count"),
        ("run absent.onnx", 1, "cannot read absent.onnx"),
        ("run net.anabranch -f x.npy", 1, "no feed for"),
        ("run net.anabranch -f other.npy", 1, "say which input other.npy is"),
        ("run net.anabranch -f x=net.anabranch", 1, "is no .npy or .npz file"),
        ("run net.anabranch -f x=other.npy", 1, "dtype int64"),
        ("run net.anabranch -f x.npy -f both.npz", 1, "'x' is given twice"),
        ("run net.anabranch --shape idz=2", 1, "did you mean 'ids'"),
        ("run net.anabranch --shape x=1,3", 1, "index 1 is out of bounds"),
        ("run net.anabranch --shape x=99999999999999,3", 1, "allocate"),
        ("run net.anabranch -f both.npz -o absent/out.npz", 1, "cannot write"),
        ("explain net.anabranch", 1, "give it by --shape x="),
        ("bench net.anabranch --runs 0", 1, "at least 1"),
        ("compile net.anabranch -o net.anabranch", 1, "the model itself"),
        ("run net.anabranch -f both.npz -o ./net.anabranch", 1, "the model itself"),
        ("bench net.anabranch -f both.npz --trace net.anabranch", 1, "the model itself"),
        ("run net.anabranch -f both.npz -o out.npy", 1, "make a .npz file"),
    ],
)
def test_an_error_is_one_line(command, line, status, cause):
    (message,) = command(line, status).splitlines()
    assert message.startswith("anabranch: ") and cause in message


def test_a_missing_extra_gives_the_pip_command(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08")
    source = "import sys, runpy; sys.modules['onnx'] = None; runpy.run_module('anabranch')"
    words = [sys.executable, "-c", source, "run", "model.onnx"]
    outcome = subprocess.run(words, capture_output=True, text=True)
    assert outcome.returncode == 1 and outcome.stderr.endswith("pip install 'anabranch[onnx]'\n")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "_PATIENCE", 0.001)
    shown = ""
    with progress.doing("loading"):
        for _ in range(5000 if is_terminal else 20):
            time.sleep(0.002)
            if shown := capsys.readouterr().err:
                break
    assert shown.startswith("\rloading... ") == is_terminal
