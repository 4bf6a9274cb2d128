"""Descriptions of CPUs. Every schedule is chosen from one, and from shapes."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ngbuild.errors import PipelineError, choose

KIB = 1024
_ZEN4, _ZEN5 = 25, 26  # AMD's families; Zen 3 shares the first, but has no AVX-512


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    cpu: str  # as LLVM names it
    features: tuple[str, ...]  # what the code needs, as /proc/cpuinfo names it
    vector_bytes: int
    registers: int  # vector registers
    l1: int  # bytes of data cache per core
    l2: int
    spare_adders: bool = False  # two, which work beside the two multipliers
    half_width: bool = False  # each of those units takes two cycles for a vector
    # Extensions that schedules use as if they were there, each instruction in plain operations.
    spelled: tuple[str, ...] = ()

    @property
    def lanes(self) -> int:
        """How many float32 values fill a vector."""
        return self.vector_bytes // 4

    def has(self, feature: str) -> bool:
        return feature in self.features or feature in self.spelled


class Extension(NamedTuple):
    llvm: str  # its name there
    needs: str  # a feature of the targets that it can extend


# Instructions for products of narrow numbers, by their names in /proc/cpuinfo.
EXTENSIONS = {
    "avx_vnni": Extension("avxvnni", "avx2"),
    "avx512_vnni": Extension("avx512vnni", "avx512f"),
    "avx512_bf16": Extension("avx512bf16", "avx512f"),
    "amx_int8": Extension("amx-int8", "avx512f"),
    "amx_bf16": Extension("amx-bf16", "avx512f"),
    "asimddp": Extension("dotprod", "asimd"),
    "i8mm": Extension("i8mm", "asimd"),
    "bf16": Extension("bf16", "asimd"),
}


def extended(target: CpuTarget, extensions: Iterable[str]) -> CpuTarget:
    """The target with just these extensions."""
    offered = _offered(target)
    if (names := list(extensions)) and not offered:
        raise PipelineError(f"{target.cpu} takes no features: start from x86-64-v3")
    chosen = {choose("feature", name, offered) for name in names}
    basic = [feature for feature in target.features if feature not in EXTENSIONS]
    return replace(target, features=(*basic, *sorted(chosen)))


def _offered(target: CpuTarget) -> list[str]:
    return [name for name, extension in EXTENSIONS.items() if target.has(extension.needs)]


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
_AVX512_BF16 = ("avx512_vnni", "avx512_bf16")
NAMED = TARGETS | {
    f"{base}-{name}": extended(TARGETS[base], extensions)
    for base, name, extensions in [
        ("x86-64-v3", "vnni", ["avx_vnni"]),
        ("x86-64-v4", "vnni", ["avx512_vnni"]),
        ("x86-64-v4", "bf16", [*_AVX512_BF16]),
        ("x86-64-v4", "amx", [*_AVX512_BF16, "amx_int8", "amx_bf16"]),
        ("aarch64", "dotprod", ["asimddp"]),
        ("aarch64", "i8mm", ["asimddp", "i8mm", "bf16"]),
    ]
}


def resolve(name: str) -> CpuTarget:
    """Describe a built-in target. `cpu` is the best that this machine runs, with its caches."""
    if name != "cpu":
        return NAMED[name]
    machine = platform.machine()
    for target in reversed(TARGETS.values()):
        if target.triple.startswith(f"{machine}-") and not missing_features(target):
            best = extended(target, _usable_features().intersection(_offered(target)))
            if best.has("avx512f") and (family := _amd_family()) in (_ZEN4, _ZEN5):
                best = replace(best, spare_adders=True, half_width=family == _ZEN4)
            return replace(best, l1=_cache_size(1) or best.l1, l2=_cache_size(2) or best.l2)
    raise PipelineError(
        f"the target cpu needs Linux on x86-64-v2 or aarch64, and this is {sys.platform} on "
        f"{machine}: choose the target interpreter"
    )


def with_features(features: Collection[str]) -> CpuTarget:
    """The target of an artifact that needs these, but for its caches."""
    base = next(x for x in reversed(TARGETS.values()) if set(x.features) <= set(features))
    return extended(base, EXTENSIONS.keys() & features)


def missing_features(target: CpuTarget) -> list[str]:
    usable = _usable_features()
    return [feature for feature in target.features if feature not in usable]


def _usable_features() -> set[str]:
    flags = set(Path("/proc/cpuinfo").read_text().split()) if sys.platform == "linux" else set()
    tiles = {flag for flag in flags if flag.startswith("amx_")}
    return flags - tiles if tiles and not _may_use_tiles() else flags


def _amd_family() -> int | None:
    found = re.search(r"AuthenticAMD\ncpu family\s*: (\d+)", Path("/proc/cpuinfo").read_text())
    return int(found[1]) if found else None


@cache
def _may_use_tiles() -> bool:
    """Linux lends AMX's registers only on request, and a sandbox may refuse."""
    import ctypes

    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    arguments = map(ctypes.c_long, (arch_prctl, request_permission, tile_data))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)


def _cache_size(level: int) -> int | None:
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            facts = [(folder / name).read_text().strip() for name in ("level", "type", "size")]
        except OSError:
            continue
        if facts[0] == str(level) and facts[1] != "Instruction" and facts[2].endswith("K"):
            return int(facts[2][:-1]) * KIB
    return None
