"""Renders kernels as CUDA C, chooses their launch geometry, and compiles them through NVRTC."""
