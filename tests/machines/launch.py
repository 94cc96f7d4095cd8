"""Starts real ranks on this machine."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(package):
    if os.environ.get("ANABRANCH_REQUIRE_EXTRAS") != "1" and not find_spec(package):
        pytest.skip(f"{package} is not installed", allow_module_level=True)


def mpiexec(ranks, *arguments):
    require("mpi4py")
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("mpiexec", path=search), "-n", str(ranks), sys.executable]
    command += map(str, arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT)


def succeed(ranks, *arguments):
    outcome = mpiexec(ranks, *arguments)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout
