"""The CPU engine's side in Python: machine code for a Plan's kernels."""

from anabranch import _native


def kernel_addresses(plan: _native.Plan) -> list[int]:
    # Imported here so that LLVM is loaded only once something is compiled.
    from anabranch.codegen.llvm.loops import render
    from anabranch.codegen.native import load_kernels

    return load_kernels(plan.kernels(), render)
