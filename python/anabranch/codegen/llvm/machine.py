"""Everything that touches llvmlite: finding the CPU, compiling IR text and linking the result.

It changes none of LLVM's global options or symbols, which Numba shares. Callers serialise access.
"""

import sys
from dataclasses import dataclass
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
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))


def _optimise_thoroughly(module: Any, machine: Any) -> None:
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)


@dataclass
class Linker:
    """Loads object files into this process. Their code is never unloaded."""

    target: Target

    def __post_init__(self) -> None:
        self._jit = llvm.create_lljit_compiler(_machine(self.target), use_jit_link=_JIT_LINK)
        self._libraries: list[Any] = []

    def link(self, code: bytes, symbol: str) -> int:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol(symbol).link(self._jit, f"library{len(self._libraries)}")
        self._libraries.append(library)
        return int(library[symbol])
