"""The CPU that kernels are compiled for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    """What the CPU has, in LLVM's spelling: "avx2", "fma", "f16c"."""
    missing: frozenset[str] = frozenset()
    """What it lacks, whatever its name implies."""

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx" in self.features else 16
