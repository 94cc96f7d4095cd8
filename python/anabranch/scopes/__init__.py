"""Scope fusion: passes that find groups of a graph's nodes, and put others in their place.

| Module | Does |
|---|---|
| `_tree`, `_patterns` | The tree of scopes, and what is looked for in it |
| `_results` | What a user's pass is given and returns |
| `_proposals` | Hands replacements to Rust, which makes or refuses them |
| `_passes` | The registry, and the two stages of a compilation in which passes run |
| `_wiring`, `_layers`, `_products`, `_folding` | The built-in passes, which ignore names |
"""

from anabranch.scopes._passes import rewrite
from anabranch.scopes._patterns import Pattern
from anabranch.scopes._results import Replacement
from anabranch.scopes._tree import tree

__all__ = ["Pattern", "Replacement", "rewrite", "tree"]

for _name in __all__:
    globals()[_name].__module__ = __name__
