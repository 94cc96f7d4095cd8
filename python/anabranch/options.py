"""Checks of the options that several parts of the package take."""

import numbers
import operator
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.errors import error
from anabranch.files import AnyPath, as_path

MOST_THREADS = MOST_STREAMS = 2**31 - 1


def integer(name: str, value: Any, low: int = 0, high: int = 2**63 - 1) -> int:
    """One integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise error(TypeError, f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if number < low:
        raise error(ValueError, f"{name} must be at least {low:,}, not {shown(number)}")
    if number > high:
        raise error(ValueError, f"{name} is past the limit of {high:,}")
    return number


def flag(name: str, value: Any) -> bool:
    """A string such as "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise error(TypeError, f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def shown(number: Any) -> str:
    """Python refuses to print an integer of thousands of digits."""
    bits = int(number).bit_length()
    return str(number) if bits <= 128 else f"{'-' * (number < 0)}2**{bits - 1} or beyond"


def most_streams(streams: Any) -> int | None:
    """None stands for "auto"."""
    if not isinstance(streams, str):
        return integer("streams", streams, 1, MOST_STREAMS)
    if streams != "auto":
        raise error(ValueError, f"streams must be 'auto' or an integer, not {streams!r}")
    return None


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def checks_every_plan() -> bool:
    return is_switched_on("ANABRANCH_CHECK_PLANS")


@dataclass(frozen=True)
class Options:
    strict: bool
    threads: int | None
    check: bool
    engine: str | None
    streams: int | str = "auto"
    memory_limit: int | None = None
    tf32: bool = False
    dump: str | None = None
    device: int | None = None
    """The CUDA device to trace on. Without one, the trace finds out whether it needs any."""


def checked_options(
    strict: bool,
    threads: Any,
    check: bool,
    reference: bool,
    streams: Any,
    memory_limit: Any,
    tf32: bool = False,
    dump: AnyPath | None = None,
) -> Options:
    strict, check, tf32 = flag("strict", strict), flag("check", check), flag("tf32", tf32)
    engine = "reference" if flag("reference", reference) else None
    if threads is not None:
        threads = integer("threads", threads, 1, MOST_THREADS)
    if memory_limit is not None:
        memory_limit = integer("memory_limit", memory_limit)
    streams = most_streams(streams) or "auto"
    folder = None if dump is None else str(as_path(dump).absolute())
    return Options(strict, threads, check, engine, streams, memory_limit, tf32, folder)
