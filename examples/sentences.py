"""Embed sentences with MiniLM, and rank them by how close they are to a question.

pip install ".[onnx]" huggingface_hub 'tokenizers>=1'
python examples/sentences.py [QUESTION [SENTENCE ...]]

The model is downloaded from Hugging Face, unless --model names a folder that holds its model.onnx
and tokenizer.json.
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Padding, Tokenizer

import anabranch as ab

QUESTION = "Why does a river split in two?"
SENTENCES = [
    "The recipe calls for two eggs and a cup of flour.",
    "A compiler turns source code into machine instructions.",
    "When sediment blocks a channel, the water cuts a new course and the stream divides.",
    "Salmon swim upstream to spawn in the autumn.",
    "The bank raised its interest rates again.",
]


class Embedder:
    def __init__(self, folder: Path | None) -> None:
        names = ("onnx/model.onnx", "tokenizer.json")
        if folder is None:
            from huggingface_hub import hf_hub_download

            model, tokenizer = (hf_hub_download("Xenova/all-MiniLM-L6-v2", it) for it in names)
        else:
            model, tokenizer = (str(folder / Path(it).name) for it in names)
        self.program = ab.compile(model)
        self.tokenizer = Tokenizer.from_file(tokenizer).compile()

    def __call__(self, sentences: list[str]) -> np.ndarray:
        """A unit vector for each sentence: the mean over its tokens."""
        encodings = self.tokenizer.encode_batch(sentences, padding=Padding(length=None))
        ids = np.array([it.ids for it in encodings], np.int64)
        mask = np.array([it.attention_mask for it in encodings], np.int64)
        (tokens,) = self.program.run(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        )
        totals = (tokens * mask[..., None]).sum(axis=1)
        return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by their closeness to a question.")
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", type=Path, help="a folder with model.onnx and tokenizer.json")
    options = parser.parse_args()
    question, *others = Embedder(options.model)([options.question, *options.sentences])
    print(options.question)
    scores = np.array(others) @ question
    for score, sentence in sorted(zip(scores, options.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
