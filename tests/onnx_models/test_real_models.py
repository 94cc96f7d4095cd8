"""Real models match ONNX Runtime with no fallback.

ANABRANCH_MODELS names the folder that tools/export_models.py has filled. Without it, only the
model of the corpus runs.
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import agreeing, assert_same, by_runtime, numbers, session

import anabranch as ab


def outside(variable, name):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable], name)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def assert_native(path, runs, folder, tolerance):
    """Also after a trip through `save`."""
    program = agreeing(path, *runs, tolerance=tolerance)
    for report in map(program.explain, runs):
        assert (report.fallbacks, report.partitions) == ([], 1)
    ab.onnx.save(ab.onnx.load(path), copy := folder / "copy.onnx", external_data=True)
    onnx.checker.check_model(copy)
    assert_same(by_runtime(copy, runs[0]), by_runtime(path, runs[0]), tolerance)


@pytest.mark.parametrize(("rate", "samples", "batch"), [(16000, 576, 1), (8000, 288, 2)])
def test_silero_follows_a_signal_frame_by_frame(rate, samples, batch, tmp_path):
    path = outside("ANABRANCH_CORPUS", "onnx/silero_vad.onnx")
    program, oracle = ab.compile(path), session(path)
    ours = theirs = np.zeros((2, batch, 128), np.float32)
    for frame in range(5):
        feeds = {"input": numbers(batch, samples, seed=frame) / 4, "sr": np.array(rate)}
        _, ours = actual = program.run(feeds | {"state": ours})
        _, theirs = expected = oracle.run(None, feeds | {"state": theirs})
        assert_same(actual, expected, 1e-4)
    assert program.cache_info().misses == 1
    assert_native(path, [feeds | {"state": ours}], tmp_path, 1e-4)


def test_minilm(tmp_path):
    runs = [tokens(*it) for it in ((1, 16), (3, 7), (1, 1))]
    runs = [it | {"token_type_ids": it["input_ids"] % 2} for it in runs]
    assert_native(outside("ANABRANCH_MODELS", "minilm/model.onnx"), runs, tmp_path, 1e-4)


def test_resnet50(tmp_path):
    path = outside("ANABRANCH_MODELS", "resnet50/model.onnx")
    runs = [{"pixel_values": numbers(batch, 3, 224, 224)} for batch in (1, 2)]
    assert_native(path, runs, tmp_path, 1e-4)
    fusions = ab.compile(path).explain(runs[0]).scope_fusions
    assert Counter(it.pass_name for it in fusions)["product"] >= 49
    scopes = {it.attributes.get("scope") for it in ab.onnx.load(path)}
    assert "resnet/encoder/stages.0/layers.0/layer/0/activation" in scopes


def test_distilgpt2(tmp_path):
    path = outside("ANABRANCH_MODELS", "distilgpt2/model.onnx")
    assert_native(path, [tokens(1, 8), tokens(2, 5), tokens(1, 1)], tmp_path, 1e-4)


@pytest.mark.parametrize(("name", "length"), [("minilm", 16), ("minilm", 128), ("distilgpt2", 32)])
def test_transformers_fuse_and_pack_tightly(name, length):
    program = ab.compile(outside("ANABRANCH_MODELS", f"{name}/model.onnx"), threads=2)
    report = program.explain({it: np.ones((1, length), np.int64) for it in program.input_names})
    made = Counter(it.pass_name for it in report.scope_fusions if it.refusal is None)
    assert (made["attention"], made["gelu"]) == (6, 6)
    assert report.kernels <= 80
    assert report.arena_bytes <= 1.05 * report.lower_bound_bytes


def test_the_example_ranks_the_answer_first():
    script = Path(__file__).parents[2] / "examples/sentences.py"
    command = [sys.executable, script, "--model", outside("ANABRANCH_MODELS", "minilm")]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 6 and "sediment" in lines[1]
