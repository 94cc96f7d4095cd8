"""Download and export the models of `make test-onnx` into a folder. Those already there are kept.

python tools/export_models.py FOLDER      # needs torch, transformers and onnxscript
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


def minilm(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)


def resnet50(folder: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(model, folder, {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "batch"})


def distilgpt2(folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    inputs = {it: torch.ones(2, 8, dtype=torch.int64) for it in ("input_ids", "attention_mask")}
    _export(model, folder, inputs, {0: "batch", 1: "sequence"})


def _export(model: Any, folder: Path, inputs: dict[str, Any], axes: dict[int, str]) -> None:
    import torch

    torch.onnx.export(
        model.eval(),
        kwargs=inputs,
        f=folder / "model.onnx",
        output_names=["logits"],
        dynamic_shapes=dict.fromkeys(inputs, axes),
        dynamo=True,
        verbose=False,
    )


def provide(home: Path, make: Callable[[Path], None]) -> None:
    """A model's folder appears only once it is complete."""
    if not (home / make.__name__).exists():
        with tempfile.TemporaryDirectory(dir=home) as temporary:
            (folder := Path(temporary) / "model").mkdir()
            make(folder)
            folder.rename(home / make.__name__)
    print(home / make.__name__ / "model.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    (home := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for make in (minilm, resnet50, distilgpt2):
        provide(home, make)
