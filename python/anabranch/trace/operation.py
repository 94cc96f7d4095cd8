"""Tells whose operation is being recorded, so that its nodes and errors can name it."""

from anabranch.errors import Error, located
from anabranch.trace.record import Origin, current

_NUMPY_ERRORS = (ValueError, IndexError, ArithmeticError)


class Operation:
    """The user's own operation. The nodes and errors of all that it expands into are its."""

    def __init__(self, name: str, location: str | None = None) -> None:
        self._record = record = current()
        self._outer = record.origin
        self._origin = self._outer or Origin(location or record.location(), name)

    def __enter__(self) -> None:
        self._record.origin = self._origin

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        self._record.origin = self._outer
        if isinstance(cause, Error) or not isinstance(cause, Exception):
            return
        if isinstance(cause, _NUMPY_ERRORS) or is_ufunc_error(cause):
            raise located(cause, self._origin.location) from None


def is_ufunc_error(cause: Exception) -> bool:
    return isinstance(cause, TypeError) and type(cause).__module__.startswith("numpy")
