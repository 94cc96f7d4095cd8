"""Everything that touches llvmlite: finding the CPU, compiling IR text and linking the result.

It changes none of LLVM's global options or symbols, which Numba shares. Callers serialise access.
"""

import itertools
import sys
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from anabranch.codegen.llvm.builder import THOROUGHLY
from anabranch.codegen.target import Target

VERSION = f"llvmlite {llvmlite.__version__} LLVM {llvm.llvm_version_info}"

# JITLink lays each object out in one block, so constants can be addressed relative to the code.
# Windows has only the older linker, which needs the large code model.
_JIT_LINK = sys.platform != "win32"

_LIBRARIES_PER_JIT = 32
"""A JIT takes 120 kB, and keeps 9 kB of each library that it has unloaded until it goes itself."""


def host() -> Target:
    try:
        flags = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every platform.
        flags = {}
    return Target(
        triple=llvm.get_process_triple(),
        cpu=llvm.get_host_cpu_name(),
        features=frozenset(name for name, present in flags.items() if present),
        missing=frozenset(name for name, present in flags.items() if not present),
    )


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A virtual machine can hide features that the CPU's name implies, so both kinds are listed.
    flags = [f"-{name}" for name in sorted(target.missing)]
    flags += [f"+{name}" for name in sorted(target.features)]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(flags),
        opt=2,
        reloc="pic" if _JIT_LINK else "default",
        codemodel="small" if _JIT_LINK else "jitdefault",
    )


def compile_object(source: str, target: Target) -> bytes:
    """Turn a module's text into an object file. Malformed IR raises RuntimeError."""
    machine = _machine(target)
    # A context never frees its constants, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        (_optimise_thoroughly if source.startswith(THOROUGHLY) else _optimise)(module, machine)
        return bytes(machine.emit_object(module))


def _optimise(module: Any, machine: Any) -> None:
    # The back end hoists invariants and merges repeats by itself. LLVM's own O1 function pipeline
    # took 25 to 50% longer on these already vectorised loops, and the code ran no faster.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    _run(passes, module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))


def _optimise_thoroughly(module: Any, machine: Any) -> None:
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    _run(builder.getModulePassManager(), module, builder)


def _run(passes: Any, module: Any, builder: Any) -> None:
    passes.run(module, builder)
    # Closing them finds another base class's empty `_dispose`, and would leak up to 60 kB.
    if dispose := getattr(llvm.newpassmanagers.NewPassManager, "_dispose", None):
        dispose(passes)
        passes.detach()


class Library:
    """One loaded object file. Dropping it unloads the code."""

    def __init__(self, jit: Any, tracker: Any, symbol: str) -> None:
        # Its finaliser needs the JIT, so it is the tracker that has to hold that.
        tracker.jit, self._tracker = jit, tracker
        self.address = int(tracker[symbol])


class Linker:
    """Loads object files into this process."""

    def __init__(self, target: Target) -> None:
        self._target, self._numbers = target, itertools.count()
        self._jit: Any = None

    def link(self, code: bytes, symbol: str) -> Library:
        number = next(self._numbers)
        if self._jit is None or number % _LIBRARIES_PER_JIT == 0:
            self._jit = llvm.create_lljit_compiler(_machine(self._target), use_jit_link=_JIT_LINK)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        tracker = builder.export_symbol(symbol).link(self._jit, f"library{number}")
        return Library(self._jit, tracker, symbol)
