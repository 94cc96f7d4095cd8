"""`compile` and `load`: the doors for graphs, ONNX models and saved programs."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from anabranch import _pickles, devices
from anabranch.errors import error
from anabranch.files import AnyPath
from anabranch.graph import Graph
from anabranch.options import checked_options, integer
from anabranch.partition import Engine
from anabranch.program import saving
from anabranch.program.operators import OperatorSet
from anabranch.program.preparation import prepare
from anabranch.program.program import Program
from anabranch.scopes._passes import Selection

if TYPE_CHECKING:
    from onnx import ModelProto

_shared: _pickles.Shared[tuple[Program, object]] = _pickles.Shared(most=8)


def compile(
    model: "Graph | str | os.PathLike[str] | ModelProto",
    *,
    device: str = "cpu",
    threads: int | None = None,
    streams: int | str = "auto",
    memory_limit: int | None = None,
    check: bool = False,
    reference: bool = False,
    engines: Iterable[Engine | str] | None = None,
    cache_size: int = 64,
    tf32: bool = False,
    dump: AnyPath | None = None,
    scope_passes: bool | Mapping[str, bool] = True,
) -> Program:
    """Make a program of a graph. It runs the nodes that `prune` would keep.

    Later edits to the graph do not reach the program, but its variables stay the same arrays.

    Args:
        model: The graph, or an ONNX model or the path of one.
        device: Where to run it: "cpu", "cuda" for the current CUDA device, or like "cuda:1".
        check: Also run the nodes one by one in NumPy on every run, and raise at a difference.
        engines: Engines, or their registered names, to share the graph with. Without it, the
            registered ones get only the undeclared ops, and the nodes that are pinned to them.
        scope_passes: False for none, or the names of those to switch on or off, besides the
            general ones. "*" stands for all that are not named.

    The other options are those of `jit`.
    """
    engines = list(engines) if isinstance(engines, Iterator) else engines
    keywords: dict[str, Any] = {"device": device, "threads": threads, "streams": streams}
    keywords |= {"memory_limit": memory_limit, "check": check, "reference": reference}
    keywords |= {"engines": engines, "cache_size": cache_size, "tf32": tf32, "dump": dump}
    is_onnx = isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto"
    if not is_onnx and not isinstance(model, Graph):
        kind = type(model).__name__
        raise error(TypeError, f"compile needs a Graph, an ONNX path or a ModelProto, not {kind}")
    options = checked_options(True, threads, check, reference, streams, memory_limit, tf32, dump)
    if (number := devices.number(device)) is None:
        options = replace(options, engine=options.engine or "cpu")
    else:
        devices.driver().connect(number)
        options = replace(options, device=number)
    cache_size = integer("cache_size", cache_size, 1)
    passes = Selection(scope_passes)
    keywords["scope_passes"] = passes.afterwards()
    if not isinstance(model, Graph):
        from anabranch.onnx._load import load as load_onnx

        model = load_onnx(model)
    prepared = prepare(model, passes, engines, _onnx_operators, options.check)
    return Program(prepared, keywords, _onnx_operators, options, cache_size)


def load(path: AnyPath, **options: Any) -> Program:
    """The program that `Program.save` wrote. The options are those of `compile`."""
    return compile(saving.read(path), **options)


def unpickled(contents: bytes, options: dict[str, Any], ops: list[Any], is_stateless: bool) -> Any:
    """Copies without state are one program in each process. Unpickling has registered `ops`."""

    def make() -> Program:
        return compile(saving.from_bytes(contents), **options)

    if not is_stateless or options.get("engines"):
        return make()
    key = hashlib.blake2b(contents).digest(), repr(options), *map(id, ops)
    # The ops are kept, so that their ids stay taken.
    return _shared.get(key, lambda: (make(), ops))[0]


def _onnx_operators() -> OperatorSet:
    from anabranch.onnx import _operators

    return _operators


compile.__module__ = load.__module__ = "anabranch"
