"""CUDA tensors through torch.compile. Without a GPU, only the plumbing around the engine runs."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from anabranch import devices
from anabranch.program.evaluation import Evaluation
from anabranch.program.steps import snapshot
from anabranch.torch import _cuda, _splitting, backend
from anabranch.torch._aten import bfloat16, translation

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no gpu")


@needs_gpu
def test_a_model_trains_as_in_eager_torch():
    torch.manual_seed(0)
    layers = torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)
    model, reports = torch.nn.Sequential(*layers).cuda(), []
    compiled = torch.compile(model, backend=backend, options={"report": reports.append})
    for _ in range(3):
        x = torch.randn(8, 32, device="cuda", requires_grad=True)
        found, expected = (it(x).sin() for it in (compiled, model))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        gradients = (torch.autograd.grad(it.sum(), x) for it in (found, expected))
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert [bool(it.plans) for it in reports] == [True, True]


@needs_gpu
def test_work_is_ordered_with_the_current_stream():
    compiled = torch.compile(lambda x: (x * 2 + 1).T, backend=backend)
    x = torch.zeros(512, 256, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        first = compiled(x.add_(1))
        second = compiled(x.add_(1))
        assert (first.mean().item(), second.mean().item()) == (3, 5)


@pytest.mark.parametrize("has_extra", [True, False])
def test_a_graph_is_compiled_for_its_cuda_device(monkeypatch, has_extra):
    with FakeTensorMode():
        x, y = torch.empty(4, device="cuda:1"), torch.empty(4)
        module = make_fx(lambda x, y: (torch.ops.aten.sin(x), torch.ops.aten.cos(y)))(x, y)
    asked = []
    monkeypatch.setattr(translation, "_has_cuda_extra", lambda: has_extra)
    monkeypatch.setattr(_splitting.compiling, "compile", lambda _, device: asked.append(device))
    (left,) = _splitting.split(module, "graph", {})[2]
    assert (asked, left.op) == (
        (["cuda:1"], "aten.cos.default") if has_extra else (["cpu"], "aten.sin.default")
    )


def translated(function, *tensors):
    """As for a GPU. Gives the graph, and the tensors in the order of its inputs."""
    module = make_fx(function, tracing_mode="fake")(*tensors)
    made, nodes = translation.Translation("graph", tensors[0].device), list(module.graph.nodes)
    for node in nodes[len(tensors) : -1]:
        made.add(node)
    made.graph.outputs = [made.values[it].port for it in nodes[-1].args[0]]
    return made.graph, [tensors[nodes.index(it)] for it in made.values if it.op == "placeholder"]


def test_bfloat16_is_rounded_after_each_op_as_in_torch(monkeypatch):
    def function(x, w):
        y = torch.cat([(x * 0.3 + 17) * x, x @ w])
        return y, y > 0.5, y.sum(1), y.float().T, torch.where(y < 0, y, 0.1), y.argmax(0)

    pytest.importorskip("ml_dtypes")
    monkeypatch.setattr(bfloat16, "is_available", lambda device: True)
    x, w = (torch.arange(-n, n).reshape(-1, 4).bfloat16() for n in (6, 8))
    graph, tensors = translated(function, x, w)
    feeds = [it.float().numpy().astype("bfloat16") for it in tensors]
    found = Evaluation(snapshot(graph, operators=None), feeds, []).run(None)
    for ours, theirs in zip(found, function(x, w), strict=True):
        assert (f"torch.{ours.dtype}", ours.astype(float).tolist()) == (
            str(theirs.dtype),
            theirs.tolist(),
        )
    for left_to_torch in (lambda x: (x > 0.1,), lambda x: (x.int(),), lambda x: (x == x.argmax(),)):
        with pytest.raises(translation.UnmappedError):
            translated(left_to_torch, x)


@needs_gpu
def test_a_layer_in_bfloat16_is_compiled():
    layers = torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)
    model, reports = torch.nn.Sequential(*layers).cuda().bfloat16(), []
    compiled = torch.compile(model, backend=backend, options={"report": reports.append})
    x = torch.randn(128, 64, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), model(x), rtol=0.03, atol=0.05)
    assert not reports[0].fallbacks


def test_tensors_cross_on_torchs_stream_and_in_its_memory(monkeypatch):
    """CuPy is a mock, and the CPU's memory stands for the device's."""
    state = threading.local()

    @contextmanager
    def setting(name, value):
        setattr(state, name, value)
        yield
        delattr(state, name)

    cuda = SimpleNamespace(
        UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(ptr=ptr, size=size),
        MemoryPointer=lambda memory, offset: memory,
        using_allocator=lambda allocate: setting("allocate", allocate),
        Stream=SimpleNamespace(from_external=lambda it: setting("stream", it.__cuda_stream__())),
    )
    monkeypatch.setattr(devices, "cupy", lambda: SimpleNamespace(cuda=cuda, ndarray=lambda *it: it))
    monkeypatch.setattr(devices, "entered", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=-7))
    x = torch.arange(12.0).reshape(3, 4)[1:].T
    with (visit := _cuda.Visit(x.device)).entered():
        assert state.stream == (0, -7)
        shape, dtype, memory, strides = visit.as_array(x)
        allocated = state.allocate(32)
    assert (shape, dtype, strides) == ((4, 2), np.float32, (4, 16))
    assert (memory.ptr, memory.size) == (x.data_ptr(), 32)
    result = visit.as_tensor(SimpleNamespace(data=allocated), x.dtype, x.shape, x.stride())
    assert result.data_ptr() == allocated.ptr and result.stride() == (1, 4)
    assert not result._is_view() and not vars(state)
