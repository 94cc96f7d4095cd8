"""The drop-in partitioner, against torch's on pure graphs and against eager runs on the others."""

import copy
import inspect
import itertools
import operator
import os
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra import partitioner as theirs
from torch.fx.passes.operator_support import create_op_support

import anabranch as ab
from anabranch.torch import CapabilityBasedPartitioner, Partition

aten = torch.ops.aten
GRAPHS = 3000 if os.environ.get("HYPOTHESIS_PROFILE") == "full" else 150
MARKED = create_op_support(lambda _, node: node.meta.get("supported", False))
ADDITIONS = create_op_support(lambda _, node: node.target in (operator.add, aten.add.Tensor))


def names(partitions):
    return [[node.name for node in it.nodes] for it in partitions]


def members(partitions):
    return [(it.id, {node.name for node in it.nodes}) for it in partitions]


def random_module(rng, size, steps, share=0.6):
    graph = fx.Graph()
    values = [graph.placeholder("x"), graph.placeholder("y")]
    for _ in range(size):
        a, b = (rng.choice(values[-rng.choice((3, 20)) :]) for _ in range(2))
        values.append(rng.choice(steps)(graph, a, b))
    graph.output(tuple(it for it in values if not it.users or rng.random() < 0.2))
    for node in graph.nodes:
        node.meta["supported"] = node.op.startswith("call") and rng.random() < share
    root = nn.ModuleDict({"relu": nn.ReLU(inplace=True), "same": nn.Identity()})
    return fx.GraphModule(root, graph)


def pair_and_item(graph, a, b):
    pair = graph.call_function(aten.sort.default, (a,))
    return graph.call_function(operator.getitem, (pair, 0))


def overwritten(array):
    array += 3
    return array


PURE = [
    lambda g, a, b: g.call_function(aten.add.Tensor, (a, b)),
    lambda g, a, b: g.call_function(operator.sub, (a, b)),
    lambda g, a, b: g.call_function(torch.neg, (a,)),
    lambda g, a, b: g.call_function(aten.t.default, (a,)),
]
EFFECTFUL = [
    *PURE,
    *PURE,
    pair_and_item,
    lambda g, a, b: g.call_function(aten.add_.Tensor, (a, 1)),
    lambda g, a, b: g.call_function(aten.mul_, (a, 2)),
    lambda g, a, b: g.call_function(torch.neg_, (a,)),
    lambda g, a, b: g.call_method("sub_", (a, 5)),
    lambda g, a, b: g.call_method("t_", (a,)),
    lambda g, a, b: g.call_function(operator.iadd, (a, 7)),
    lambda g, a, b: [g.call_function(operator.setitem, (a, 0, 9)), b][1],
    lambda g, a, b: g.call_function(torch.neg, (g.call_method("clone", (b,)),), {"out": a}),
    lambda g, a, b: g.call_function(aten.abs.out, (g.call_method("clone", (b,)),), {"out": a}),
    lambda g, a, b: g.call_function(aten.index_fill_.int_Scalar, (a, 0, rows(g), 4)),
    lambda g, a, b: g.call_function(F.relu, (a, True)),
    lambda g, a, b: g.call_function(F.hardtanh, (a,), {"inplace": True}),
    lambda g, a, b: g.call_module("relu", (a,)),
    lambda g, a, b: g.call_module("same", (a,)),
    lambda g, a, b: g.call_function(overwritten, (a,)),
    lambda g, a, b: g.call_method("contiguous", (a,)),
    lambda g, a, b: g.call_method("double", (a,)),
    lambda g, a, b: g.call_function(getattr, (a, "T")),
    lambda g, a, b: g.call_function(aten.dropout.default, (a, 0.5, False)),
    lambda g, a, b: g.call_function(aten.type_as.default, (a, b)),
    lambda g, a, b: g.call_function(operator.getitem, (a, slice(None))),
    lambda g, a, b: g.call_function(torch.rand_like, (a,)),
    lambda g, a, b: g.call_function(F.dropout, (a,)),
]


def rows(graph):
    return graph.call_function(torch.arange, (1,))


def outcome(module, is_aliased=False):
    """The results, and the inputs afterwards."""
    torch.manual_seed(0)
    x, y = torch.randn(2, 2, 2, dtype=torch.float64)
    return module(x, x.t() if is_aliased else y), x, y


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_the_signatures_are_those_of_torch():
    for name, method in vars(theirs.CapabilityBasedPartitioner).items():
        if inspect.isfunction(method):
            ours, expected = (
                [(it.name, it.default) for it in inspect.signature(function).parameters.values()]
                for function in (getattr(CapabilityBasedPartitioner, name), method)
            )
            assert ours == expected
    assert Partition is theirs.Partition


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("singles", [False, True])
def test_pure_graphs_get_the_partitions_and_ids_that_torch_gives(singles, vertical):
    for seed in range(GRAPHS):
        rng = random.Random(seed)
        module = random_module(rng, rng.randrange(40), PURE, rng.random())
        options = (singles, ["torch.neg"], ["_operator.sub"], vertical)
        expected = theirs.CapabilityBasedPartitioner(module, MARKED, *options).propose_partitions()
        found = CapabilityBasedPartitioner(module, MARKED, *options).propose_partitions()
        if vertical:
            assert sorted(names(found)) == sorted(names(expected)), seed
        else:
            assert [(it.id, [*it.nodes.items()]) for it in found] == [
                (it.id, [*it.nodes.items()]) for it in expected
            ], seed


@pytest.mark.parametrize("singles", [False, True])
def test_items_stay_with_their_tuples_in_no_more_partitions(singles):
    fewer = 0
    for seed in range(GRAPHS):
        module = random_module(random.Random(seed), 25, [*PURE, pair_and_item])
        expected = theirs.CapabilityBasedPartitioner(module, MARKED, singles).propose_partitions()
        found = CapabilityBasedPartitioner(module, MARKED, singles).propose_partitions()
        assert len(found) < len(expected) or members(found) == members(expected)
        fewer += len(found) < len(expected)
        home = {node: it.id for it in found for node in it.nodes}
        for item in module.graph.find_nodes(op="call_function", target=operator.getitem):
            assert home.get(item) == home.get(item.args[0])
    assert fewer


def test_no_assignment_has_fewer_partitions():
    def can_run(nodes, labels):
        steps = {node: labels.get(node, node) for node in nodes}
        edges = {(steps[a], steps[b]) for a in nodes for b in a.users if steps[a] != steps[b]}
        while blocked := {later for _, later in edges}:
            if all(earlier in blocked for earlier, _ in edges):
                return False
            edges = {edge for edge in edges if edge[0] in blocked}
        return True

    for seed in range(GRAPHS):
        module = random_module(random.Random(seed), 8, PURE, 0.5)
        nodes = list(module.graph.nodes)
        supported = [it for it in nodes if it.meta["supported"]]
        count = len(CapabilityBasedPartitioner(module, MARKED, True).propose_partitions())
        for labels in itertools.product(range(count - 1), repeat=len(supported) or 1):
            assert not can_run(nodes, dict(zip(supported, labels, strict=True)))


@pytest.mark.parametrize("vertical", [False, True])
def test_writes_views_and_random_numbers_keep_their_order(vertical):
    for seed in range(2 * GRAPHS):
        rng = random.Random(seed)
        module = random_module(rng, 14, rng.sample(EFFECTFUL, 6))
        expected = [outcome(module, is_aliased) for is_aliased in (False, True)]
        partitioner = CapabilityBasedPartitioner(
            module, MARKED, True, skip_horizontal_fusion=vertical
        )
        partitions = partitioner.propose_partitions()
        fused = partitioner.fuse_partitions(partitions)
        fused.graph.lint()
        assert sum(it.startswith("fused_") for it in fused._modules) == len(partitions), seed
        assert_equal([outcome(fused, is_aliased) for is_aliased in (False, True)], expected)


def test_any_grouping_at_all_fuses_to_the_same_results():
    for seed in range(GRAPHS):
        rng = random.Random(seed)
        module = random_module(rng, 14, rng.sample(EFFECTFUL, 8))
        expected = outcome(module)
        groups = [Partition(it) for it in range(3)]
        for node in module.graph.nodes:
            if node.meta["supported"]:
                rng.choice(groups).add_node(node)
        fused = CapabilityBasedPartitioner(module, MARKED).fuse_partitions(groups)
        assert_equal(outcome(fused), expected)
        everything = create_op_support(lambda _, node: True)
        again = CapabilityBasedPartitioner(fused, everything, True).partition_and_fuse()
        assert_equal(outcome(again), expected)


@pytest.mark.parametrize("trace", [fx.symbolic_trace, lambda f: make_fx(f)(torch.ones(2))])
def test_a_write_between_two_additions_parts_them(trace):
    def function(x):
        a = x + 1
        x.mul_(10)
        return x + a

    partitioner = CapabilityBasedPartitioner(trace(function), ADDITIONS, True)
    assert len(partitioner.propose_partitions()) == 2
    assert partitioner.partition_and_fuse()(torch.tensor([1, 2])).tolist() == [12, 23]


HIDDEN_WRITES = {
    "joined lists": lambda t: (t.chunk(2) + t.chunk(2))[0].add_(1),
    "a repeated list": lambda t: (t.chunk(2) * 2)[0].add_(1),
    "dequantize": lambda t: t.dequantize().add_(1),
    "lift": lambda t: aten.lift(t).add_(1),
    "no indices": lambda t: t.index([], []).add_(1),
    "named results": lambda t: aten.sort(aten.sort(-t)[0], values=t, indices=t.long()),
}
SINES = create_op_support(lambda _, node: node.target == "sin")


@pytest.mark.parametrize("kind", HIDDEN_WRITES)
def test_a_write_that_no_schema_shows_keeps_its_place(kind):
    def function(x):
        t = x.exp()
        before = t.sin()
        HIDDEN_WRITES[kind](t)
        return before, t.sin()

    fused = CapabilityBasedPartitioner(fx.symbolic_trace(function), SINES, True)
    assert_equal(fused.partition_and_fuse()(torch.arange(4.0)), function(torch.arange(4.0)))


@pytest.mark.parametrize("name", ["weight", "table"])
def test_a_fused_module_may_return_a_view_of_its_state(name):
    def fused(*supports):
        root, graph = nn.Module(), fx.Graph()
        root.register_buffer(name, torch.ones(4))
        view = graph.call_method("view", (graph.get_attr(name), 4))
        state = graph.get_attr(name)
        before = graph.call_method("sin", (state,))
        graph.call_method("add_", (view, 1))
        graph.output((before, graph.call_method("sin", (state,))))
        module = fx.GraphModule(root, graph)
        for support in supports:
            module = CapabilityBasedPartitioner(module, support, True).partition_and_fuse()
        return module

    viewing = create_op_support(lambda _, node: node.name in (name, "view"))
    assert_equal(fused(viewing, SINES)(), fused()())


def test_a_write_to_other_memory_parts_nothing():
    def function(x):
        a, b = x + 1, x * 2
        b.mul_(10)
        return x + a, b

    partitioner = CapabilityBasedPartitioner(fx.symbolic_trace(function), ADDITIONS, True)
    assert names(partitioner.propose_partitions()) == [["add", "add_1"]]


@pytest.mark.parametrize("kind", ["module", "function", "aten"])
def test_batch_statistics_are_read_before_and_after_their_update(kind):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(2)

        def forward(self, x):
            mean, variance = self.norm.running_mean, self.norm.running_var
            before = x + mean
            if kind == "module":
                self.norm(x)
            elif kind == "function":
                F.batch_norm(x, mean, variance, training=True)
            else:
                aten.native_batch_norm.default(x, None, None, mean, variance, True, 0.1, 1e-5)
            return before, x + mean

    x, module = torch.randn(4, 2), fx.symbolic_trace(Model())
    partitioner = CapabilityBasedPartitioner(module, ADDITIONS, True)
    assert len(partitioner.propose_partitions()) == 2
    assert_equal(partitioner.partition_and_fuse()(x), Model()(x))


def test_nothing_passes_a_change_of_grad_mode():
    graph = fx.Graph()
    x = graph.placeholder("x")
    graph.call_function(torch._C._set_grad_enabled, (False,))
    without = graph.call_function(operator.add, (x, 1))
    graph.call_function(torch._C._set_grad_enabled, (True,))
    graph.output((without, graph.call_function(operator.add, (x, 2))))
    fused = CapabilityBasedPartitioner(fx.GraphModule({}, graph), ADDITIONS, True)
    results = fused.partition_and_fuse()(torch.ones(1, requires_grad=True))
    assert [it.requires_grad for it in results] == [False, True]


def test_of_two_groups_that_need_each_other_one_forms():
    module = fx.symbolic_trace(lambda x, y: (-(x + 1) + 2, -(y + 3) + 4))
    a1, b2, b1, a2 = module.graph.find_nodes(op="call_function", target=operator.add)
    expected = outcome(module)
    groups = [Partition(0, [a1, a2]), Partition(1, [b1, b2])]
    fused = CapabilityBasedPartitioner(module, ADDITIONS).fuse_partitions(groups)
    additions = [str(it.graph).count("operator.add") for it in fused.children()]
    assert sorted(additions) == [1, 1, 2]
    assert_equal(outcome(fused), expected)


def test_withdrawing_the_middle_of_a_chain_parts_its_ends():
    module = fx.symbolic_trace(lambda x: x + 1 + 2 + 3)
    partitioner = CapabilityBasedPartitioner(module, ADDITIONS)
    (partition,) = partitioner.propose_partitions()
    partition.remove_node(list(partition.nodes)[1])
    fused = partitioner.fuse_partitions([partition], prefix="part_")
    assert [it.target for it in fused.graph.nodes][1:-1] == ["part_0", operator.add, "part_1"]
    assert fused(0) == 6


def test_bookends_and_fused_modules_are_those_of_torch():
    for seed in range(GRAPHS // 3):
        module, found = random_module(random.Random(seed), 30, PURE, 0.8), []
        for kind in (CapabilityBasedPartitioner, theirs.CapabilityBasedPartitioner):
            partitioner = kind(copy.deepcopy(module), MARKED, True, ["torch.neg", "_operator.sub"])
            partitions = partitioner.propose_partitions()
            partitioner.remove_bookend_non_compute_ops(partitions)
            kept = names(partitions)
            fused = partitioner.fuse_partitions([it for it in partitions if it.size()])
            assert fused is partitioner.graph_module
            assert_equal(outcome(fused), outcome(module))
            shapes = {
                name: ([it.op for it in child.graph.nodes], type(child).__name__)
                for name, child in fused.named_children()
            }
            found.append((kept, shapes))
        assert found[0] == found[1]


def test_an_exported_program_keeps_its_parameters_metadata_and_signature():
    model = nn.Sequential(nn.Linear(3, 3), nn.Softmax(-1), nn.Linear(3, 2), nn.ReLU())
    x = torch.randn(2, 3)
    module = torch.export.export(model, (x,)).module()
    support = create_op_support(lambda _, it: it.op != "call_module" and "softmax" not in it.name)
    fused = CapabilityBasedPartitioner(module, support, True).partition_and_fuse()
    assert_equal(fused(x), model(x))
    assert fused.graph.output_node().args[0][0].meta["val"].shape == (2, 2)


def test_a_deep_graph_needs_no_recursion():
    graph = fx.Graph()
    value = graph.placeholder("x")
    for at in range(6000):
        value = graph.call_function(operator.neg if at % 2000 == 1000 else operator.add, (value, 1))
    graph.output(value)
    module = fx.GraphModule({}, graph)
    partitioner = CapabilityBasedPartitioner(module, ADDITIONS, True, ["_operator.add"])
    partitions = partitioner.propose_partitions()
    assert [it.size() for it in partitions] == [999, 1999, 1999, 1000]
    partitioner.remove_bookend_non_compute_ops(partitions)
    assert not any(it.size() for it in partitions)


def test_bad_partitions_are_refused_before_anything_changes():
    module, other = (fx.symbolic_trace(lambda x: x + 1) for _ in range(2))
    (x, add, _), code = module.graph.nodes, module.code
    for groups, message in [
        ([[x]], "placeholder 'x' cannot"),
        ([[add], [add]], "'add' is in two"),
        ([list(other.graph.nodes)[1:2]], "not in the module's graph"),
    ]:
        with pytest.raises(ab.Error, match=message):
            partitions = [Partition(0, it) for it in groups]
            CapabilityBasedPartitioner(module, ADDITIONS).fuse_partitions(partitions)
    assert module.code == code


def fused_code():
    module = random_module(random.Random(0), 300, [*PURE * 10, *EFFECTFUL])
    fused = CapabilityBasedPartitioner(module, MARKED).partition_and_fuse()
    return "".join(it.code for it in fused.modules() if isinstance(it, fx.GraphModule))


def test_another_process_with_another_hash_seed_fuses_alike():
    script = f"import {__name__} as it; print(end=it.fused_code())"
    settings = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    found = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert found == fused_code()
    assert found.count("def forward") > 5
