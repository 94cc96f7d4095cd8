"""Kernel generation: from the loop-level IR to machine code."""
