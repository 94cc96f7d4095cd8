"""The cases of `benches.onnx_models`. As a script, it measures one side's start in this process."""

import importlib
import json
import os
import re
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

THREADS = 2
RUNS = 5
MODELS = Path(os.environ.get("ANABRANCH_MODELS") or Path.home() / ".cache/anabranch-models")
CORPUS = Path(os.environ.get("ANABRANCH_CORPUS") or "$ANABRANCH_CORPUS")
IMPORTS = {
    "anabranch": ("anabranch.onnx", "anabranch.onnx._operators", "anabranch.codegen.llvm.machine"),
    "onnxruntime": ("onnxruntime",),
}
"""With the modules that are otherwise imported on first use."""


class Case(NamedTuple):
    path: Path
    feeds: dict[str, np.ndarray]
    most: float
    """Our time over ONNX Runtime's."""
    aim: float
    most_kernels: int | None = None


class Start(NamedTuple):
    """Seconds since the imports ended, and resident bytes above theirs."""

    loaded: float
    first_result: float
    peak_bytes: float


def _cases() -> dict[str, Case]:
    random = np.random.default_rng(0)

    def words(length: int) -> dict[str, np.ndarray]:
        ids = random.integers(1000, 30000, (1, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    def sentence(length: int) -> dict[str, np.ndarray]:
        return words(length) | {"token_type_ids": np.zeros((1, length), np.int64)}

    image = {"pixel_values": random.standard_normal((1, 3, 224, 224), np.float32)}
    frame = {
        "input": random.standard_normal((1, 576), np.float32) / 10,
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000),
    }
    return {
        "minilm-16": Case(MODELS / "minilm/model.onnx", sentence(16), 1.0, 0.8, 80),
        "minilm-128": Case(MODELS / "minilm/model.onnx", sentence(128), 1.0, 0.8, 80),
        "distilgpt2": Case(MODELS / "distilgpt2/model.onnx", words(32), 1.0, 1.0),
        "silero": Case(CORPUS / "onnx/silero_vad.onnx", frame, 1.0, 0.5),
        "resnet-50": Case(MODELS / "resnet50/model.onnx", image, 1.3, 1.0),
    }


CASES = _cases()


def session(path: Path, profile: Path | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _resident(field: str) -> int:
    """It counts the pages of mapped files too."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def measure_start(side: str, case: Case) -> Start:
    for module in IMPORTS[side]:
        importlib.import_module(module)
    imported, started = _resident("VmRSS"), time.perf_counter()
    if side == "anabranch":
        run = sys.modules[side].compile(case.path, threads=THREADS).run
    else:
        run = partial(session(case.path).run, None)
    loaded = time.perf_counter() - started
    run(case.feeds)
    first_result = time.perf_counter() - started
    for _ in range(RUNS):
        run(case.feeds)
    return Start(loaded, first_result, _resident("VmHWM") - imported)


if __name__ == "__main__":
    print(json.dumps(measure_start(sys.argv[1], CASES[sys.argv[2]])))
