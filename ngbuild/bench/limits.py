"""Measure what this machine can do at most, to compare a profile with."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

import numpy as np

from ngbuild.emit.cpu import probes
from ngbuild.emit.cpu.printer import print_kernel
from ngbuild.emit.cpu.target import CpuTarget, with_features
from ngbuild.runtime.manifest import Manifest
from ngbuild.runtime.profile import Counter, Profile

_FEWEST_TRIES = 5
_SECONDS = 0.2  # for each limit, as a core can run at half its speed for a while
_FOOTPRINTS = 1 << 20, 1 << 29
_ORDINARY = 0x3C5A3C27  # as a float32, and as two bfloat16; zeros would draw less power
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    gflops_per_second: Mapping[str, float]  # by method, for those that the profile has
    gigabytes_per_second: float
    footprint: int  # the bytes that were read, which are about what the model touches

    def share(self, kernel: Counter) -> float:
        """How close it comes to the nearer of its two limits."""
        return max(
            kernel.gflops_per_second / self.gflops_per_second[method_of(kernel)],
            kernel.gigabytes_per_second / self.gigabytes_per_second,
        )


def method_of(kernel: Counter) -> str:
    return kernel.op.partition(":")[2] or probes.FLOAT32


def measure_limits(manifest: Manifest, profile: Profile, threads: int) -> Limits | None:
    """With the instructions that the artifact may use. Only CPU targets have limits."""
    if manifest.backend != "cpu":
        return None
    target = with_features(manifest.features)
    methods = sorted({probes.FLOAT32, *map(method_of, profile.steps)})
    size = probes.OPERAND_BYTES
    speeds = {x: _rate(probes.arithmetic(target, x), target, size, threads) for x in methods}
    touched = manifest.files["weights"].size + max((x.bytes for x in profile.steps), default=0)
    size = int(np.clip(touched, *_FOOTPRINTS)) // threads
    return Limits(speeds, _rate(probes.reading(size), target, size, threads), size * threads)


def _rate(probe: probes.Probe, target: CpuTarget, size: int, threads: int) -> float:
    """In billions a second, over all threads at once: the best of many tries."""
    from ngbuild.emit.cpu.llvm import in_this_process

    starts: list[float] = []
    together = Barrier(threads, lambda: starts.append(time.perf_counter()))

    def is_due() -> bool:
        """Wait for the other threads, which all get the same answer."""
        together.wait()
        return len(starts) <= _FEWEST_TRIES or starts[-1] - starts[0] < _SECONDS

    with in_this_process(print_kernel(probe.kernel, "probe"), "probe", target) as address:
        _, local, _, function = (ctypes.c_uint64 * 4).from_address(address)

        def run(_: int) -> Sequence[float]:
            buffers = [np.full(n // 4 + 16, _ORDINARY, np.int32) for n in (size, local)]
            words, scratch = (x.ctypes.data + -x.ctypes.data % 64 for x in buffers)
            arguments, frame = (ctypes.c_void_p * 1)(words), (ctypes.c_void_p * 5)(None, scratch)
            seconds = []
            while is_due():
                before = time.perf_counter()
                _Task(function)(arguments, frame, 0)
                seconds.append(time.perf_counter() - before)
            return seconds

        with ThreadPoolExecutor(threads) as pool:
            slowest = np.max(list(pool.map(run, range(threads))), 0)
    return float(threads * probe.amount / slowest.min() / 1e9)
