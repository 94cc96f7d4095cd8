"""The text report, profiles and dumps."""

import json
import pickle

import numpy as np
import pytest

import anabranch as ab

X = np.ones((40, 40))


def centre(x):
    total = x.sum()
    return x - total


def test_a_refused_fusion_has_its_reason_and_both_lines():
    report, line = ab.jit(centre).explain(X), centre.__code__.co_firstlineno
    (refusal,) = report.refused_fusions
    assert refusal.producer == f"sum at {__file__}:{line + 1}"
    assert refusal.consumer == f"sub at {__file__}:{line + 2}"
    pair = f"{refusal.consumer} after {refusal.producer}"
    assert f"it needs the finished reduction:\n      {pair}" in str(report)
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    assert ab.jit(lambda x: np.exp(x + 1).sum()).explain(X).refused_fusions == []


def test_a_name_cannot_add_lines_to_the_text():
    graph = ab.Graph("a\n  kernels 99\x1b[2J")
    graph.outputs = [graph.add("exp", [graph.input("x")])]
    first = str(ab.compile(graph).explain({"x": X})).splitlines()[0]
    assert first == "plan of a\\n  kernels 99\\x1b[2J"


def test_the_ending_picks_the_form(tmp_path):
    report = ab.jit(centre).explain(X)
    for ending, start in (("html", "<!doctype"), ("dot", "digraph"), ("TXT", "plan of centre")):
        report.save(tmp_path / f"plan.{ending}")
        assert (tmp_path / f"plan.{ending}").read_text(encoding="utf-8").startswith(start)
    with pytest.raises(ab.Error, match="must end in"):
        report.save(tmp_path / "plan.png")
    with pytest.raises(FileNotFoundError, match=r"cannot write .*absent"):
        report.save(tmp_path / "absent" / "plan.html")


def train(x, counter):
    counter += 1
    with ab.scope("net"):
        with ab.scope("forward"), ab.stream("side"):
            y = ab.fori_loop(0, 7, lambda _, y: np.sort(y), x * 2)
        with ab.scope("backward"):
            return x.T @ x, y


def test_a_profile_by_op_scope_and_stream(tmp_path):
    counter = np.zeros(1)
    profile = ab.jit(train).profile(X, counter=counter, runs=3, warm_up=2)
    assert counter == 5 and min(profile.seconds) > 0
    ops, scopes, streams = profile.by_op(), profile.by_scope(), profile.by_stream()
    assert set(scopes) == {"net", "net/forward", "net/backward"} and len(streams) == 2
    assert profile.backward == scopes["net/backward"] == ops["matmul"]
    assert profile.forward + profile.backward == pytest.approx(profile.total())
    assert streams["side"] == pytest.approx(scopes["net/forward"]) and ops["sort"] < streams["side"]
    assert "backward" in str(profile)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {it["args"]["name"]: it["tid"] for it in events if it["ph"] == "M"}
    side = [it for it in events if it["ph"] == "X" and it["tid"] == lanes["side"]]
    assert [it["name"] for it in side].count("sort") == 7
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in zip(side, side[1:], strict=False))  # noqa: RUF007


def test_a_graph_takes_its_scopes_from_names():
    graph = ab.Graph()
    first = graph.add("cumsum", [graph.input("x")], name="/encoder/layer.0/Sum")
    graph.outputs = [graph.add("matmul", [first, first], attributes={"scope": "head"})]
    scopes = ab.compile(graph).profile({"x": X}, runs=1).by_scope()
    assert set(scopes) == {"encoder", "encoder/layer.0", "head"}


def test_only_a_plan_can_be_profiled():
    with pytest.warns(ab.FallbackWarning), pytest.raises(ab.Error, match="plain Python"):
        ab.jit(lambda: print()).profile()
    with pytest.raises(ab.Error, match="runs must be at least 1"):
        ab.jit(centre).profile(X, runs=0)


def test_a_parameter_named_like_an_option_is_not_taken_for_it():
    f = ab.jit(lambda x, runs=2: x * runs)
    with pytest.raises(ab.Error, match="takes the keyword 'runs' for itself"):
        f.profile(X, runs=3)
    assert f.profile(X, 3, runs=1).names == ("mul",)


def test_the_graph_is_dumped_after_each_pass(tmp_path):
    f = ab.jit(lambda x: np.exp(x) + np.exp(x), dump=tmp_path / "passes")
    f(X), f(X), f(X[0])
    assert sorted(it.name for it in (tmp_path / "passes").iterdir()) == ["plan-0", "plan-1"]
    paths = sorted((tmp_path / "passes" / "plan-0").iterdir())
    texts = {it.stem.partition("-")[2] or it.stem: it.read_text() for it in paths}
    assert [texts[it].count("exp(") for it in ("isolate", "simplify")] == [2, 1]
    assert f"exp at {__file__}" in texts["origins"] and "launch" in texts["plan"]
    with pytest.raises(ab.Error, match="cannot write to"):
        ab.jit(centre, dump=paths[0])(X)
