"""Each way of running a program on a GPU. A call only queues work, and `finish` waits for it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import anabranch as ab
from anabranch import devices
from benches.contenders import Contender, in_place
from benches.suite.program import Arguments, Array, Program


class Prepared(NamedTuple):
    call: Contender
    finish: Callable[[tuple[Any, ...]], object]
    """Is given what the last call returned."""
    to_host: Callable[[Any], Array]


def _on_cupy(program: Program, function: Callable[..., Any], arguments: Arguments) -> Prepared:
    call = in_place(program, function, tuple(map(devices.to_device, arguments)))
    stream = devices.cupy().cuda.get_current_stream()
    return Prepared(call, lambda _: stream.synchronize(), devices.to_host)


def with_cupy(program: Program, arguments: Arguments) -> Prepared:
    return _on_cupy(program, program.function, arguments)


def with_anabranch(program: Program, arguments: Arguments, **options: Any) -> Prepared:
    return _on_cupy(program, ab.jit(program.function, strict=True, **options), arguments)


def with_torch(program: Program, arguments: Arguments) -> Prepared:
    import torch

    from benches.peers import torch_versions

    torch.set_grad_enabled(False)
    device = "cpu" if _is_rehearsal() else "cuda"
    moved = [torch.tensor(it, device=device) if type(it) is np.ndarray else it for it in arguments]
    for tensor in filter(torch.is_tensor, moved):
        # Otherwise its graphs would copy each input, and not be used at all if one is written.
        torch._dynamo.mark_static_address(tensor)
    function = getattr(torch_versions, program.name, program.function)
    options = {"backend": "eager"} if _is_rehearsal() else {"mode": "reduce-overhead"}
    call = in_place(program, torch.compile(function, dynamic=False, **options), tuple(moved))

    def step() -> tuple[Any, ...]:
        torch.compiler.cudagraph_mark_step_begin()
        return call()

    finish = getattr(torch, device).synchronize
    return Prepared(step, lambda _: finish(), lambda tensor: tensor.cpu().numpy())


def with_jax(program: Program, arguments: Arguments, flags: str = "") -> Prepared:
    os.environ.update(XLA_FLAGS=flags, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ["JAX_PLATFORMS"] = "cpu" if _is_rehearsal() else "cuda"
    import jax

    from benches.peers import jax_gpu_versions, jax_versions

    # By default it would use TF32, which no other contender does.
    jax.config.update("jax_default_matmul_precision", "highest")
    count = program.state_count
    function = jax.jit(
        getattr(jax_versions, program.name, None) or getattr(jax_gpu_versions, program.name),
        static_argnums=[at for at, it in enumerate(arguments) if isinstance(it, int)],
        donate_argnums=range(count),
    )
    moved = [it if isinstance(it, int) else jax.numpy.array(it) for it in arguments]

    def call() -> tuple[Any, ...]:
        outputs = function(*moved)
        moved[:count] = outputs[:count]
        return outputs

    return Prepared(call, jax.block_until_ready, np.asarray)


def _is_rehearsal() -> bool:
    """Beside the simulator, the compilers run on the CPU."""
    return bool(os.environ.get("ANABRANCH_SIMULATE"))


_XLA_GRAPHS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE "
    "--xla_gpu_graph_min_graph_size=1 --xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
)
OURS, ONE_STREAM, EAGER = "anabranch", "one stream", "cupy"
COMPILERS = {"torch": ("torch",), "jax": ("jax", "jax graphs")}
"""By package, the contenders of which the quickest counts."""
CONTENDERS: dict[str, Callable[[Program, Arguments], Prepared]] = {
    OURS: with_anabranch,
    ONE_STREAM: partial(with_anabranch, streams=1),
    EAGER: with_cupy,
    "torch": with_torch,
    "jax": with_jax,
    "jax graphs": partial(with_jax, flags=_XLA_GRAPHS),
}
