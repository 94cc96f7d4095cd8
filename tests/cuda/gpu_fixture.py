"""The `gpu` fixture: a real GPU where there is one, and otherwise the simulator.

ANABRANCH_REQUIRE_GPU=1 fails instead of simulating, and ANABRANCH_SIMULATE=1 always simulates.
"""

import importlib
import os
import shutil
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

_PACKAGES = "cupy", "cuda.bindings.driver", "cuda.pathfinder"


class Gpu:
    def __init__(self, machine):
        from anabranch.engines.cuda import driver

        self.cupy, self.machine = importlib.import_module("cupy"), machine
        self.simulated = machine is not None
        self.device = driver.connect(driver.current_ordinal())
        self.graph_launches = self.captures = self.synchronizations = 0

    def to_device(self, array):
        """With the same strides."""
        return self.device.upload(np.asarray(array))

    def to_host(self, array):
        return self.device.download(array)

    def stream(self):
        """A new one, which is current inside a `with` and waits for no other."""
        return self.cupy.cuda.Stream(non_blocking=True)

    def synchronize(self):
        self.cupy.cuda.Device().synchronize()


def _require(holds, what, *demands):
    if not holds:
        strict = any(os.environ.get(f"ANABRANCH_REQUIRE_{it}") for it in demands)
        (pytest.fail if strict else pytest.skip)(f"{what} is missing")


def require_packages():
    for name in _PACKAGES:
        try:
            importlib.import_module(name)
        except ImportError:
            _require(False, name, "EXTRAS", "GPU")


@cache
def has_gpu():
    return importlib.import_module("cupy").cuda.is_available()


@contextmanager
def open_gpu(**settings):
    """Given any settings of the simulator, it simulates."""
    require_packages()
    if not settings and not os.environ.get("ANABRANCH_SIMULATE") and has_gpu():
        with _counting(gpu := Gpu(None)):
            yield gpu
            gpu.synchronize()
        return
    if not settings and os.environ.get("ANABRANCH_REQUIRE_GPU"):
        pytest.fail("there is no GPU")
    _require(shutil.which("g++"), "g++", "EXTRAS")
    from simulator import simulate

    with simulate(**settings) as machine, _counting(gpu := Gpu(machine)):
        yield gpu


@contextmanager
def _counting(gpu):
    from anabranch.engines.cuda.driver import Device, Executable

    def counted(owner, name, counter):
        method = getattr(owner, name)

        def call(*arguments):
            setattr(gpu, counter, getattr(gpu, counter) + 1)
            return method(*arguments)

        return patch.object(owner, name, call)

    with (
        counted(Executable, "launch", "graph_launches"),
        counted(Executable, "__init__", "captures"),
        counted(Device, "read", "synchronizations"),
    ):
        yield


@pytest.fixture
def gpu():
    with open_gpu() as opened:
        yield opened
