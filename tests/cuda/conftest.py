"""The CUDA tests need NVRTC and g++, and skip without them unless extras are required."""

import os
import shutil
from contextlib import nullcontext
from importlib.util import find_spec

import numpy as np
import pytest

_READY = find_spec("cuda") and find_spec("cuda.bindings") and shutil.which("g++")
if not _READY and "1" not in (
    os.environ.get(f"ANABRANCH_REQUIRE_{it}") for it in ("EXTRAS", "GPU")
):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def memory(gpu):
    from kernel_harness import Device, Host, Memory

    return Memory(Host() if gpu.simulated else Device(gpu))


@pytest.fixture
def numpy_for_cupy(gpu, monkeypatch):
    """Lets `cupy.sort` serve as a fallback in the simulator, where CuPy's kernels do not run."""
    if gpu.simulated:
        monkeypatch.setattr(gpu.cupy, "sort", lambda x: gpu.to_device(np.sort(gpu.to_host(x))))


@pytest.fixture
def cp(gpu):
    """CuPy itself, whose own operations run too."""
    from eager_cupy import eager_cupy

    with eager_cupy() if gpu.simulated else nullcontext():
        yield gpu.cupy
