"""A graph engine for array programs."""

import importlib
from typing import TYPE_CHECKING, Any

from anabranch._native import __version__
from anabranch.control import cond, fori_loop, stream, while_loop
from anabranch.errors import Error, FallbackWarning
from anabranch.function import jit
from anabranch.ops.user import register_op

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
    "plan",
    "register_engine",
    "register_op",
    "stream",
    "while_loop",
]

if TYPE_CHECKING:
    from anabranch import plan
    from anabranch.graph import Graph
    from anabranch.partition import Engine, Partitioning, register_engine
    from anabranch.program import compile
    from anabranch.recorder import Recorder
else:
    # What only frameworks need is loaded on first use, which keeps the import quick.
    _HOMES = {
        "Engine": "partition",
        "Graph": "graph",
        "Partitioning": "partition",
        "Recorder": "recorder",
        "compile": "program",
        "onnx": "onnx",
        "plan": "plan",
        "register_engine": "partition",
    }

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        home = importlib.import_module(f"anabranch.{_HOMES[name]}")
        globals()[name] = home if name == _HOMES[name] else getattr(home, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
