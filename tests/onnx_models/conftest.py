"""These tests need the extra `onnx`, and ONNX Runtime to compare with."""

from extras import skipping_without

pytest_pycollect_makemodule = skipping_without("onnx", "onnxruntime")
