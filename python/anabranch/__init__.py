"""A graph engine for array programs."""

from typing import TYPE_CHECKING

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
    "register_scope_pass",
    "scope",
    "scopes",
    "stream",
    "types",
    "while_loop",
]

if TYPE_CHECKING:
    from anabranch import onnx as onnx
    from anabranch import plan, scopes, types
    from anabranch import torch as torch
    from anabranch.compiling import compile, load
    from anabranch.control import cond, fori_loop, scope, stream, while_loop
    from anabranch.function import jit
    from anabranch.graph import Graph
    from anabranch.ops.user import register_op
    from anabranch.partition import Engine, Partitioning, register_engine
    from anabranch.recorder import Recorder
    from anabranch.scopes._passes import register_scope_pass
else:
    # Each part is loaded on first use, so a program pays only for those that it needs.
    _HOMES = {
        "Engine": "partition",
        "Graph": "graph",
        "Partitioning": "partition",
        "Recorder": "recorder",
        "compile": "compiling",
        "jit": "function",
        "load": "compiling",
        "register_engine": "partition",
        "register_op": "ops.user",
        "register_scope_pass": "scopes._passes",
        **dict.fromkeys(("cond", "fori_loop", "scope", "stream", "while_loop"), "control"),
    }
    # Importing `mpi` joins a job, which looking an attribute up must not do.
    _MODULES = ("onnx", "plan", "scopes", "torch", "types")

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"anabranch.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__all__, *_MODULES})


del TYPE_CHECKING
