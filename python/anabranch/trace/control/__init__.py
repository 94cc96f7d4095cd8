"""Records branches and loops as regions of the graph.

| Module | Does |
|---|---|
| `calls` | `cond`, `while_loop` and `fori_loop`: the user's functions, and their nested values |
| `branches`, `loops` | The same on flat lists of leaves, for any code that yields them |
| `inputs`, `trees` | Predicates and bounds; nested values |
| `paths` | Traces one region, and puts off its errors until it runs |
| `joins` | The buffers in which paths leave their values |
| `extremes` | `max` and `min` of scalars |
| `mixed` | Operations on a scalar whose type depends on a path |
"""

from anabranch.trace.arrays.operands import type_of
from anabranch.trace.control.calls import cond, fori_loop, while_loop
from anabranch.trace.control.inputs import plain_bound, plain_truth

__all__ = ["cond", "fori_loop", "plain_bound", "plain_truth", "type_of", "while_loop"]
