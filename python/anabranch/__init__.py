"""A graph engine for array programs."""

import importlib
from typing import TYPE_CHECKING, Any

from anabranch._native import __version__
from anabranch.errors import Error, FallbackWarning

__all__ = [
    "Engine",
    "Error",
    "FallbackWarning",
    "Graph",
    "Partitioning",
    "Recorder",
    "__version__",
    "compile",
    "cond",
    "fori_loop",
    "jit",
    "load",
    "plan",
    "register_engine",
    "register_op",
    "scope",
    "stream",
    "while_loop",
]

if TYPE_CHECKING:
    from anabranch import onnx as onnx
    from anabranch import plan
    from anabranch.control import cond, fori_loop, scope, stream, while_loop
    from anabranch.function import jit
    from anabranch.graph import Graph
    from anabranch.ops.user import register_op
    from anabranch.partition import Engine, Partitioning, register_engine
    from anabranch.program import compile, load
    from anabranch.recorder import Recorder
else:
    # Each part is loaded on first use, so a program pays only for those that it needs.
    _HOMES = {
        "Engine": "partition",
        "Graph": "graph",
        "Partitioning": "partition",
        "Recorder": "recorder",
        "compile": "program",
        "jit": "function",
        "load": "program",
        "onnx": "onnx",
        "plan": "plan",
        "register_engine": "partition",
        "register_op": "ops.user",
        **dict.fromkeys(("cond", "fori_loop", "scope", "stream", "while_loop"), "control"),
    }

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        home = importlib.import_module(f"anabranch.{_HOMES[name]}")
        globals()[name] = home if name == _HOMES[name] else getattr(home, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
