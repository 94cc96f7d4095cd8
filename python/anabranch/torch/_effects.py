"""What an fx node does besides computing its value. Whatever is not known is assumed."""

import builtins
import inspect
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch._higher_order_ops.effects import _get_effect
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.fx.node import _side_effectful_functions, map_arg


@dataclass(frozen=True, slots=True)
class Effect:
    writes: tuple[Node, ...] = ()
    is_fresh: bool = False
    """Whether the result shares no memory with an input."""
    writes_state: bool = False
    """Whether a module changes its own parameters or buffers."""
    is_random: bool = False
    is_barrier: bool = False
    """Whether it may do anything, so that no node may pass it."""
    shows_state: bool = False
    """Whether a module may return its own parameters or buffers, or views of them."""


FRESH, ALIASING, BARRIER = Effect(is_fresh=True), Effect(), Effect(is_barrier=True)


@dataclass(frozen=True, slots=True)
class _Conditional:
    """An effect that depends on the arguments."""

    parameters: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    written: tuple[str, ...] = ()
    writes_first: bool = False
    base: Effect = ALIASING


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_MODULES = _words("_operator math torch.fx.experimental.symbolic_shapes")
_PURE_FUNCTIONS = (
    *(getattr(builtins, it) for it in _words("getattr len abs min max round int float bool slice")),
    *(getattr(torch, f"sym_{it}") for it in _words("int float not ite max min sum")),
)
_ARITHMETIC = _words("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")
_FRESH_OPERATORS = _ARITHMETIC | _words("and_ or_ neg abs invert eq ne lt le gt ge")
_WRITING_OPERATORS = {*(f"i{it}" for it in _ARITHMETIC), "iconcat", "setitem", "delitem"}
_PURE_METHODS = _words(
    """float double half bfloat16 long int short char byte bool cpu cuda type tolist numpy dim
    ndimension nelement element_size new new_tensor cfloat cdouble xpu unique index"""
)
# A composite op may return its input without saying so, as `dropout` does. These never do.
_FRESH_COMPOSITES = _words(
    """linear matmul conv1d conv2d conv3d layer_norm group_norm batch_norm rms_norm softmax
    log_softmax max_pool2d adaptive_avg_pool2d scaled_dot_product_attention size relu6"""
)
_UNDECLARED_VIEWS = _words("_unsafe_view unsafe_split unsafe_split_with_sizes set lift dequantize")
_STATISTICS = ("running_mean", "running_var")
_TRAINING = ("train", "training", "use_input_stats")
_RANDOM_LAYERS = ("Dropout", "RReLU", "RNN", "LSTM", "GRU", "Attention", "Transformer")


class Effects:
    """Finds the effects of one module's nodes, looking at each target once."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        # By identity, since hashing an op runs Python code. The graph keeps its targets alive.
        self._functions: dict[int, Effect | _Conditional] = {}

    def of(self, node: Node) -> Effect:
        kind, target = node.op, node.target
        if kind == "call_function":
            found = self._functions.get(id(target))
            if found is None:
                if isinstance(target, HigherOrderOperator):
                    return self._of_higher_order(node)
                found = self._functions[id(target)] = _of_function(target)
        elif kind == "call_method":
            found = _of_name(target)
        elif kind == "call_module":
            return _of_module(self._module.get_submodule(target), node)
        else:
            return FRESH
        effect = found if isinstance(found, Effect) else _resolved(found, node)
        if kwargs := node.kwargs:
            names = _out_names(target) if isinstance(target, OpOverloadPacket) else ("out",)
            if outs := _nodes([kwargs.get(it) for it in names]):
                return replace(effect, writes=effect.writes + outs, is_fresh=False)
        return effect

    def are_pure(self, nodes: Iterable[Node]) -> bool:
        """Whether only the flow of values orders them."""
        settled: set[int] = set()
        for node in nodes:
            if (key := id(node.target)) in settled and "out" not in node.kwargs:
                continue
            effect = self.of(node)
            if effect.writes or effect.writes_state or effect.is_random or effect.is_barrier:
                return False
            is_packet = isinstance(node.target, OpOverloadPacket)
            if isinstance(self._functions.get(key), Effect) and not is_packet:
                settled.add(key)
        return True

    def _of_higher_order(self, node: Node) -> Effect:
        """`cond` and its kin do what their graphs do. `with_effects` is ordered by its tokens."""
        names = [it.target for it in node.all_input_nodes if it.op == "get_attr"]
        bodies = [operator.attrgetter(name)(self._module) for name in names]
        is_pure = all(_is_pure(it) for it in bodies if isinstance(it, GraphModule))
        is_known = any(isinstance(it, GraphModule) for it in bodies)
        is_functional = node.target.name().startswith(("with_effects", "auto_functionalized"))
        return ALIASING if is_pure and (is_known or is_functional) else BARRIER


def _is_pure(module: GraphModule) -> bool:
    return Effects(module).are_pure(module.graph.nodes)


def _nodes(argument: Any) -> tuple[Node, ...]:
    found: list[Node] = []
    map_arg(argument, found.append)
    return tuple(found)


def _resolved(rule: _Conditional, node: Node) -> Effect:
    given = rule.defaults | dict(zip(rule.parameters, node.args, strict=False)) | node.kwargs
    is_training = all(given.get(name) is not False for name in _TRAINING)
    written = [given.get(name) for name in rule.written]
    if rule.writes_first or given.get("inplace"):
        written.append(node.args[0] if node.args else node.all_input_nodes)
    if given.get("max_norm") is not None:
        written.append(given.get("weight"))
    is_fresh = rule.base.is_fresh and not _nodes(written)
    if is_training:
        written += (given.get(name) for name in _STATISTICS)
    is_random = rule.base.is_random and is_training and given.get("dropout_p") != 0
    return Effect(_nodes(written), is_fresh, is_random=is_random)


def _of_function(target: Any) -> Effect | _Conditional:
    if isinstance(target, OpOverload):
        return _of_overload(target)
    if isinstance(target, OpOverloadPacket):
        return _of_packet(target)
    name, home = getattr(target, "__name__", ""), getattr(target, "__module__", None) or ""
    if home == "_operator" and name in _WRITING_OPERATORS:
        return _Conditional(writes_first=True)
    if (home in _PURE_MODULES and name != "call") or any(target is it for it in _PURE_FUNCTIONS):
        return FRESH if name in _FRESH_OPERATORS else ALIASING
    if target is torch._assert:
        return FRESH
    is_method = getattr(torch.Tensor, name, None) is target
    if target in _side_effectful_functions or not (is_method or home.split(".")[0] == "torch"):
        return BARRIER
    found = _of_name(name)
    if not inspect.isfunction(target):
        return found
    # A function in Python has parameters of its own, such as `inplace`.
    if found is BARRIER:
        if home not in ("torch.nn.functional", "torch.functional"):
            return BARRIER
        is_random = any(it in name for it in ("dropout", "gumbel", "fractional", "attention"))
        found = Effect(is_random=is_random)
    rule = found if isinstance(found, _Conditional) else _Conditional(base=found)
    parameters = inspect.signature(target).parameters
    defaults = {key: it.default for key, it in parameters.items() if it.default is not it.empty}
    return replace(rule, parameters=tuple(parameters), defaults=defaults)


@cache
def _of_name(name: str) -> Effect | _Conditional:
    """The effect of a tensor method, or of a function of torch."""
    if name.startswith("__"):
        if name.strip("_") in _WRITING_OPERATORS:
            return _Conditional(writes_first=True)
        return ALIASING if hasattr(operator, name) or hasattr(operator, name[3:-2]) else BARRIER
    if name in _PURE_METHODS:
        return ALIASING
    packet = getattr(torch.ops.aten, name, None)
    if name in ("backward", "manual_seed", "seed") or not isinstance(packet, OpOverloadPacket):
        return BARRIER
    return _of_packet(packet)


@cache
def _out_names(packet: OpOverloadPacket) -> tuple[str, ...]:
    schemas = [getattr(packet, name)._schema for name in packet.overloads()]
    return tuple(dict.fromkeys(it.name for one in schemas for it in one.arguments if it.is_out))


def _of_packet(packet: OpOverloadPacket) -> Effect | _Conditional:
    """What any overload may do. Those with an `out` are known by their keywords."""
    overloads = [getattr(packet, name) for name in packet.overloads()]
    on_tensors = [it for it in overloads if torch._C._dispatch_has_kernel(it.name())]
    plain = [it for it in on_tensors if not any(arg.is_out for arg in it._schema.arguments)]
    found = [_of_overload(it) for it in plain or on_tensors or overloads]
    if any(it is BARRIER for it in found):
        return BARRIER
    rules = [it for it in found if isinstance(it, _Conditional)]
    bases = [it.base if isinstance(it, _Conditional) else it for it in found]
    base = Effect(
        is_fresh=all(it.is_fresh for it in bases), is_random=any(it.is_random for it in bases)
    )
    if not rules:
        return base
    if any(it.written != rules[0].written for it in rules):
        return BARRIER
    # In Python the parameter `self` is called `input`.
    return replace(rules[0], base=base, writes_first="self" in rules[0].written)


def _of_overload(op: OpOverload) -> Effect | _Conditional:
    schema, name = op._schema, op.overloadpacket.__name__
    if name.startswith(("_assert", "sym_constrain")):
        return FRESH
    written = tuple(it.name for it in schema.arguments if it.alias_info and it.alias_info.is_write)
    if op in _side_effectful_functions or _get_effect(op) or not (schema.returns or written):
        return BARRIER
    is_composite = torch._C._dispatch_has_kernel(op.name()) and (
        op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )
    base = Effect(
        is_fresh=not any(it.alias_info for it in schema.arguments)
        and name.rstrip("_") not in _UNDECLARED_VIEWS
        and "sparse" not in name  # A sparse tensor keeps the values that it is made of.
        and (not is_composite or name in _FRESH_COMPOSITES),
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
    )
    parameters = tuple(it.name for it in schema.arguments)
    # `batch_norm` updates its statistics although its schema does not say so.
    updates = "running_mean" in parameters and any(it in parameters for it in _TRAINING)
    is_silent = updates and not name.endswith(("_functional", "_backward"))
    if not (written or base.is_random or is_silent):
        return base
    defaults = {it.name: it.default_value for it in schema.arguments if it.has_default_value()}
    return _Conditional(parameters, defaults, written, base=base)


def _of_module(module: torch.nn.Module, node: Node) -> Effect:
    is_in_place = writes_state = is_random = shows_state = False
    for layer in module.modules():
        kind = type(layer)
        if layer._forward_hooks or layer._forward_pre_hooks:
            return BARRIER
        if isinstance(layer, GraphModule):
            if not _is_pure(layer):
                return BARRIER
            shows_state |= bool(layer.graph.find_nodes(op="get_attr"))
        elif kind.__module__.startswith(("torch.nn.modules.", "torch.ao.nn.")):
            is_in_place |= bool(getattr(layer, "inplace", False))
            writes_state |= layer.training and bool(layer._buffers)
            writes_state |= getattr(layer, "max_norm", None) is not None
            is_random |= layer.training and any(it in kind.__name__ for it in _RANDOM_LAYERS)
            is_random |= "Fractional" in kind.__name__
        elif not kind.__module__.startswith("torch.fx."):
            return BARRIER
    is_layer = not isinstance(module, GraphModule) and getattr(module, "weight", None) is not None
    writes = tuple(node.all_input_nodes) if is_in_place else ()
    return Effect(writes, is_layer and not is_in_place, writes_state, is_random, False, shows_state)
