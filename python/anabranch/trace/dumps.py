"""The files around those that the passes write for the option `dump`."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from anabranch import _native, files
from anabranch.trace.entries import Origin


def begin(parent: str, origins: Sequence[Origin]) -> str:
    """Makes a new folder for one plan."""
    with files.naming("write to", parent):
        Path(parent).mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            with suppress(FileExistsError):
                (folder := Path(parent, f"plan-{number}")).mkdir()
                break
    lines = (f"# {number}: {it.name} at {it.location}\n" for number, it in enumerate(origins))
    files.write_text(folder / "origins.txt", "".join(lines))
    return str(folder)


def end(folder: str, plan: _native.Plan) -> None:
    files.write_text(Path(folder, "plan.txt"), plan.listing())
