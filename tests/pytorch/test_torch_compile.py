"""`torch.compile(model, backend="anabranch")`, found by its entry point, against eager torch."""

import copy
from collections import OrderedDict

import pytest
import torch
from torch.testing import assert_close

import anabranch as ab
from anabranch.program import Program
from anabranch.scopes import _passes
from benches import torch_models as models
from manual import run_examples

MODELS = {
    "mlp": lambda: models.mlp(16, 8),
    "resnet": lambda: models.resnet(8, 4, 32, stages=2),
    "bert": lambda: models.bert(32, 2, 12),
    "gpt2": lambda: models.gpt2(32, 2, 12),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, dynamic=None, fullgraph=True, **options):
    reports = []
    options |= {"report": reports.append}
    settings = {"dynamic": dynamic, "fullgraph": fullgraph, "options": options}
    return torch.compile(function, backend="anabranch", **settings), reports


def left_to_torch(reports):
    return {it.op for report in reports for it in report.fallbacks}


@pytest.mark.parametrize("name", MODELS)
def test_inference_agrees_with_eager(name):
    model, x = models.seeded(MODELS[name])
    fast, reports = compiled(model.eval())
    with torch.no_grad():
        for batch in (x, x.flip(0)):
            assert_close(fast(batch), model(batch), rtol=1e-4, atol=1e-5)
    (report,) = reports
    assert report.name == "inference"
    assert not any(plan.fallbacks for plan in report.plans)
    if name == "resnet":
        assert left_to_torch(reports) == {
            "aten.convolution.default",
            "aten.max_pool2d_with_indices.default",
        }
    else:
        assert (len(report.plans), report.fallbacks) == (1, [])


@pytest.mark.parametrize("name", MODELS)
def test_training_agrees_with_eager_dropout_included(name):
    model, x = models.seeded(MODELS[name])
    twin = copy.deepcopy(model)
    fast, reports = compiled(twin)
    for step in range(2):
        outcomes = []
        for run, owner in ((fast, twin), (model, model)):
            torch.manual_seed(step)
            owner.zero_grad()
            output = run(x)
            (output * torch.randn(output.shape)).mean().backward()
            gradients = {key: it.grad for key, it in owner.named_parameters()}
            torch.optim.SGD(owner.parameters(), lr=0.05).step()
            outcomes.append((output, gradients, owner.state_dict()))
        assert_close(outcomes[0][0], outcomes[1][0], rtol=1e-4, atol=1e-5)
        assert_close(outcomes[0][1:], outcomes[1][1:], rtol=1e-3, atol=1e-6)
    assert [it.name for it in reports] == ["forward", "backward"]
    assert all(it.plans for it in reports)
    assert not left_to_torch(reports) & {"aten.mm.default", "aten.addmm.default"}


def test_tensors_cross_without_copies(monkeypatch):
    addresses, run = [], Program.run

    def watched(self, feeds):
        results = run(self, feeds)
        addresses.extend(it.ctypes.data for it in (*feeds.values(), *results))
        return results

    monkeypatch.setattr(Program, "run", watched)
    x = torch.randn(6, 8)[1:, ::2].t()
    y = compiled(lambda x: x.sin() + 1)[0](x)
    assert addresses == [x.data_ptr(), y.data_ptr()]
    assert y.stride() == (x.sin() + 1).stride()
    assert x.untyped_storage().resizable()


def test_writes_and_aliases_are_those_of_eager():
    def function(x, y):
        x[1:].mul_(2)
        fresh = x + y
        return fresh, fresh.t()[1], x.view(-1)[2:], y * 1, y.clone(), y.clone()

    def outcome(run, is_aliased):
        x = torch.arange(6.0).view(2, 3).clone()
        y = x[1] if is_aliased else torch.ones(3)
        results = run(x, y)
        for at, result in enumerate(results):
            result += 10**at
        return x, y, results

    for is_aliased in (False, True):
        assert_close(outcome(compiled(function)[0], is_aliased), outcome(function, is_aliased))


def test_a_result_can_be_written_under_autograd_and_outlives_later_calls():
    fast, _ = compiled(lambda x: x.t() * 3)
    x = torch.ones(2, 3, requires_grad=True)
    first = fast(x).mul_(2)
    fast(x * 5)
    first.sum().backward()
    assert first.tolist() == [[6.0] * 2] * 3
    assert x.grad.tolist() == [[6.0] * 3] * 2


def test_dynamic_shapes_are_compiled_up_to_a_limit():
    def function(x):
        return (x.flatten()[1:] * x.shape[0]).softmax(0).cos()

    fast, reports = compiled(function, dynamic=True, shapes=2)
    for rows in (3, 4, 3, 5, 6):
        x = torch.randn(rows, 7, dtype=torch.float64, requires_grad=True)
        found, expected = fast(x), function(x)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(it.sum(), x) for it in (found, expected)))
    assert [len(it.plans) for it in reports if it.name == "forward"] == [1, 1, 0]
    assert "more than 2 sets of sizes" in str(reports[-1])


def test_gradients_that_are_one_tensor_at_first_may_differ_later():
    fast, reports = compiled(lambda x: (x * 2, x * 3), dynamic=True)
    x, one, ten = torch.ones(4, requires_grad=True), torch.ones(4), torch.full((4,), 10.0)
    assert torch.autograd.grad(fast(x), x, (one, one))[0].tolist() == [5] * 4
    assert torch.autograd.grad(fast(x), x, (one, ten))[0].tolist() == [32] * 4
    assert [len(it.plans) for it in reports] == [1, 1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_without_memory_of_their_own(dynamic):
    fast, _ = compiled(lambda x: x * 3, dynamic=dynamic)
    x = torch.ones(4, requires_grad=True)
    for _ in range(2):
        # The gradient of `sgn` is a symbolic zero.
        assert torch.autograd.grad(fast(x).sgn().sum(), x)[0].tolist() == [0] * 4
        assert torch.autograd.grad(fast(x).sum(), x)[0].tolist() == [3] * 4
        rows = torch.autograd.grad(fast(x), x, torch.eye(4), is_grads_batched=True)[0]
        assert_close(rows, torch.eye(4) * 3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_autocast_around_a_backward_pass_changes_no_later_one(dynamic):
    def function(x):
        return torch.linalg.cross(x @ x.t(), x @ x.t().cos()).sin().sum()

    fast, _ = compiled(function, dynamic=dynamic)
    x = torch.linspace(-1, 2, 12).view(3, 4).clone().requires_grad_()
    y = fast(x)
    with torch.autocast("cpu"):
        y.backward()
    found, expected = (torch.autograd.grad(it(x), x) for it in (fast, function))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_changing_numbers_are_not_frozen():
    fast, _ = compiled(lambda x, factor, count: x * factor + count)
    with torch.inference_mode():
        for factor, count in [(0.5, 1), (1.5, 2), (2.5, 3), (2.5, 4)]:
            assert fast(torch.ones(2), factor, count).tolist() == [factor + count] * 2


def test_other_dtypes_devices_and_negated_views_run():
    def function(x):
        return (x * 3 + 1).softmax(0)

    fast, reports = compiled(function, dynamic=False)
    x = torch.randn(5)
    assert torch.equal(fast(x.bfloat16()), function(x.bfloat16()))
    assert fast(x.to("meta")).is_meta
    assert [it.plans for it in reports] == [[], []]
    negated = torch.complex(x, x).conj().imag
    assert_close(fast(negated), function(negated))
    layer = torch.nn.Linear(5, 2)
    with torch.autocast("cpu"):
        assert_close(compiled(layer)[0](x), layer(x))


def test_custom_ops_control_flow_and_graph_breaks_run():
    @torch.library.custom_op("anabranch_tests::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x += 1

    def function(x):
        y = x * 2
        before = y + 1
        bump(y)
        y = torch.cond(y.sum() > 0, torch.sin, torch.cos, (y * before,))
        return y[y > 0].exp() if y.sum() > -100 else y

    fast, reports = compiled(function, fullgraph=False)
    for x in (torch.arange(4.0), -torch.arange(4.0)):
        assert_close(fast(x), function(x))
    assert "cond" in left_to_torch(reports)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"thread": 1}}, "no option 'thread'"),
        ({"options": {"threads": 0}}, "threads must be"),
        ({"options": {"report": True}}, "report must be a function"),
        ({"options": {"shapes": -1}}, "shapes must be"),
        ({"mode": "max-autotune"}, "no modes"),
    ],
)
def test_bad_options_are_named(settings, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message) as raised:
        torch.compile(lambda x: x + 1, backend="anabranch", **settings)(torch.ones(1))
    assert isinstance(raised.value.inner_exception, ab.Error)


def test_the_examples_of_the_manual():
    run_examples("docs/torch.md")


def test_a_scope_pass_sees_the_modules(monkeypatch):
    monkeypatch.setattr(_passes, "_registered", {})
    seen = []

    @ab.register_scope_pass("spy", ab.scopes.Pattern(suffix="squash"))
    def spy(match):
        seen.append((match.name, [it.op for it in match.nodes]))

    inner = torch.nn.Sequential(OrderedDict(linear=torch.nn.Linear(4, 4), squash=torch.nn.Tanh()))
    model, x = torch.nn.Sequential(OrderedDict(block=inner)), torch.randn(2, 4)
    with torch.no_grad():
        assert_close(compiled(model)[0](x), model(x))
    ((name, ops),) = seen
    assert name.endswith("block/squash") and "tanh" in ops
