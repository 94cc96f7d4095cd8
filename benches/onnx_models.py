"""What it costs to load an ONNX model and to meet a new shape, beside ONNX Runtime.

python -m benches.onnx_models FOLDER      # the one that tools/export_models.py has filled
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import anabranch as ab


def median_milliseconds(calls: list[Callable[[], object]]) -> float:
    times = []
    for call in calls:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: np.ones((batch, length), np.int64) for name in names}


def main(folder: Path) -> None:
    path = folder / "minilm/model.onnx"
    program = ab.compile(path)
    ours = median_milliseconds([partial(ab.compile, path)] * 3)
    theirs = median_milliseconds([partial(onnxruntime.InferenceSession, path)] * 3)
    print(f"loading MiniLM    {ours:6.1f} ms, {ours / theirs:.2f} of ONNX Runtime's time")
    program.run(tokens(2, 20))
    for label, shapes in (
        ("a new length", [(2, length) for length in range(21, 36)]),
        ("a new batch size", [(batch, 20) for batch in range(3, 18)]),
    ):
        calls: list[Callable[[], object]] = [partial(program.explain, tokens(*it)) for it in shapes]
        print(f"{label:<18}{median_milliseconds(calls):6.1f} ms to plan")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
