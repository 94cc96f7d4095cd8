"""Writes a file whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from anabranch.errors import Error, error

AnyPath = str | os.PathLike[str]


def as_path(path: AnyPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise error(TypeError, f"a path is needed, not {type(path).__name__}")
    return Path(path)


@contextmanager
def naming(action: str, path: AnyPath) -> Iterator[None]:
    """Makes a failure of the file system an `Error` that names the file."""
    try:
        yield
    except OSError as cause:
        if isinstance(cause, Error):
            raise
        raise error(type(cause), f"cannot {action} {path}: {cause.strerror or cause}") from cause


@contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """Until the `with` has ended well, whatever was at the path stays there."""
    with naming("write", path):
        if (given := as_path(path)).exists() and not given.is_file():
            # Renaming would replace a device or a pipe, instead of writing to it.
            with given.open("wb") as file:
                yield file
            return
        target = given.resolve()
        temporary = target.with_name(f".anabranch-{os.urandom(8).hex()}")
        try:
            with temporary.open("xb") as file:
                with suppress(OSError):
                    temporary.chmod(target.stat().st_mode & 0o777)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_text(path: AnyPath, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
