"""The public surface of `anabranch.torch`. See `tests/api`."""

import anabranch.torch
from anabranch.torch._backend import _OPTIONS
from surface import assert_pinned, modules


def test_torch_names():
    sections = modules(anabranch.torch) | {"torch.compile options": sorted(_OPTIONS)}
    assert_pinned(sections, "torch")
