"""Imports point one way, in the package and in each crate. Those inside functions count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# From the bottom up. A part may use only those on earlier lines.
PACKAGE = """
    concurrency spans timing patience scoping
    pickles
    decorated errors naming
    devices files codegen
    options ops
    engines graph plan report
    partition trace
    control function scopes
    function_copies mpi program recorder
    onnx
    compiling
    cli onnx.backend torch types
    main
"""
CRATES = {
    "core": """
        cluster limits rates schedule types checker
        ops order
        ir
        error kernel model overlap pieces regions simplify
        hazards isolate options partition place plan recorder verify
        fuse nest rematerialise
        assemble
        lower
        pipeline
    """,
    "runtime": """
        forks
        mapped pool
        matmul
        executor
    """,
}
# They stand for the whole, so they load its parts on demand.
INDEXES = {"", "pickles", "onnx"}


def upward(uses, layers):
    heights = {it: at for at, line in enumerate(layers.splitlines()) for it in line.split()}
    assert {part for pair in uses for part in pair} == set(heights), "every part has one layer"
    return sorted((a, b) for a, b in uses if a != b and heights[a] <= heights[b])


def imported_names(node):
    """But for those that only a type checker sees."""
    if isinstance(node, ast.Import):
        yield from (it.name for it in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level
        yield from (f"{node.module}.{it.name}" for it in node.names)
    elif not isinstance(node, ast.expr):
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
            yield from imported_names(child)


@pytest.fixture(scope="module")
def imports():
    """For each module, those that it imports. The names have no prefix and no underscores."""

    def plain(names):
        return ".".join(it.strip("_") for it in names[1:] if it != "__init__")

    home = ROOT / "python"
    paths = {plain(it.relative_to(home).with_suffix("").parts): it for it in home.rglob("*.py")}
    found = {}
    for module, path in paths.items():
        names = (it.split(".") for it in imported_names(ast.parse(path.read_bytes())))
        ours = (plain(it) for it in names if it[0] == "anabranch" and it[1] != "_native")
        homes = {it if it in paths else it.rpartition(".")[0] for it in ours}
        found[module] = set() if module in INDEXES else homes
    return found


def test_the_layers_of_the_package(imports):
    def part(module):
        return module if module in PACKAGE.split() else module.partition(".")[0]

    uses = {(part(a), part(b)) for a, used in imports.items() for b in used}
    assert upward(uses, PACKAGE) == []


def test_no_modules_import_each_other(imports):
    TopologicalSorter(imports).prepare()


@pytest.mark.parametrize("crate", CRATES)
def test_the_layers_of_a_crate(crate):
    home, uses = ROOT / "rust" / crate / "src", set()
    for path in home.rglob("*.rs"):
        if path.stem not in ("lib", "tests", "testing"):
            part = path.relative_to(home).parts[0].removesuffix(".rs")
            text = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text(encoding="utf-8"))[0]
            used = re.findall(r"crate::(\{|\w+)", re.sub("//.*", "", text))
            uses |= {(part, it) for it in (part, *used) if it != "testing"}
    assert upward(uses, CRATES[crate]) == []
