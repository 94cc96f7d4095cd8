"""Loading kernels, and the disk cache behind it."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from anabranch.codegen import cache, native
from kernel_counts import statistics

PRELUDE = """
import ctypes
from anabranch.codegen import native
from kernel_counts import statistics

def render(description, symbol):
    return f"define i64 @{symbol}() {{ ret i64 {description} }}"

def use(*numbers, render=render):
    codes = native.load_kernels([str(number) for number in numbers], render)
    assert tuple(ctypes.CFUNCTYPE(ctypes.c_int64)(it.address)() for it in codes) == numbers
"""


def start(folder, script="use(*range(6))"):
    return subprocess.Popen(
        [sys.executable, "-c", f"{PRELUDE}\n{script}\nprint(*statistics())"],
        env=os.environ
        | {"ANABRANCH_CACHE_DIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
    )


def counts(process):
    """Compilations and disk hits."""
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return tuple(map(int, output.split()))


def test_processes_share_the_cache_and_rebuild_damaged_entries(tmp_path):
    for process in [start(tmp_path) for _ in range(4)]:
        assert sum(counts(process)) == 6
    assert counts(start(tmp_path)) == (0, 6)
    flipped, cut, empty, one, other, _ = (p for p in tmp_path.rglob("*") if p.is_file())
    data = flipped.read_bytes()
    flipped.write_bytes(data[:99] + bytes([data[99] ^ 1]) + data[100:])
    cut.write_bytes(cut.read_bytes()[:-1])
    empty.write_bytes(b"")
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)
    assert counts(start(tmp_path)) == (5, 1)
    assert counts(start(tmp_path)) == (0, 6)


def test_a_folder_that_cannot_be_made_means_no_caching(tmp_path):
    (tmp_path / "file").touch()
    assert counts(start(tmp_path / "file" / "cache")) == (6, 0)


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_failed_write_leaves_nothing(tmp_path):
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); use(1)"
    assert counts(start(tmp_path, f"import sys; sys.dont_write_bytecode = True; {script}")) == (
        1,
        0,
    )
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_fork_during_a_compilation(tmp_path):
    script = """
import os, threading, time
inside = threading.Event()
def slowly(description, symbol):
    inside.set()
    time.sleep(0.05)
    return render(description, symbol)
threading.Thread(target=use, args=[1], kwargs={"render": slowly}).start()
inside.wait()
if (child := os.fork()) == 0:
    use(1, 2)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
use(1, 2)
"""
    assert counts(start(tmp_path, script)) == (1, 1)


def test_alongside_numba(tmp_path):
    pytest.importorskip("numba")
    script = "use(1); import numba; assert numba.njit(lambda x: x + 1)(1) == 2; use(1, 2)"
    assert counts(start(tmp_path, script)) == (2, 0)


def test_threads_compile_once_and_bad_ir_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError):
        native.load_kernels([str(tmp_path)], lambda description, symbol: "not IR")
    before = statistics().compilations

    def load(_):
        return native.load_kernels([str(tmp_path)], lambda _, s: f"define i8 @{s}() {{ret i8 7}}")[
            0
        ]

    with ThreadPoolExecutor(4) as pool:
        (code,) = set(pool.map(load, range(8)))
    assert ctypes.CFUNCTYPE(ctypes.c_int8)(code.address)() == 7
    assert statistics().compilations == before + 1


def test_size_is_bounded_and_other_files_are_left(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "notes.txt").touch()
    disk = cache.DiskCache(tmp_path, limit_bytes=200_000)
    for number in range(200):
        disk.write(cache.digest(str(number)), bytes(5000))
    assert 100_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.kernel")) <= 200_000
    assert (tmp_path / "0" / "notes.txt").exists()


def test_choice_of_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("ANABRANCH_CACHE_DIR", raising=False)
    assert cache.default_folder() == tmp_path / "anabranch"
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path / "chosen"))
    assert cache.default_folder() == tmp_path / "chosen"
