"""ATen's ops in terms of ours. An op is mapped only where the answer is the same."""

from anabranch.torch._aten import elementwise, layers, reductions, shapes  # noqa: F401
from anabranch.torch._aten.decompositions import decompositions
from anabranch.torch._aten.translation import Translation, is_view, refusal

__all__ = ["Translation", "decompositions", "is_view", "refusal"]
