"""These tests need the extra `onnx`, and ONNX Runtime to compare with."""

import pytest

from extras import skipping_without

pytest.register_assert_rewrite("single_nodes")
pytest_pycollect_makemodule = skipping_without("onnx", "onnxruntime")
