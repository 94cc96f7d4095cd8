"""Each public name works as the first that a process uses, and `jit` alone loads little."""

import subprocess
import sys

import pytest

import anabranch as ab


def run(source):
    command = [sys.executable, "-c", f"import sys, anabranch as ab; {source}"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def test_the_import_leaves_out_what_only_frameworks_need():
    lazy = {f"anabranch.{it}" for it in ("graph", "partition", "plan", "program", "recorder")}
    assert not (lazy | {"llvmlite", "torch"}) & set(run("print(*sys.modules)"))


@pytest.mark.parametrize("name", ["Engine", "Graph", "Recorder", "compile", "plan"])
def test_a_lazy_name_can_come_first(name):
    assert run(f"print(ab.{name}.__name__)") == [getattr(ab, name).__name__]


def test_every_public_name_exists_and_no_other():
    assert all(hasattr(ab, name) and name in dir(ab) for name in ab.__all__)
    assert not hasattr(ab, "recorded")
