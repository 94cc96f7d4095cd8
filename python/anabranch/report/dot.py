"""A plan for Graphviz: a box per instruction, in clusters by scope."""

import itertools
from collections.abc import Iterator, Sequence

from anabranch.report.sections import Section

COLOURS = {"cpu": "#9ecae1", "cuda": "#a1d99b", "reference": "#fdae6b", "other": "#bcbddc"}


def render(name: str, sections: Sequence[Section]) -> str:
    lines = [f"digraph {_quoted(name)} {{", "node [shape=box, style=filled];"]
    clusters = itertools.count()
    for number, section in enumerate(sections):
        lines.append(f"subgraph cluster_{next(clusters)} {{ label={_quoted(section.title)};")
        lines += _tasks(section, f"s{number}_", clusters)
        lines.append("}")
        events = set(section.events)
        for edge in dict.fromkeys([*section.edges, *section.events]):
            style = " [style=dashed, color=red]" if edge in events else ""
            lines.append(f"s{number}_{edge[0]} -> s{number}_{edge[1]}{style};")
    return "\n".join([*lines, "}\n"])


def _tasks(section: Section, prefix: str, clusters: Iterator[int]) -> Iterator[str]:
    paths = [[it for it in task.scope.split("/") if it] for task in section.tasks]
    inside: list[str] = []
    for number in sorted(range(len(paths)), key=paths.__getitem__):
        while paths[number][: len(inside)] != inside:
            inside.pop()
            yield "}"
        for part in paths[number][len(inside) :]:
            inside.append(part)
            yield f"subgraph cluster_{next(clusters)} {{ label={_quoted(part)};"
        task = section.tasks[number]
        label = _quoted(f"{task.kind}: {task.name}", task.location)
        colour = COLOURS.get(task.engine, COLOURS["other"])
        yield f'{prefix}{number} [label={label}, fillcolor="{colour}"];'
    yield from "}" * len(inside)


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities in a label, and limits a string's length."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    shown = ("".join(it if it.isprintable() else " " for it in line[:1000]) for line in lines)
    return '"' + "\\n".join(line.translate(escapes) for line in shown) + '"'
