"""The renderer for the CPU, which writes explicitly vectorised LLVM IR."""
