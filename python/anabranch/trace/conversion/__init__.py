"""Makes Python's own loops and branches regions of the graph.

A function's syntax tree is rewritten so that each body is a function of its own, which shares the
variables as cells. The rewritten code hands those to `runtime`, which calls a body as Python would
if the way is known, and otherwise traces it into a region.

| Module | Does |
|---|---|
| `source` | Finds the syntax tree of a code object, and proves that it is the right one |
| `exits` | Replaces `break`, `continue` and `return` by flags |
| `names` | What statements assign, and which variables are read later |
| `expressions`, `statements` | Rewrite the tree |
| `syntax` | Builds new nodes |
| `code` | Compiles the result |
| `runtime` | What rewritten code can call |
| `choices`, `iteration` | Run or record a branch, and a loop |
| `folds` | `sum`, `min`, `max`, `any` and `all` as loops |
| `raising` | Errors whose messages hold values of the run |
| `sequences` | What a loop can count its way through |
| `state` | Variables as the flat lists of leaves that `control` takes |
"""

from anabranch.trace.conversion.code import converted

__all__ = ["converted"]
