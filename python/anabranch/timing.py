"""How a profile asks an engine for its times."""

from contextvars import ContextVar

Span = tuple[int, float, float]
"""An instruction, and the seconds from the start of a run to its start and to its end."""

device_spans: ContextVar[list[Span] | None] = ContextVar("device_spans", default=None)
"""While it is set, a plan on a GPU times its instructions, and adds them here."""
