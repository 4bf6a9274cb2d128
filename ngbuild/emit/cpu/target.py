"""Descriptions of CPUs. Every schedule is chosen from one, and from shapes."""

from __future__ import annotations

import platform
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ngbuild.errors import PipelineError

KIB = 1024


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    cpu: str  # as LLVM names it
    features: tuple[str, ...]  # what the code needs, as /proc/cpuinfo names it
    vector_bytes: int
    registers: int  # vector registers
    l1: int  # bytes of data cache per core
    l2: int

    @property
    def lanes(self) -> int:
        """How many float32 values fill a vector."""
        return self.vector_bytes // 4


_X86 = "x86_64-unknown-linux-gnu"
_V2 = ("cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3")
_V3 = (*_V2, "abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# Within an architecture, from the least demanding to the most.
TARGETS = {
    "x86-64-v2": CpuTarget(_X86, "x86-64-v2", _V2, 16, 16, 32 * KIB, 256 * KIB),
    "x86-64-v3": CpuTarget(_X86, "x86-64-v3", _V3, 32, 16, 32 * KIB, 512 * KIB),
    "x86-64-v4": CpuTarget(_X86, "x86-64-v4", _V4, 64, 32, 32 * KIB, 1024 * KIB),
    "aarch64": CpuTarget(
        "aarch64-unknown-linux-gnu", "generic", ("asimd", "fp"), 16, 32, 64 * KIB, 1024 * KIB
    ),
}


def resolve(name: str) -> CpuTarget:
    """Describe a built-in target. `cpu` is the best that this machine runs, with its caches."""
    if name != "cpu":
        return TARGETS[name]
    machine = platform.machine()
    for target in reversed(TARGETS.values()):
        if target.triple.startswith(f"{machine}-") and not missing_features(target):
            return replace(target, l1=_cache_size(1) or target.l1, l2=_cache_size(2) or target.l2)
    raise PipelineError(
        f"the target cpu needs Linux on x86-64-v2 or aarch64, and this is {sys.platform} on "
        f"{machine}: choose the target interpreter"
    )


def missing_features(target: CpuTarget) -> list[str]:
    flags = set(Path("/proc/cpuinfo").read_text().split()) if sys.platform == "linux" else set()
    return [feature for feature in target.features if feature not in flags]


def _cache_size(level: int) -> int | None:
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            facts = [(cache / name).read_text().strip() for name in ("level", "type", "size")]
        except OSError:
            continue
        if facts[0] == str(level) and facts[1] != "Instruction" and facts[2].endswith("K"):
            return int(facts[2][:-1]) * KIB
    return None
