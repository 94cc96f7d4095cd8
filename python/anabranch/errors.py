"""The errors and the warning that anabranch raises on purpose."""

from functools import cache
from typing import Any

from anabranch import _pickles


class Error(Exception):
    """The base of every error raised on purpose. Each is also the type that NumPy would raise."""

    __module__ = "anabranch"


class FallbackWarning(UserWarning):
    """A jitted function could not be recorded, and runs as plain Python."""

    __module__ = "anabranch"


def error(kind: type, message: str, location: str | None = None) -> Error:
    """An exception that is both an `Error` and a `kind`."""
    return _joined(kind)(f"{location}: {message}" if location else message)


def located(cause: Exception, location: str, prefix: str = "") -> Error:
    """The same error as an `Error` too, with its attributes, pointing at the user's line."""
    result = error(type(cause), f"{prefix}{cause}", location)
    for name in (*vars(cause), *getattr(cause, "__slots__", ())):
        setattr(result, name, getattr(cause, name))
    return result


@cache
def _joined(kind: type) -> type[Error]:
    if issubclass(kind, Error):
        return kind

    # Some of NumPy's errors want other arguments than a message, and format those.
    def initialise(self: Error, message: str) -> None:
        BaseException.__init__(self, message)

    def reduce(self: Error) -> tuple[Any, ...]:
        return *_pickles.reduced("error", kind, str(self)), vars(self)

    members = {
        "__init__": initialise,
        "__str__": BaseException.__str__,
        "__setattr__": BaseException.__setattr__,
        "__reduce__": reduce,
        "__module__": "anabranch",
    }
    return type(kind.__name__, (Error, kind), members)
