"""A model's inputs, from files or made up."""

import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anabranch import files
from anabranch.errors import error
from anabranch.ops.declaration import Array
from anabranch.program import feeds as checks
from anabranch.program.steps import Input

Shapes = Sequence[tuple[str, tuple[int, ...]]]


def gather(
    inputs: Sequence[Input], sources: Sequence[str], shapes: Shapes, makes_up: bool
) -> dict[str, Array]:
    """With `makes_up` or any `shapes`, inputs that are not given are made up if they can be."""
    declared = {it.name: it for it in inputs}
    needed = [it for it in inputs if it.is_needed]
    feeds: dict[str, Array] = {}
    given = [pair for source in sources for pair in _read(source, declared, needed)]
    for name, shape in shapes:
        given.append((name, _made_up(declared[name], shape) if name in declared else np.empty(0)))
    for name, array in given:
        if feeds.setdefault(name, array) is not array:
            raise error(ValueError, f"the input '{name}' is given twice")
    known = [it for it in needed if it.name in feeds]
    checks.gather([it._replace(is_needed=False) for it in inputs], feeds)
    symbols = checks.verify(known, [feeds[it.name] for it in known])
    for it in (it for it in needed if it.name not in feeds and (makes_up or shapes)):
        extents: Any = tuple(checks.extent(each, symbols) for each in it.type.shape or ())
        if it.type.shape is None or None in extents:
            shown = "unknown" if it.type.shape is None else list(it.type.shape)
            advice = f"give it by --shape {it.name}=... or --feed {it.name}=FILE"
            raise error(ValueError, f"the shape of the input '{it.name}' is {shown}:  {advice}")
        feeds[it.name] = _made_up(it, extents)
    return feeds


def _made_up(declared: Input, shape: tuple[int, ...]) -> Array:
    """Integers are 1, which is sound as an index, a count or a mask. Floats are random."""
    dtype = declared.type.dtype
    if dtype is None:
        raise error(
            TypeError,
            f"the input '{declared.name}' has no NumPy number type, so it cannot be made up",
        )
    try:
        if dtype.kind in "fc":
            random = np.random.default_rng(zlib.crc32(declared.name.encode()))
            return np.asarray(random.standard_normal(shape, np.float32), dtype)
        return np.ones(shape, dtype)
    except ValueError as cause:
        raise error(ValueError, f"no input can have the shape {shape}: {cause}") from None


def _read(source: str, declared: dict[str, Input], needed: list[Input]) -> list[tuple[str, Array]]:
    name, _, path = ("", "", source) if Path(source).exists() else source.partition("=")
    name, path = (name, path) if path else ("", source)
    with files.naming("read", path), open(path, "rb") as file:
        try:
            whole = file if file.seekable() else io.BytesIO(file.read())
            loaded = np.load(whole, allow_pickle=False)
            arrays = None if isinstance(loaded, np.ndarray) else _members(loaded)
        except (OSError, MemoryError):
            raise
        except Exception as cause:  # The readers of headers and archives raise all kinds.
            reason = "" if "pickle" in str(cause) else f": {cause}"
            raise error(ValueError, f"{path} is no .npy or .npz file of numbers{reason}") from None
    if arrays is not None:
        if name and name not in arrays and len(arrays) != 1:
            raise error(ValueError, f"{path} has no array '{name}', only {list(arrays)}")
        if name:
            return [(name, arrays[name] if name in arrays else arrays.popitem()[1])]
        return [*arrays.items()]
    if not name and (name := Path(path).stem) not in declared:
        if len(needed) != 1:
            names = [it.name for it in needed]
            raise error(ValueError, f"say which input {path} is, as NAME={path}; there are {names}")
        name = needed[0].name
    return [(name, loaded)]


def _members(archive: Any) -> dict[str, Array]:
    """An archiver may have added files of its own, which NumPy gives as bytes."""
    return {name: it for name, it in archive.items() if isinstance(it, np.ndarray)}
