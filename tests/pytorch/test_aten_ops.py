"""Each mapping against eager torch, in values, dtypes and strides."""

import math
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import anabranch as ab
from anabranch.torch._aten import decompositions
from anabranch.torch._aten.translation import MAPPINGS
from anabranch.torch._splitting import split

aten = torch.ops.aten
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 20.0, -90.0, math.inf, -math.inf, math.nan]


def operands():
    """The names that an expression may use."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    return {
        "s": torch.tensor(SPECIAL),
        "col": torch.tensor(SPECIAL, dtype=torch.float64)[:, None],
        "x": normal(3, 4),
        "y": normal(4, 3).t(),
        "v": normal(4),
        "q": normal(2, 2, 5, 4),
        "k": normal(2, 5, 2, 4).transpose(1, 2),
        "image": normal(2, 4, 3, 3).contiguous(memory_format=torch.channels_last),
        "hidden": torch.zeros(5, 5).masked_fill(torch.arange(25).view(5, 5) < 7, -math.inf),
        "one": torch.tensor(1.1, dtype=torch.float64),
        "n": torch.tensor([[-7, 0, 3, 2**40], [1, -1, 2, 2], [5, 5, -(2**63), 9]]),
        "small": torch.tensor([-128, -1, 100, 127], dtype=torch.int8),
        "byte": torch.tensor([0, 1, 200, 255], dtype=torch.uint8),
        "at": torch.tensor([[2, 0], [1, 1]]),
        "b": torch.tensor([True, False, True, False]),
    }


def listed(text):
    return [it.strip() for it in text.replace("\n", ";").split(";")]


UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh erf erfc asin
    acos atan asinh acosh atanh reciprocal sigmoid"""
KEEPING = "abs neg sign sgn relu isnan isinf logical_not"
BINARY = "add sub rsub mul div eq ne lt le gt ge"
MAPPED = {
    "unary": [f"{it}.{op}()" for op in f"{UNARY} {KEEPING}".split() for it in ("s", "col", "small")]
    + [f"s.{op}()" for op in ("floor", "ceil", "trunc", "round")],
    "binary": [
        f"aten.{op}({pair})"
        for op in f"{BINARY} maximum minimum atan2 logical_and logical_or logical_xor".split()
        for pair in ("s, col", "n, y", "small, byte", "x, one", "one, n")
    ],
    "scalar": [
        f"aten.{op}.Scalar({pair})"
        for op in BINARY.split()
        for pair in ("s, 0.5", "n, 2", "n, 2.5", "byte, 200")
    ],
    "bits": [
        f"aten.bitwise_{op}({pair})"
        for op in ("and", "or", "xor")
        for pair in ("n, small", "b, b.logical_not()", "n, 5")
    ]
    + listed("~n; ~b; b + b; b * b; b + 1; b * 2.5; b == True"),
    "powers": [f"s ** {it}" for it in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7, 4)]
    + listed("small ** 2; n ** 3; small ** 0.5; 2 ** s; s ** col; s ** s[4]; 1 / s ** s[4]"),
    "choices": """torch.where(b, x, n); torch.where(x > 0, 1.0, y); x.masked_fill(b, -math.inf)
        x.masked_fill(b, v[0]); s.clamp(-1, 2); s.clamp(2, -1); s.clamp(max=math.nan); n.clamp(0.5)
        s.clamp(col, one); s.clamp_min(0); s.clamp_max(1); s.clamp_min(col); s.clamp_max(col)
        torch.add(x, y, alpha=0.3); torch.sub(n, 1, alpha=3); torch.rsub(x, y, alpha=2)""",
    "activations": """F.hardtanh(s); F.relu6(s); F.leaky_relu(s, 0.2); F.silu(s); F.gelu(s[:9])
        F.gelu(s, approximate='tanh'); s.softmax(0); (s * col).log_softmax(1); y.softmax(0)
        hidden.softmax(-1); x.log_softmax(-1); one.softmax(0); aten.threshold_backward(s, s, 0)
        aten.native_layer_norm(q, [5, 4], None, None, 1e-5); F.layer_norm(y + 1000, [4], v, v) / 99
        aten._native_batch_norm_legit_no_training(image, v, v, v, v.abs(), 0.1, 1e-5)[0]
        F.layer_norm((q.view(-1, 1) * 1e9).expand(-1, 768), [768])
        F.mse_loss(x, y); x.addcmul(x, y); x.addcdiv(x, y)""",
    "copies": """y.clone(); y.contiguous(); image + 1; image.contiguous(); n.float(); s.bool()
        n.to(torch.int8); col.float(); b.long(); aten.copy(y, small); torch.tensor([1, 2]) + at
        torch.zeros(2, 3); torch.ones(2, dtype=torch.bool); torch.full((2,), 1.5); x.new_zeros(2)
        n.new_ones(2); x.new_full((2,), 3); torch.zeros_like(y); torch.ones_like(image)
        torch.full_like(n, 7); aten.fill(y, 2); torch.arange(5); torch.arange(2, 6)
        torch.arange(9, -4, -3); torch.ops.prims.convert_element_type(n, torch.float64)""",
    "views": [
        f"({it}) * 2"
        for it in listed("""x.view(2, 6); y.reshape(-1); x[None]; x[None].squeeze()
        x[None].squeeze(0)
        x[None].squeeze((0, 1)); x.detach(); aten.alias(x); v.expand(2, -1); q.permute(2, -1, 0, 1)
        q.transpose(-1, 1); v.t(); one.t(); x[1:]; x[:, -3:99:2]; x[-99:-1]; x[-1]; x[:, 1]
        x.split(3, -1)[1]; x.split([1, 2])[1]; x.unbind(1)[2]""")
    ],
    "indexing": """torch.cat([x, n], -1); torch.cat([image, image], 1); torch.stack([x, y], -1)
        x.flip(0, -1); q.tril(); q.triu(1); n.tril(-1); F.embedding(at, x); F.embedding(at.int(), y)
        x.index_select(1, at[0]); x.index_select(0, at[0, 0]); x.gather(1, at); x.gather(-2, at)
        x[at - 3]; x[:, at]; y[at, -at[0]]; q[:, at - 1, at]; x.gather(0, at[:, :1])""",
    "reductions": [
        f"{it}.{op}({axes})"
        for op in ("sum", "any", "all", "amax", "amin", "argmax", "argmin")
        for it, axes in [("s", ""), ("y", "0"), ("small", "-1, True"), ("one", "0"), ("byte", "0")]
    ],
    "statistics": """b.sum(); n.sum(1); q.sum((0, -1)); x.sum(()); n.sum(dtype=torch.float32)
        small.sum(dtype=torch.int8); s.min(); x.mean(); y.mean(1, True); n.mean(dtype=torch.float64)
        x.var(); q.var((1, 2), correction=0, keepdim=True); n.cumsum(1); b.cumsum(0); col.cumsum(0)
        (x.sign() * 1e19).var(); (x * 0 + 3e38).var(1); (one / 7).expand(3, 768).var(1) * 1e40
        n.max(); n.argmax(1); hidden.argmin(); b.amax()""",
    "products": """x @ y.t(); q @ k.mT; x @ v; v @ v; F.linear(q, x, v[:3])
        torch.addmv(x[:, 0], x, v)
        torch.addmm(s[-3:], x, y.t(), beta=0, alpha=2)
        torch.baddbmm(hidden, q[0], k[0].mT, beta=2)""",
    "attention": [
        f"aten._scaled_dot_product_flash_attention_for_cpu({it})"
        for it in ("q, k, k", "q[:, :, :3], k, q, 0.0, True", "q, k, q, attn_mask=hidden, scale=2")
    ],
    "gradients": [
        f"gradient(lambda t: {it}, q)"
        for it in listed("""t.tanh(); t.sigmoid(); F.gelu(t)
        F.gelu(t, approximate='tanh'); F.silu(t)
        F.leaky_relu(t); F.hardtanh(t); t.softmax(1); t.log_softmax(2); F.layer_norm(t, [4], v, v)
        F.mse_loss(t, k); F.scaled_dot_product_attention(t, t * 2, t + k, is_causal=True)
        F.scaled_dot_product_attention(t, t * k, t, hidden)""")
    ],
}
LEFT_TO_TORCH = {
    "n // 2": "no mapping",
    "n % -3": "no mapping",
    "aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, 0.0, True, scale=0.0)": "scale",
    "aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, 0.0, True, scale=-1.0)": "scale",
    "torch.div(x, y, rounding_mode='trunc')": "no mapping",
    "small ** byte": "for floats",
    "n @ n.t()": "for floats",
    "x.long()": "floats to integers",
    "byte + 300": "does not fit",
    "byte > -1": "does not fit",
    "x * 1e300": "does not fit",
    "x.bfloat16() * 3": "bfloat16",
    "x * 1j": "complex64",
    "x[:0].sum(0)": "empty",
    "x.cumsum(0)": "double precision",
    "q[at - 1, :, at]": "not neighbours",
    "torch.arange(0, 1, 0.1)": "int64",
    "(image * 2).as_strided((3, 3), (5, 2), 1) + 1": "no mapping",
    "x[x > 0].sum() + 1": "not known",
    "x * v[0].item()": "not a tensor",
    "torch.ones(2, device='meta').numel() + x": "device meta",
}


def gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, y.detach().sin())


NAMES = {"torch": torch, "aten": aten, "F": torch.nn.functional, "math": math, "gradient": gradient}


def expressions(group):
    texts = MAPPED[group]
    return listed(texts) if isinstance(texts, str) else texts


def traced(texts):
    """A function of the operands that returns the expressions' values, and its ATen graph."""

    examples = operands()

    def function(*tensors):
        scope = NAMES | dict(zip(examples, tensors, strict=True))
        return [eval(it, scope) for it in texts]

    flat = make_fx(function, decompositions(), "fake")(*examples.values())
    return function, flat


def compare(texts):
    function, module = traced(texts)
    runnable, _, fallbacks = split(module, "test", {})
    tensors = operands().values()
    leaves = torch.utils._pytree.tree_leaves
    for text, found, expected in zip(texts, runnable(*tensors), function(*tensors), strict=True):
        for ours, eager in zip(leaves(found), leaves(expected), strict=True):
            torch.testing.assert_close(
                ours, eager, equal_nan=True, msg=lambda it, text=text: f"{text}: {it}"
            )
            strides = zip(ours.shape, ours.stride(), eager.stride(), strict=True)
            assert all(size <= 1 or a == b for size, a, b in strides), text
    return fallbacks


@pytest.mark.parametrize("group", MAPPED)
def test_mapped_ops_agree_with_eager(group):
    assert compare(expressions(group)) == []


def test_without_scipy_the_error_function_is_left_to_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert [it.reason for it in compare(["F.gelu(x)"])] == ["erf needs SciPy"]


def test_every_mapping_is_among_those_cases():
    texts = [it for group in MAPPED for it in expressions(group)]
    met = {node.target for node in traced(texts)[1].graph.nodes}
    assert {str(it) for it in MAPPINGS.keys() - met} == set()


@pytest.mark.parametrize("text", LEFT_TO_TORCH)
def test_what_would_differ_is_left_to_torch(text):
    assert any(LEFT_TO_TORCH[text] in it.reason for it in compare([text]))


@pytest.mark.parametrize(
    "text", ["F.embedding(at, x)", "x.gather(0, at)", "x.index_select(0, at[0])"]
)
@pytest.mark.parametrize("index", [-1, 3, -(2**63)])
def test_an_index_that_torch_refuses_is_refused(text, index):
    runnable, _, _ = split(traced([text])[1], "test", {})
    with pytest.raises(IndexError) as raised:
        runnable(*(operands() | {"at": torch.full((2, 2), index)}).values())
    assert isinstance(raised.value, ab.Error)
