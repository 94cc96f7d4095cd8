"""The public surface is as the listings in this folder pin it, and as `docs/api.md` describes it.

What a release has made public stays. After an addition, ANABRANCH_UPDATE_GOLDEN=1 rewrites the
listings. That of `anabranch.torch` is checked in `tests/pytorch`.
"""

import argparse
import json
import re

import numpy as np
import pytest

import anabranch as ab
from anabranch import mpi, ops
from anabranch.cli import main
from anabranch.cli.arguments import parser
from anabranch.ops.registry import STRUCTURAL
from manual import ROOT, text_of
from surface import assert_pinned, modules, promises, read, unnamed_results

NESTED = ("outputs", "cpu", "gpus", "extras", "cache")
"""The keys of the command's JSON that hold keys of their own, and not those of a public type."""
COMMANDS = {
    "run": "net.anabranch --shape x=2",
    "explain": "net.anabranch",
    "bench": "net.anabranch --runs 1 --profile",
    "compile": "net.anabranch --output copy.anabranch",
    "info": "",
}


def test_python_names():
    assert_pinned(modules(ab, ab.plan, ab.scopes, mpi, received=[ab.types]), "python")


def test_onnx_names():
    pytest.importorskip("onnx")
    assert_pinned(modules(ab.onnx, received=[ab.onnx.backend]), "onnx")


def test_whatever_is_returned_has_a_public_type():
    assert unnamed_results(ab, ab.plan, ab.scopes, ab.types) == []


def test_the_ops_of_graphs():
    def described(op):
        fewest, most = op.inputs
        inputs = str(fewest) if fewest == most else f"{fewest} to {most or 'any'}"
        defaults = (f"{name}={value!r}" for name, value in op.defaults.items())
        return f"{op.name}({', '.join((inputs, *op.required, *defaults))})"

    declared = [described(op) for op in ops.BUILT_IN.values() if op.name in ops.names()]
    assert_pinned({"structural": sorted(STRUCTURAL), "built in": sorted(declared)}, "ops")


def test_the_command_and_the_environment(tmp_path, monkeypatch, capsys):
    def arguments(command):
        actions = (it for it in command._actions if it.dest not in ("help", "command"))
        return [", ".join(it.option_strings) or it.dest.upper() for it in actions]

    def keys(fields):
        for key, value in fields.items():
            yield key
            if key in NESTED:
                yield from (f"{key}.{it}" for it in (value[0] if type(value) is list else value))

    monkeypatch.chdir(tmp_path)
    graph = ab.Graph()
    graph.outputs = [graph.add("negative", [graph.input("x", (2,), float)])]
    ab.compile(graph).save("net.anabranch")
    whole = parser()
    (commands,) = (it for it in whole._actions if isinstance(it, argparse._SubParsersAction))
    sections = {"command": arguments(whole)}
    for name, command in commands.choices.items():
        assert main([name, "--json", *COMMANDS[name].split()]) == 0
        fields = json.loads(capsys.readouterr().out)
        sections[f"command {name}"] = arguments(command) + [f'"{it}"' for it in keys(fields)]

    sources = (*ROOT.glob("python/**/*.py"), *ROOT.glob("rust/*/src/**/*.rs"))
    text = "".join(it.read_text(encoding="utf-8") for it in sources)
    variables = re.compile(r"ANABRANCH_\w+").findall
    for_testing = variables(text_of("docs/architecture/testing.md"))
    sections["environment"] = sorted({*variables(text)} - {*for_testing})
    assert_pinned(sections, "command")


def test_the_attributes_of_errors():
    class Idle(ab.Engine):
        name = "idle"

    unknown = ab.Graph()
    unknown.outputs = [unknown.add("unheard_of")]
    failures = {
        "cycle": lambda: ab.plan.toposort(2, [(0, 1), (1, 0)]),
        "memory limit": lambda: ab.plan.schedule(1, [], [8], memory_limit=1),
        "unsafe schedule": lambda: ab.plan.check([[0], [1]], edges=[(0, 1)]),
        "no engine": lambda: ab.Partitioning(unknown, [Idle()]),
    }
    names = []
    for fail in failures.values():
        with pytest.raises(ab.Error) as caught:
            fail()
        names += vars(caught.value)
    assert_pinned({"errors": sorted(names)}, "errors")


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        ("f(x, y=1, *, z=2, more=3)", True),
        ("g(x, y=1, *, z=2)", False),
        ("f(x, y=1)", False),
        ("f(x, y=2, *, z=2)", False),
        ("f(x, *, y=1, z=2)", False),
        ("f(x, more=3, y=1, *, z=2)", False),
        ("f(x, y=1, *, z=2, more)", False),
    ],
)
def test_which_changes_break_a_promise(later, is_kept):
    old, new = (set(promises({"module": [it]})) for it in ("f(x, y=1, *, z=2)", later))
    assert (old <= new) == is_kept


def reference():
    """The text under each heading."""
    parts = re.split(r"^#+ (.*)\n", text_of("docs/api.md"), flags=re.MULTILINE)[1:]
    return dict(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))


def code(text):
    return set(re.findall(r"`(.*?)`", text))


def rows(table):
    return re.findall(r"^\| (`.*?) \| (.*?) \|", table, re.MULTILINE)


def pinned(*names):
    return {k: v for name in names for k, v in read(ROOT / "tests" / "api" / f"{name}.txt").items()}


def test_the_reference_has_every_signature_and_no_other():
    page = reference()
    del page["the command"]
    found = {title: code(" ".join(it for it, _ in rows(body))) for title, body in page.items()}
    for name, members in rows(page["anabranch.types"]):
        found[f"anabranch.types.{name.strip('`').lower()}"] = code(members)

    expected = pinned("python", "onnx", "torch", "errors")
    expected["environment"] = pinned("command")["environment"]
    del expected["anabranch.onnx.backend.Backend"]  # Its methods are the module's functions.
    assert {title: names for title, names in found.items() if names} == {
        title.lower(): {it for it in lines if not re.match(r"__\w+\(|__call__", it)}
        for title, lines in expected.items()
    }


def test_the_reference_has_every_flag_and_key_of_the_command():
    sections = pinned("command")
    del sections["environment"]
    words = re.findall(r"[\w-]+", " ".join(it for lines in sections.values() for it in lines))
    assert set(words) - code(reference()["the command"]) == set()


def test_the_manual_names_every_op_but_numpys_ufuncs():
    names = {it.partition("(")[0] for lines in pinned("ops").values() for it in lines}
    pages = "".join(map(text_of, ROOT.glob("docs/framework/*.md")))
    named = set(re.findall(r"`(\w+)", pages))
    assert [it for it in names - named if not isinstance(getattr(np, it, None), np.ufunc)] == []
