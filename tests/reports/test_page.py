"""The HTML report in headless Chromium, and the DOT one in Graphviz."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import anabranch as ab

HOSTILE = '</script><img src=x onerror="window.broken=1"> \\N &lt; "q" <!--'


def missing(what):
    (pytest.fail if os.environ.get("ANABRANCH_REQUIRE_EXTRAS") == "1" else pytest.skip)(what)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is missing")


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is missing")
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", lambda it: problems.append(it.text))
    page.on("request", lambda it: it.url.startswith("file:") or problems.append(it.url))

    def show(text):
        (tmp_path / "plan.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "plan.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


def two_streams(x, y):
    with ab.scope("left"), ab.stream("first"):
        left = np.sort(np.cumsum(x) * 2)
    with ab.scope("right"), ab.scope("inner"), ab.stream("second"):
        right = np.cumsum(np.cumsum(y)[::-1])
    return left[::-1] + right


def two_streams_report():
    return ab.jit(two_streams).explain(np.ones(5000), np.ones(5000))


def hostile_report():
    graph = ab.Graph(HOSTILE)
    attributes = {"stream": HOSTILE, "scope": HOSTILE.replace("/", "|")}
    node = graph.add("cumsum", [graph.input("x")], name=HOSTILE, attributes=attributes)
    graph.outputs = [graph.add("spacing", [node], name=f"__proto__/{HOSTILE}\n")]
    return ab.compile(graph).explain({"x": np.ones(9)})


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def colours(page, canvas):
    script = """id => {
        const it = document.getElementById(id);
        const pixels = it.getContext("2d").getImageData(0, 0, it.width, it.height).data;
        return [...new Set(new Uint32Array(pixels.buffer))];
    }"""
    return {it.to_bytes(4, "little")[:3].hex() for it in page.evaluate(script, canvas)}


def test_the_graph_opens_scope_by_scope(show):
    page = show(two_streams_report().to_html())
    assert texts(page, ".group text")[::2] == ["left", "right"]
    assert sorted(texts(page, "#legend span")) == ["cpu", "reference"]
    page.locator(".group").nth(1).click()
    assert texts(page, "#path button") == ["two_streams", "right", "inner"]
    page.locator(".task").first.hover()
    assert f"cumsum at {__file__}" in page.text_content("#tip")
    page.locator("#path button").first.click()
    assert page.locator(".group").count() == 2


def test_the_timeline_and_the_arena_are_drawn_and_zoom_together(show):
    page = show(two_streams_report().to_html())
    assert {"9ecae1", "fdae6b"} <= (painted := colours(page, "timeline"))
    assert any(it[:2] > "a0" and it[2:4] < "40" for it in painted), "no event"
    before = page.locator("#arena").screenshot()
    page.locator("#timeline").hover(position={"x": 125, "y": 15})
    assert "cumsum" in page.text_content("#tip")
    page.mouse.wheel(0, -600)
    page.wait_for_function("() => document.readyState === 'complete'")
    page.locator("h1").hover()
    assert page.locator("#arena").screenshot() != before


def test_a_loop_is_a_section_of_its_own(show):
    f = ab.jit(lambda x: ab.fori_loop(0, 50, lambda _, x: np.sort(x) + 1, x))
    page = show(f.explain(np.ones(9)).to_html())
    page.select_option("#section", index=1)
    assert "sort" in texts(page, ".task text")


def test_names_stay_text_also_in_a_notebook(show):
    report = hostile_report()
    page = show(report.to_html())
    assert page.title() == page.text_content("h1") == f"Plan of {HOSTILE}"
    assert page.locator(".group").count() == 2
    assert page.locator("img").count() == 0 and page.evaluate("window.broken") is None
    frame = show(f'<meta charset="utf-8">{report._repr_html_()}').frame_locator("iframe")
    assert frame.locator("h1").text_content() == f"Plan of {HOSTILE}"
    assert frame.locator(".group").count() == 2


def test_ten_thousand_instructions_show_a_few_boxes_at_a_time(show):
    def long(x):
        for _ in [None] * 10_000:
            x = x @ x
        return x

    report = ab.jit(long, strict=True).explain(np.ones((2, 2)))
    assert report.kernels == 10_000
    page = show(report.to_html())
    for _ in range(2):
        assert 1 < page.locator(".group").count() <= 48
        page.locator(".group").first.click()
    assert page.locator(".task").count() == 48


def test_a_function_that_runs_plainly_has_a_page(show):
    with pytest.warns(ab.FallbackWarning):
        report = ab.jit(lambda x: print(x)).explain(1)
    assert "print" in show(report.to_html()).text_content("#summary")


def drawn(report):
    command = [program("dot"), "-Tjson"]
    outcome = subprocess.run(command, input=report.to_dot(), capture_output=True, text=True)
    assert (outcome.returncode, outcome.stderr) == (0, "")
    return json.loads(outcome.stdout)


def labels(drawing):
    steps = (step for it in drawing["objects"] for step in it.get("_ldraw_", ()))
    return [step["text"] for step in steps if "text" in step]


def test_graphviz_draws_scopes_and_events():
    report = two_streams_report()
    drawing = drawn(report)
    assert {"left", "right", "inner", "fallback: sort"} <= set(labels(drawing))
    assert sum(it.get("style") == "dashed" for it in drawing["edges"]) == report.events > 0


def test_graphviz_shows_names_as_they_are():
    assert {HOSTILE, f"node '{HOSTILE}'"} <= set(labels(drawn(hostile_report())))
