"""The closed world in which a function is traced.

A function can reach things only through its arguments, globals, closure and imports. It is run
with all four replaced, so every value from outside is *lifted*: it gets a test in the record, and
a stand-in. Nothing is frozen unnoticed, and nothing outside changes while tracing. Assignments are
collected and replayed after each run; any other effect makes the function unrecordable.
"""

from anabranch.trace.sandbox.lifting import Sandbox

__all__ = ["Sandbox"]
