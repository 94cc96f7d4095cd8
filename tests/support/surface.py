"""Lists what a user can reach, as sections of lines, and compares that with a pinned listing.

A member is written as a call, as a bare name if it is read, or as `name =` if it may be assigned.
"""

import ast
import dataclasses
import inspect
import os
import re
import textwrap
from functools import cached_property
from itertools import takewhile

import pytest

from manual import ROOT

PROTOCOLS = (
    "__bool__",
    "__call__",
    "__contains__",
    "__enter__",
    "__getitem__",
    "__iter__",
    "__len__",
)


class Text(str):
    __repr__ = str.__str__


def call(name, function, is_method=False):
    def shown(default):
        if isinstance(default, type) and default is not inspect.Parameter.empty:
            return Text(default.__name__)
        return Text(f'"{default}"') if isinstance(default, str) else default

    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    bare = [it.replace(annotation=it.empty, default=shown(it.default)) for it in parameters]
    return f"{name}{inspect.Signature(bare)}"


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "anabranch"


def assigned_attributes(method):
    method = inspect.unwrap(method) if inspect.isfunction(method) else method
    if not inspect.isfunction(method) or method.__code__.co_filename.startswith("<"):
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
    stores = (it for it in nodes if isinstance(it, ast.Attribute) and type(it.ctx) is ast.Store)
    return [it.attr for it in stores if ast.unparse(it.value) == "self"]


def members(kind, described):
    """Without those that it inherits from another library, or from a class in `described`."""
    lines = {}
    inherited = {it for base in kind.__mro__[1:] if base in described for it in base.__mro__}
    for base in (it for it in kind.__mro__[::-1] if is_ours(it) and it not in inherited):
        lines |= {name: name for name in inspect.get_annotations(base)}
        for name, member in vars(base).items():
            lines |= {it: it for it in assigned_attributes(member)}
            if isinstance(member, property) and member.fset:
                lines[name] = f"{name} ="
            elif isinstance(member, staticmethod | classmethod) or inspect.isfunction(member):
                lines[name] = call(name, getattr(kind, name), inspect.isfunction(member))
            else:
                lines[name] = name
    return sorted(line for name, line in lines.items() if name[0] != "_" or name in PROTOCOLS)


def modules(*each, received=()):
    """A section for each module and class. Those of the `received` modules have no constructor."""
    exported = {it: {name: getattr(it, name) for name in it.__all__} for it in (*each, *received)}
    classes = [it for names in exported.values() for it in names.values() if isinstance(it, type)]
    sections = {}
    for module, names in exported.items():
        sections[module.__name__] = lines = []
        for name, value in sorted(names.items()):
            is_class = isinstance(value, type)
            is_made = is_class and is_ours(value) and not dataclasses.is_dataclass(value)
            is_made = is_made and module in each and inspect.isfunction(value.__init__)
            is_called = is_made if is_class else callable(value)
            lines.append(call(name, value) if is_called else name)
            if is_class and (found := members(value, classes)):
                sections[f"{module.__name__}.{name}"] = found
    return sections


def unnamed_results(*each):
    """The package's classes that public members are declared to give, but that are not public."""
    public = [getattr(module, name) for module in each for name in module.__all__]
    annotated = []
    for it in public:
        if isinstance(it, type):
            fields = inspect.get_annotations(it).items()
            annotated += [(it, kind) for name, kind in fields if name[0] != "_"]
        for member in [v for k, v in vars(it).items() if k[0] != "_"] if type(it) is type else [it]:
            function = member.func if isinstance(member, cached_property) else member
            function = getattr(function, "fget", function)
            annotated.append((it, getattr(function, "__annotations__", {}).get("return")))
    sources = (it.read_text(encoding="utf-8") for it in ROOT.glob("python/**/*.py"))
    ours = {name for text in sources for name in re.findall(r"^class (\w+)", text, re.MULTILINE)}
    named = {getattr(it, "__name__", None) for it in public}
    words = {word for _, kind in annotated for word in re.findall(r"\w+", str(kind))}
    return sorted(words & ours - named)


def read(path):
    sections = re.split(r"^\[(.*)\]\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    pairs = zip(sections[::2], sections[1::2], strict=True)
    return {title: body.strip().splitlines() for title, body in pairs}


def promises(sections):
    """What callers may rely on. A release that only adds members and options keeps them all."""
    for title, lines in sections.items():
        for line in lines:
            name, _, listed = line.removesuffix(")").partition("(")
            parameters = listed.split(", ") if listed else []
            positional = takewhile(lambda it: not it.startswith("*"), parameters)
            required = [it for it in parameters if "=" not in it and not it.startswith("*")]
            facts = (*parameters, *enumerate(positional), f"requires {required}")
            for subject in {name, name.removesuffix(" =")}:
                yield from ((title, subject, fact) for fact in facts)


def assert_pinned(sections, name):
    path = ROOT / "tests" / "api" / f"{name}.txt"
    broken = set(promises(read(path))) - set(promises(sections))
    assert broken == set(), "what has been public has to stay"
    text = "\n".join(f"[{title}]\n" + "\n".join(lines) + "\n" for title, lines in sections.items())
    if os.environ.get("ANABRANCH_UPDATE_GOLDEN") == "1":
        path.write_text(text, encoding="utf-8")
        pytest.skip("rewritten")
    assert text == path.read_text(encoding="utf-8"), "ANABRANCH_UPDATE_GOLDEN=1 pins additions"
