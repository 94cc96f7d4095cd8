"""A graph engine for array programs."""

from anabranch import plan
from anabranch._native import __version__
from anabranch.control import cond, fori_loop, stream, while_loop
from anabranch.errors import Error, FallbackWarning
from anabranch.function import jit
from anabranch.graph import Graph
from anabranch.ops.user import register_op
from anabranch.partition import Engine, Partitioning, register_engine
from anabranch.program import compile
from anabranch.recorder import Recorder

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
