"""The ways in which a trace ends early."""

from typing import Any


class Unrecordable(BaseException):
    """The function must run as plain Python. Its own `except Exception` must not see this."""

    def __init__(self, reason: str, location: str) -> None:
        self.reason, self.location = reason, location


class Elsewhere(Unrecordable):
    """The function has turned out to use a CUDA device, so the trace starts again on that."""

    def __init__(self, device: int | None) -> None:
        """None is the current device."""
        super().__init__("it uses a CUDA device", "")
        self.device = device


class Raises(Unrecordable):
    """The function raises an error of its own. Only plain Python has the effects that precede it,
    and real values to put in it.
    """


class Foreign(Unrecordable):
    """The function uses something that is not known to be pure."""


class OverBudget(Unrecordable):
    """The function's loops unroll into too much."""


class OutOfMemory(Unrecordable):
    """It is no fault of the function's, so the call fails and the next one tries again."""


class Rebound(BaseException):
    """A body has turned out to carry more than was thought, and has to be traced again. `places`
    are the attributes, items and globals that it assigns to.
    """

    def __init__(self, places: list[Any]) -> None:
        self.places = places
