"""Tells whose operation is being recorded, so that its nodes and errors can name it."""

from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.errors import Error, located
from anabranch.trace.record import current

_NUMPY_ERRORS = (ValueError, IndexError, ArithmeticError)


@contextmanager
def operation(name: str) -> Iterator[None]:
    """The user's own operation. The nodes and errors of all that it expands into are its."""
    with current().operation(name) as origin:
        try:
            yield
        except Error:
            raise
        except Exception as cause:
            if isinstance(cause, _NUMPY_ERRORS) or is_ufunc_error(cause):
                raise located(cause, origin.location) from None
            raise


def is_ufunc_error(cause: Exception) -> bool:
    return isinstance(cause, TypeError) and type(cause).__module__.startswith("numpy")
