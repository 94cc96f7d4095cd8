"""Pickles programs. Copies that have no state are one program in each process."""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from anabranch.graph import Graph
from anabranch.ops.user import registered
from anabranch.program import saving

_MOST_PROGRAMS = 8

_shared: OrderedDict[object, tuple[Any, object]] = OrderedDict()
_lock = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """What `compile` was given."""

    graph: Graph
    options: dict[str, Any]

    def pickled(self) -> tuple[Any, ...]:
        names = sorted({node.op for node in self.graph.nodes(recursive=True)})
        ops = [op for op in map(registered, names) if op is not None]
        contents = b"".join(saving.pieces(self.graph))
        return program, (contents, self.options, ops, "Variable" not in names)


def program(contents: bytes, options: dict[str, Any], ops: list[Any], is_stateless: bool) -> Any:
    """Pickles name this function, so it may not change. Unpickling `ops` has registered them."""
    from anabranch.program.program import compile

    if not is_stateless or options.get("engines"):
        return compile(saving.from_bytes(contents), **options)
    key = hashlib.blake2b(contents).digest(), repr(options), *map(id, ops)
    with _lock:
        # The ops are kept, so that their ids stay taken.
        entry = _shared.pop(key, None) or (compile(saving.from_bytes(contents), **options), ops)
        _shared[key] = entry
        if len(_shared) > _MOST_PROGRAMS:
            _shared.popitem(last=False)
    return entry[0]
