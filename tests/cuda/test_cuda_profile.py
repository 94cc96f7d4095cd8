"""Profiles on a GPU."""

import json

import numpy as np
from numpy.testing import assert_array_equal
from test_cuda_recorder import diamond

import anabranch as ab
from anabranch.engines.cuda.driver import stopwatch


def step(u, w):
    with ab.scope("loop"), ab.stream("side"):
        for _ in range(11):
            u[1:] += u[:-1] % 3
    with ab.scope("backward"):
        return w @ w if u[0] > 0 else w


def test_each_instruction_is_timed_and_runs_once_a_call(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(stopwatch, "_MOST_EVENTS", 5)
    expected, w = np.ones(6), np.ones((8, 8))
    u, f = gpu.to_device(expected), ab.jit(step, strict=True)
    profile = f.profile(u, gpu.to_device(w), runs=2, warm_up=1)
    f(u, gpu.to_device(w))
    for _ in range(4):
        step(expected, w)
    assert_array_equal(gpu.to_host(u), expected)
    assert {"loop", "backward"} == set(profile.by_scope()) and min(profile.seconds) > 0
    assert profile.scopes[profile.names.index("matmul")] == "backward"
    profile.save(tmp_path / "trace.json")
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    times = [(it["ts"], it["ts"] + it["dur"]) for it in spans if "mod" in it["name"]]
    assert len(times) == 11 and (flat := [end for pair in times for end in pair]) == sorted(flat)


def test_a_recorder_is_timed_on_the_device(gpu, cp):
    x, out = gpu.to_device(np.zeros(4)), gpu.to_device(np.zeros(4))
    profile = diamond(cp, x, out).profile(runs=2, warm_up=1)
    assert gpu.to_host(x).tolist() == [3] * 4
    assert [it > 0 for it in profile.seconds] == [True, True, True, False, True]
