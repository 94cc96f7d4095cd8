"""The `ab.scope` blocks that are open while a graph is built. The tracer keeps its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

open_scopes: ContextVar[tuple[str, ...]] = ContextVar("open_scopes", default=())


@contextmanager
def only_scopes(*names: str) -> Iterator[None]:
    """For nodes that the package adds, whatever blocks the user has open."""
    token = open_scopes.set(names)
    try:
        yield
    finally:
        open_scopes.reset(token)


def with_scope(name: object, attributes: dict[str, Any]) -> dict[str, Any]:
    """A new node's attributes. The scope that they or its name give it lies in the open ones."""
    if not (outer := open_scopes.get()):
        return attributes
    own = attributes.get("scope")
    if not isinstance(own, str):
        own = name.rpartition("/")[0] if isinstance(name, str) else ""
    return attributes | {"scope": "/".join(filter(None, "/".join((*outer, own)).split("/")))}
