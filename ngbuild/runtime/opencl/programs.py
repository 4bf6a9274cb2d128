"""Turn the sources of kernels into programs for a device, compiling only what is not cached."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ngbuild.errors import ArtifactError
from ngbuild.runtime.opencl import helper
from ngbuild.runtime.opencl.binaries import Binaries
from ngbuild.runtime.opencl.device import Device

# Of source, in characters. PoCL takes about 3 s for this much, and 1 s to start in a new process.
_WORTH_A_PROCESS = 100_000
_MOST_PROCESSES = 8
# Through these, users add options that a driver does not report.
_OPTION_VARIABLES = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS")


def options_for(device: Device) -> list[str]:
    exact = (
        device.handle.single_fp_config & device.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    )
    division = "-cl-fp32-correctly-rounded-divide-sqrt" if exact else "-DNGB_ROUGH_DIVISION"
    return ["-cl-std=CL1.2", "-w", division]


class Programs:
    """Use it inside `Device.current`."""

    def __init__(self, device: Device) -> None:
        self._device, self._options = device, options_for(device)
        handle, platform = device.handle, device.handle.platform
        driver = [platform.name, platform.version, handle.driver_version]
        model = [handle.vendor, handle.name, handle.version, handle.extensions]
        added = [os.environ.get(name, "") for name in _OPTION_VARIABLES]
        self._binaries = Binaries([*driver, *model, *self._options, *added])
        self._programs: dict[str, Any] = {}  # by source

    def of(self, sources: Iterable[str], processes: int) -> dict[str, Any]:
        """The program that holds each source. Up to `processes` compile at once."""
        missing = self._load(dict.fromkeys(sources))
        processes = min(processes, _MOST_PROCESSES, sum(map(len, missing)) // _WORTH_A_PROCESS)
        if processes > 1 and self._binaries.is_writable:
            self._compile_in_parallel(missing, processes)
            missing = self._load(missing)
        if missing:
            self._compile(missing)
        return self._programs

    def _load(self, sources: Iterable[str]) -> list[str]:
        """Take what the cache has, and return the rest."""
        sources = [source for source in sources if source not in self._programs]
        device, batches = self._device, defaultdict(list)
        for source in sources:
            batches[self._binaries.find(source)].append(source)
        for digest, batch in batches.items():
            if digest and (binary := self._binaries.get(digest)):
                with suppress(device.cl.Error):
                    program = self._build([device.handle], [binary])
                    self._programs |= dict.fromkeys(batch, program)
        return [source for source in sources if source not in self._programs]

    def _compile(self, sources: Sequence[str]) -> None:
        """As one program, since a compiler takes longer to start than to do a small kernel."""
        program = self._build("\n".join(sources))
        self._programs |= dict.fromkeys(sources, program)
        if self._binaries.is_writable and (binary := program.binaries[0]):
            self._binaries.put(sources, binary)

    def _build(self, *content: Any) -> Any:
        cl = self._device.cl
        # Some drivers always write a log, of which pyopencl would warn.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._device.context, *content).build(self._options, cache_dir=False)

    def _compile_in_parallel(self, sources: Sequence[str], processes: int) -> None:
        """Drivers compile under a lock, so other processes fill the cache. They may fail."""
        batches: list[list[str]] = [[] for _ in range(processes)]
        for source in sorted(sources, key=len, reverse=True):
            min(batches, key=lambda batch: sum(map(len, batch))).append(source)

        def delegate(batch: list[str]) -> None:
            with suppress(ArtifactError):
                helper.run(__name__, json.dumps([self._device.number, batch]))

        with ThreadPoolExecutor(processes) as threads:
            threads.map(delegate, filter(None, batches[1:]))
            self._compile(batches[0])


def main() -> None:
    number, sources = json.load(sys.stdin)
    with (device := Device.open(number)).current():
        Programs(device).of(sources, processes=1)
