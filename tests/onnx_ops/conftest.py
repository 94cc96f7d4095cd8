"""These tests need onnx and onnxruntime."""

import os
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("single_nodes")


class Skipped(pytest.Module):
    def collect(self):
        pytest.skip("onnx or onnxruntime is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    is_required = os.environ.get("ANABRANCH_REQUIRE_EXTRAS") == "1"
    if is_required or (find_spec("onnx") and find_spec("onnxruntime")):
        return None
    return Skipped.from_parent(parent, path=module_path)
