"""Golden tests of passes.

A file in golden/ is a graph and then any number of cases. A case is a line `>>> statements`,
followed by what they print. They run on a fresh parse of the graph, called `g`.
ANABRANCH_UPDATE_GOLDEN=1 writes down what they print now.
"""

import os
import re
from pathlib import Path

import pytest

import anabranch as ab
from graph_checks import names

FILES = sorted((Path(__file__).parent / "golden").glob("*.txt"))


def print_types(g):
    for node in g.nodes(recursive=True):
        print(f"{node.graph.name}.{node.name}:", *(f"{it.dtype} {it.shape}" for it in node.outputs))


def print_layouts(g, **options):
    layouts = g.infer_layouts(allow_conflicts=True, **options)
    for node in g.nodes(recursive=True):
        print(f"{node.name}:", *layouts.inputs(node), "->", *(layouts[it] for it in node.outputs))
    for conflict in layouts.conflicts:
        print(conflict)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_golden(path, capsys):
    expected = path.read_text(encoding="utf-8")
    source, *cases = re.split(r"^>>> ", expected, flags=re.MULTILINE)
    assert cases
    sections = [source.rstrip()]
    for case in cases:
        statements = case.partition("\n")[0]
        helpers = {it.__name__: it for it in (names, print_types, print_layouts)}
        exec(statements, {"ab": ab, "g": ab.Graph.parse(source), **helpers})
        sections.append(f">>> {statements}\n{capsys.readouterr().out.rstrip()}")
    actual = "\n\n".join(sections) + "\n"
    if os.environ.get("ANABRANCH_UPDATE_GOLDEN") == "1":
        path.write_text(actual, encoding="utf-8")
        pytest.skip("rewritten")
    assert actual == expected
