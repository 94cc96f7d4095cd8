"""Reads the pages of the manual, and runs their examples."""

import contextlib
import io
import re
from pathlib import Path

from sources import execute

ROOT = Path(__file__).parents[2]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def run_examples(page):
    """In order, as one script. It has to print the page's blocks of text."""
    assert blocks(page, "python")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        names = execute("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    for text in blocks(page, "text"):
        assert text in printed.getvalue()
    return names
