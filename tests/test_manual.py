"""The examples of the README and the manual run, and what their pages point to exists."""

import re
import shlex
import tomllib

import numpy as np
import pytest

import anabranch as ab
from anabranch.cli import main
from manual import ROOT, blocks, run_examples, text_of

README = "README.md"
PAGES = [README, *sorted(it.relative_to(ROOT).as_posix() for it in ROOT.glob("docs/**/*.md"))]
RUN_ELSEWHERE = {
    "docs/cuda.md": "tests/cuda/test_cuda_programs.py",
    "docs/machines.md": "tests/machines/test_dask.py",
    "docs/torch.md": "tests/pytorch/test_torch_compile.py",
}
FENCED = re.compile(r"^```(\w*)\n.*?^```", re.DOTALL | re.MULTILINE)


def test_the_readme_does_what_the_plain_function_does(monkeypatch, capsys):
    (source,) = blocks(README, "python")
    exec(source, jitted := {})
    assert re.search(r"fallbacks +0", capsys.readouterr().out)
    monkeypatch.setenv("ANABRANCH_DISABLE", "1")
    exec(source.rpartition("print")[0], plain := {})
    assert np.array_equal(jitted["u"], plain["u"]) and jitted["peak"] == plain["peak"]


@pytest.mark.parametrize(
    "page", [it for it in PAGES[1:] if blocks(it, "python") and it not in RUN_ELSEWHERE]
)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_no_example_is_left_out():
    languages = {it for page in PAGES for it in FENCED.findall(text_of(page))}
    assert languages <= {"", "python", "sh", "text"}
    for page, test in RUN_ELSEWHERE.items():
        assert f'run_examples("{page}")' in text_of(test)


def test_the_examples_of_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = ab.Graph()
    graph.outputs = [graph.add("negative", [graph.input("x", ("n", 128), np.float32)])]
    ab.onnx.save(graph, "model.onnx")
    np.save("x.npy", np.ones((2, 128), np.float32))
    lines = "".join(it for page in PAGES for it in blocks(page, "sh")).splitlines()
    for line in (it for it in lines if it.startswith("anabranch ")):
        assert main(shlex.split(line, comments=True)[1:]) == 0, line
    with np.load("results.npz") as results:
        assert [it.sum() for it in results.values()] == [-256]


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", text_of(page)))
    here = ROOT / page
    return [((here.parent / path if path else here).resolve(), anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [it for it in links(page) if it[1] and it[1] not in anchors(it[0])] == []


@pytest.mark.parametrize("page", PAGES)
def test_no_section_is_empty(page):
    assert not re.findall(r"^(##+) (.*)\n+(?:\1 |\Z)", text_of(page), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES[1:])
def test_a_page_is_linked_from_the_one_above_it(page):
    folder = page.rpartition("/")[0]
    above = README if folder == "docs" else f"{folder}.md"
    assert (ROOT / page).resolve() in dict(links(above))


@pytest.mark.parametrize("page", PAGES)
def test_the_files_targets_and_extras_that_a_page_names_exist(page):
    code = " \n".join([*re.findall(r"`(.*?)`", text_of(page)), *blocks(page, "sh")])
    paths = re.findall(r"(?<![\w/])(?:benches|examples|python|rust|tests|tools)/[\w/.]*", code)
    modules = re.findall(r"-m ((?:benches|tools)[\w.]*)", code)
    paths += [it.replace(".", "/") for it in modules]
    assert [
        it for it in paths if not any((ROOT / f"{it}{end}").exists() for end in ("", ".py"))
    ] == []

    targets = re.findall(r"^([\w-]+):", text_of("Makefile"), re.MULTILINE)
    assert set(re.findall(r"\bmake ([\w-]+)", code)) <= set(targets)
    extras = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"]
    assert set(re.findall(r'"\.\[(\w+)\]"', code)) <= set(extras)
