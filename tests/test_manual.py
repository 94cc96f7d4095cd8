"""The examples in the README and the manual run, and their links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

from sources import execute

ROOT = Path(__file__).parent.parent
PAGES = sorted(ROOT.glob("docs/**/*.md"))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_readme_does_what_the_plain_function_does(monkeypatch, capsys):
    (source,) = examples(ROOT / "README.md")
    exec(source, jitted := {})
    assert re.search(r"fallbacks +0", capsys.readouterr().out)
    monkeypatch.setenv("ANABRANCH_DISABLE", "1")
    exec(source.rpartition("print")[0], plain := {})
    assert np.array_equal(jitted["u"], plain["u"]) and jitted["peak"] == plain["peak"]


@pytest.mark.parametrize(
    "page",
    [it for it in PAGES if examples(it) and it.stem not in ("torch", "cuda")],
    ids=lambda it: it.stem,
)
def test_the_examples_of_a_page_run_in_order(page):
    execute("\n".join(examples(page)), {"__name__": "__main__"})


def test_links_lead_to_files_and_the_readme_lists_every_page():
    def linked(page):
        targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
        return {(page.parent / target).resolve() for target in targets}

    assert [it for page in PAGES for it in linked(page) if not it.exists()] == []
    assert linked(ROOT / "README.md") == {it.resolve() for it in (*PAGES, ROOT / "LICENSE")}
