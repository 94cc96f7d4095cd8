"""Models with random weights, for the benchmarks and the tests of anabranch.torch."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

Case = tuple[nn.Module, torch.Tensor]
"""A model, and an input for it."""


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def mlp(width: int, batch: int) -> Case:
    layers = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, 10)), torch.randn(
        batch, width
    )


def resnet(width: int, batch: int, pixels: int, stages: int = 4) -> Case:
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[width << stage for stage in range(stages)],
        depths=[1] * stages,
        layer_type="basic",
    )
    model = transformers.ResNetForImageClassification(config)
    return _FirstOutput(model), torch.randn(batch, 3, pixels, pixels)


def bert(width: int, batch: int, tokens: int, layers: int = 2, **options: Any) -> Case:
    config = transformers.BertConfig(
        vocab_size=1000,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        **options,
    )
    return _FirstOutput(transformers.BertModel(config)), torch.randint(1000, (batch, tokens))


def gpt2(width: int, batch: int, tokens: int, layers: int = 2, **options: Any) -> Case:
    config = transformers.GPT2Config(
        vocab_size=1000,
        bos_token_id=0,
        eos_token_id=0,
        n_embd=width,
        n_layer=layers,
        n_head=4,
        use_cache=False,
        **options,
    )
    return _FirstOutput(transformers.GPT2LMHeadModel(config)), torch.randint(1000, (batch, tokens))


def seeded(make: Callable[[], Case]) -> Case:
    torch.manual_seed(0)
    return make()
