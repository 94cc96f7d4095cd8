"""The ways in which a trace ends early."""


class Unrecordable(BaseException):
    """The function must run as plain Python. Its own `except Exception` must not see this."""

    def __init__(self, reason: str, location: str) -> None:
        self.reason, self.location = reason, location


class Raises(Unrecordable):
    """The function raises an error of its own. Only plain Python has the effects that precede it,
    and real values to put in it.
    """
