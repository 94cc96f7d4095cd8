"""The back end of `torch.compile`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from anabranch import compiling
from anabranch.errors import error
from anabranch.graph import Graph
from anabranch.report import Fallback, Report
from anabranch.torch._aten import decompositions
from anabranch.torch._splitting import split

_OPTIONS = ("report", "shapes", "threads", "streams", "check", "tf32", "scope_passes")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True, kw_only=True)
class GraphReport:
    """How one graph of `torch.compile` runs, for one set of shapes."""

    __module__ = "anabranch.torch"

    name: str
    """"inference", "forward" or "backward"."""
    plans: list[Report]
    """The partitions that are compiled, in the order in which they run."""
    fallbacks: list[Fallback]
    """The ops that run in torch."""

    def __str__(self) -> str:
        kinds: dict[tuple[str, str], list[Fallback]] = {}
        for it in self.fallbacks:
            kinds.setdefault((it.op, it.reason), []).append(it)
        lines = [
            f"{self.name} graph",
            f"  programs    {len(self.plans)}",
            f"  kernels     {sum(it.kernels for it in self.plans)}",
            f"  arenas      {sum(it.arena_bytes for it in self.plans):,} bytes",
            f"  in torch    {len(self.fallbacks)}",
        ]
        lines += (f"    {len(same)} x {op}: {reason}" for (op, reason), same in kinds.items())
        return "\n".join(lines)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What `torch.compile(model, backend="anabranch", options={...})` calls.

    Its options:
        report: A function, which is given a `GraphReport` after each graph's first run.
        shapes: For how many sets of sizes a dynamic graph is compiled. Any more run in torch.
        threads, streams, check, tf32, scope_passes: As for `ab.compile`.
    """
    if mode is not None:
        raise error(ValueError, f"the mode {mode!r} is Inductor's; anabranch has no modes")
    settings = dict(options or {})
    for name in settings:
        if name not in _OPTIONS:
            raise error(ValueError, f"there is no option {name!r}, only {', '.join(_OPTIONS)}")
    report, shapes = settings.pop("report", None), settings.pop("shapes", 8)
    if not (report is None or callable(report)):
        raise error(TypeError, f"report must be a function, not {type(report).__name__}")
    if type(shapes) is not int or shapes < 0:
        raise error(ValueError, f"shapes must be a non-negative integer, not {shapes!r}")
    compiling.compile(Graph(), **settings)  # Refuses bad settings now rather than in mid-run.

    def compiler(name: str) -> Callable[..., Any]:
        def compile_graph(graph: GraphModule, inputs: Sequence[Any]) -> Any:
            return _Runner(graph, name, settings, report, shapes)

        return compile_graph

    return aot_autograd(
        inference_compiler=compiler("inference"),
        fw_compiler=compiler("forward"),
        bw_compiler=compiler("backward"),
        decompositions=decompositions(),
    )(module, example_inputs)


class _Runner:
    """Runs one ATen graph. Plans have fixed shapes, so a dynamic one is traced again for each."""

    def __init__(
        self,
        module: GraphModule,
        name: str,
        settings: Mapping[str, Any],
        report: Callable[[GraphReport], object] | None,
        most_shapes: int,
    ) -> None:
        self._module, self._name, self._settings = module, name, settings
        self._report, self._most_shapes = report or (lambda _: None), most_shapes
        inputs = [it.meta.get("val") for it in module.graph.find_nodes(op="placeholder")]
        self._dynamic = [at for at, it in enumerate(inputs) if _is_symbolic(it)]
        self._versions: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._has_overflowed = False
        self._boxed_call = True
        """Tells AOTAutograd, whose wrappers copy `__dict__`, that it takes one list to empty."""

    def __call__(self, boxed: list[Any]) -> Any:
        if torch._C._is_any_autocast_enabled():
            # The graph has its casts already, and more would change the types of its values.
            with torch._C._DisableAutocast():
                return self(boxed)
        args = boxed[:]
        boxed.clear()
        # No guard looks at gradients, which may come wrapped, as a batch does.
        if self._name == "backward" and any(map(_is_wrapper, args)):
            return self._module.forward(*args)
        key = tuple([_signature(args[at]) for at in self._dynamic])
        return (self._versions.get(key) or partial(self._first_run, key))(*args)

    def _first_run(self, key: tuple[Any, ...], *args: Any) -> Any:
        module = self._module
        if key:
            if len(self._versions) >= self._most_shapes:
                if not self._has_overflowed:
                    self._has_overflowed = True
                    self._report_refusal(f"it has met more than {self._most_shapes} sets of sizes")
                return module.forward(*args)
            try:
                module = _specialised(module, args)
            except Exception as cause:  # Whatever torch cannot trace, it can still run.
                results = module.forward(*args)
                self._versions[key] = module.forward
                self._report_refusal(f"it cannot be traced with fixed sizes: {cause}")
                return results
        runnable, programs, fallbacks = split(module, self._name, self._settings)
        results = runnable.forward(*args)
        self._versions[key] = runnable.forward
        plans = [it.report for it in programs if it.report is not None]
        self._report(GraphReport(name=self._name, plans=plans, fallbacks=fallbacks))
        return results

    def _report_refusal(self, reason: str) -> None:
        whole = Fallback(op="the whole graph", reason=reason, location=self._name)
        self._report(GraphReport(name=self._name, plans=[], fallbacks=[whole]))


def _specialised(module: GraphModule, args: Sequence[Any]) -> GraphModule:
    """The graph for these sizes and numbers. It assumes nothing else of the tensors."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
    # Detached, a tensor that is passed twice counts as two.
    fakes = [mode.from_tensor(it.detach()) if isinstance(it, torch.Tensor) else it for it in args]
    with mode, torch.no_grad():
        return make_fx(module)(*fakes)


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not torch._C._has_storage(value)


def _is_symbolic(example: Any) -> bool:
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        return any(map(_is_symbolic, (*example.shape, *example.stride(), example.storage_offset())))
    return isinstance(example, _SYMBOLS)


def _signature(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.storage_offset()
    return repr(value)  # Unlike the numbers, it tells -0.0 from 0.0.


backend.__module__ = "anabranch.torch"
