"""ONNX in and out. It needs the extra `onnx`.

| Module | Does |
|---|---|
| `_files`, `_wire`, `_tensors`, `_attributes`, `_types` | Read and write the parts of a model |
| `_structure`, `_flatten` | Sort a model, inline its functions and take its weights out |
| `_load`, `_save` | Make a graph of a model, and a model of a graph |
| `_operators`, `_control`, `_loops` | Say what the nodes mean to a program |
| `_ops` | Decomposes single ops into NumPy calls that have kernels |
| `_evaluator` | Runs a node on ONNX's reference evaluator |
| `_writer`, `_exports`, `_scalar_exports` | Write the built-in ops as ONNX's |
| `backend` | The standard backend API |
"""

import importlib.util

from anabranch.errors import error

if importlib.util.find_spec("onnx") is None:
    raise error(
        ModuleNotFoundError, "ONNX models need the package onnx: pip install 'anabranch[onnx]'"
    )

from anabranch.onnx import backend
from anabranch.onnx._load import load
from anabranch.onnx._save import save

__all__ = ["backend", "load", "save"]
