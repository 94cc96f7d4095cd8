"""`torch.compile` beside eager torch and Inductor: `python -m benches.torch_compile [CASE ...]`.

A first call includes tracing, and starts from empty caches. Before any is timed, each back end
compiles a trivial function, which pays for its imports.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

from benches import torch_models as models
from benches.tables import format_ratio, format_seconds, print_table
from benches.timing import time_interleaved

CASES: dict[str, Callable[[], models.Case]] = {
    "mlp": lambda: models.mlp(256, 128),
    "mlp-training": lambda: models.mlp(256, 128),
    "resnet": lambda: models.resnet(32, 4, 96),
    "bert": lambda: models.bert(256, 2, 128),
    "gpt2": lambda: models.gpt2(256, 2, 128),
    "gpt2-training": lambda: models.gpt2(256, 2, 128, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0),
}
DEFAULT_CASES = [name for name in CASES if name != "gpt2-training"]


def step(model: Any, x: torch.Tensor, is_training: bool) -> Callable[[], torch.Tensor]:
    def run() -> torch.Tensor:
        with torch.set_grad_enabled(is_training):
            output: torch.Tensor = model(x)
            if is_training:
                model.zero_grad()
                output.sum().backward()
        return output

    return run


def measure(name: str, backends: list[str]) -> list[str]:
    is_training = name.endswith("training")
    model, x = models.seeded(CASES[name])
    torch.compiler.reset()
    calls = {"eager": step(model.train(is_training), x, is_training)}
    expected, first_calls = calls["eager"](), []
    for backend in backends:
        calls[backend] = step(torch.compile(model, backend=backend), x, is_training)
        start = time.perf_counter()
        found = calls[backend]()
        first_calls.append(time.perf_counter() - start)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    times = time_interleaved(calls, seconds=0.1)
    speeds = (
        f"{format_seconds(times[it])} ({format_ratio(times['eager'] / times[it])})"
        for it in backends
    )
    return [name, format_seconds(times["eager"]), *speeds, *map(format_seconds, first_calls)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help=", ".join(CASES))
    parser.add_argument("--without-inductor", action="store_true")
    arguments = parser.parse_args()
    backends = ["anabranch"] if arguments.without_inductor else ["anabranch", "inductor"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANABRANCH_CACHE_DIR"] = os.path.join(folder, "anabranch")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(folder, "inductor")
        for backend in backends:
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(100))
        print_table(
            ("Model", "Eager", *backends, *(f"First call, {it}" for it in backends)),
            (measure(name, backends) for name in arguments.cases),
        )


if __name__ == "__main__":
    main()
