"""The registry of scope passes, and the two stages of a compilation in which they run.

Users' passes and folding come first, on the graph as it was written. They leave ordinary ops, which
other engines can take and files can hold. Composites are made last, of what is left for the plan.
"""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, overload

from anabranch.errors import error
from anabranch.graph import Graph, Node
from anabranch.graph.graph import checked
from anabranch.partition.engine import blamed_on
from anabranch.report import ScopeFusion
from anabranch.scopes import _layers
from anabranch.scopes._folding import CONVOLUTIONS, fold_batch_norms
from anabranch.scopes._patterns import Alternatives, Patterns, alternatives, text
from anabranch.scopes._products import PRODUCT
from anabranch.scopes._proposals import Proposal, RefusedError, apply
from anabranch.scopes._results import Replacement, ScopeMatch
from anabranch.scopes._tree import Scope, tree
from anabranch.scoping import only_scopes

Choice: TypeAlias = bool | Mapping[str, bool]
Replace: TypeAlias = Callable[[ScopeMatch], Replacement | str | None]
Group: TypeAlias = Callable[[list[Scope]], Iterable[Iterable[Scope | Node]] | None]
_Replace = TypeVar("_Replace", bound=Replace)

_OTHERS = "*"
_FOLDING = "batch_norm"
_COMPOSITES = {
    "layer_norm": _layers.LAYER_NORM,
    "rms_norm": _layers.RMS_NORM,
    "gelu": _layers.GELU,
    "softmax": _layers.SOFTMAX,
    "attention": _layers.ATTENTION,
    "product": PRODUCT,
}
"""In the order in which they run. Later ones build on the ops of earlier ones."""
_BUILT_IN = (_FOLDING, *_COMPOSITES)


@dataclass(frozen=True)
class _UsersPass:
    patterns: Alternatives
    replace: Replace
    group: Group | None
    is_general: bool

    def proposals(self, root: Graph) -> Iterator[Proposal]:
        inner = (it for node in root.nodes(recursive=True) for it in node.subgraphs.values())
        for graph in (root, *inner):
            if scopes := tree(graph)._find(self.patterns):
                groups = self.group(scopes) if self.group else ([it] for it in scopes)
                yield from (self._proposal(root, ScopeMatch(it)) for it in groups or ())

    def _proposal(self, root: Graph, match: ScopeMatch) -> Proposal:
        if any(it._store is not root._store for it in match.nodes):
            raise error(ValueError, f"the group '{match.name}' has nodes of another graph")
        result = self.replace(match)
        if result is None or isinstance(result, str):
            return Proposal(match.name, match.nodes, result or "the pass declines it")
        if not isinstance(result, Replacement):
            kind = type(result).__name__
            raise error(TypeError, f"it must return a Replacement, a reason or None, not {kind}")
        name = result._name or match.name
        try:
            return Proposal(name, match.nodes, result._body(match))
        except RefusedError as reason:
            return Proposal(name, match.nodes, str(reason))


_registered: dict[str, _UsersPass] = {}


@overload
def register_scope_pass(
    name: str, patterns: Patterns, *, group: Group | None = None, general: bool = True
) -> Callable[[_Replace], _Replace]: ...
@overload
def register_scope_pass(
    name: str,
    patterns: Patterns,
    replace: _Replace,
    *,
    group: Group | None = None,
    general: bool = True,
) -> _Replace: ...
def register_scope_pass(
    name: str,
    patterns: Patterns,
    replace: Any = None,
    *,
    group: Group | None = None,
    general: bool = True,
) -> Any:
    """Declare a pass for later compilations, in place of any other of its name.

    Args:
        patterns: A pattern, or a list of alternatives. An alternative may be a list of batches,
            which are tried in order, and a batch a list of patterns.
        replace: Is given each `ScopeMatch`, and returns a `Replacement`, or else a reason or None.
            Without it, this is a decorator.
        group: Is given all the scopes that match in a graph, and returns a list of scopes and
            loose nodes for each match. By default each scope is one.
        general: Whether it runs without being asked for in `scope_passes`.
    """
    if text("a pass's name", name) in (_OTHERS, ""):
        raise error(ValueError, f"{name!r} cannot be the name of a scope pass")
    if not isinstance(general, bool):
        raise error(TypeError, f"general must be True or False, not {general!r}")
    if not (group is None or callable(group)):
        raise error(TypeError, f"group must be a function, not {type(group).__name__}")
    wanted = alternatives(patterns)

    def register(function: _Replace) -> _Replace:
        if not callable(function):
            raise error(TypeError, f"replace must be a function, not {type(function).__name__}")
        _registered[name] = _UsersPass(wanted, function, group, general)
        return function

    return register if replace is None else register(replace)


register_scope_pass.__module__ = "anabranch"


class Selection:
    """The passes of one compilation, and what they have done."""

    def __init__(self, choice: Choice) -> None:
        users = dict(_registered)
        general = dict.fromkeys(_BUILT_IN, True) | {name: users[name].is_general for name in users}
        switches = _switches(choice, [*general])
        chosen = [it for it in general if switches.get(it, switches.get(_OTHERS, general[it]))]
        self._users = {it: users[it] for it in users if it in chosen}
        self._built_in = [it for it in chosen if it not in users]
        self.fusions: list[ScopeFusion] = []

    def afterwards(self) -> Choice:
        """The choice that does the rest for a graph that has been rewritten."""
        return {_OTHERS: False} | {it: True for it in self._built_in if it != _FOLDING}

    def rewritten(self, graph: Graph) -> Graph:
        """A changed copy, or the graph itself if there is nothing to change."""
        folds = _FOLDING in self._built_in
        folds = folds and any(graph.nodes(it, recursive=True) for it in CONVOLUTIONS)
        if not (self._users or folds):
            return graph
        result, count = graph.copy(), len(self.fusions)
        result.verify()
        with only_scopes():
            for name, users_pass in self._users.items():
                with blamed_on(f"scope pass '{name}'"):
                    self.fusions += apply(result, name, users_pass.proposals(result))
            if folds:
                self.fusions += apply(result, _FOLDING, fold_batch_norms(result))
        return graph if all(it.refusal for it in self.fusions[count:]) else result

    def make_composites(self, graph: Graph) -> None:
        """In place. Nodes that need not run go first, as they would keep inner values alive."""
        if names := [it for it in self._built_in if it in _COMPOSITES]:
            graph.prune()
            graph.sort()
        with only_scopes():
            for name in names:
                self.fusions += apply(graph, name, _COMPOSITES[name](graph))


def _switches(choice: object, names: Sequence[str]) -> Mapping[str, bool]:
    if isinstance(choice, bool):
        return {} if choice else {_OTHERS: False}
    if not isinstance(choice, Mapping) or not all(type(it) is bool for it in choice.values()):
        wanted = "True, False or a mapping of names to those"
        raise error(TypeError, f"scope_passes must be {wanted}, not {choice!r}")
    for name in choice:
        if text("a pass's name", name) not in (*names, _OTHERS):
            close = difflib.get_close_matches(name, names, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(names)}"
            raise error(ValueError, f"there is no scope pass {name!r}: {advice}")
    return choice


def rewrite(graph: Graph, *, scope_passes: Choice = True) -> tuple[Graph, list[ScopeFusion]]:
    """A copy of the graph after users' passes and folding, and what was made or refused."""
    selection = Selection(scope_passes)
    return selection.rewritten(checked(graph)).copy(), selection.fusions
