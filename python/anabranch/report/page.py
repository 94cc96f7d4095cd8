"""The report as one HTML page that needs nothing else.

Users' names travel only as JSON, and the script shows them only as text.
"""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from anabranch.report.dot import COLOURS
from anabranch.report.sections import Section

_MOST_SOURCES = 30
_PARTS = ("common.js", "graph.js", "charts.js", "main.js")


def render(name: str, summary: str, sections: Sequence[Section]) -> str:
    folder = files(__package__) / "assets"
    script = "".join((folder / part).read_text("utf-8") for part in _PARTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    data = {"summary": summary, "colours": COLOURS, "sections": [*map(_fields, sections)]}
    # Only "<" could end the element, or start a comment in it.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta http-equiv="Content-Security-Policy" '
        f'content="{policy}">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>Plan of {html.escape(name)}</title>\n"
        f"{(folder / 'body.html').read_text('utf-8')}"
        f'<script id="data" type="application/json">{text}</script>\n'
        f"<script>{script}</script>\n</html>\n"
    )


def framed(page: str) -> str:
    """For a notebook, whose styles and scripts it must not meet."""
    style = "width:100%;height:760px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _fields(section: Section) -> dict[str, Any]:
    tasks = [
        {
            "kind": task.kind,
            "engine": task.engine,
            "name": task.name,
            "scope": task.scope,
            "stream": task.stream,
            "start": task.start,
            "end": task.start + task.nanoseconds,
            "sources": [f"{it.op} at {it.location}" for it in task.sources[:_MOST_SOURCES]],
        }
        for task in section.tasks
    ]
    shared = ("title", "streams", "edges", "events", "blocks")
    return {"tasks": tasks} | {name: getattr(section, name) for name in shared}
