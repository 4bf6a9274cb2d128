"""Run an OpenCL artifact."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ngbuild.errors import ArtifactError
from ngbuild.ir.plan import Copy, Launch
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.artifact import Artifact
from ngbuild.runtime.launches import Launches, LaunchingModel
from ngbuild.runtime.opencl.device import Device
from ngbuild.runtime.opencl.engine import Engine
from ngbuild.runtime.opencl.programs import Programs

if TYPE_CHECKING:
    from ngbuild.runtime.profile import Counter, Profile


class OpenClModel(LaunchingModel):
    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        launches, weights = self._open(artifact, forms=["source"])
        sources = {kernel: artifact.read(f"source/{kernel}").decode() for kernel in launches.grids}
        self._works = launches.plan.kernels
        self._device = device = Device.open(artifact.device)
        fit = _Fit(artifact, device)
        fit.check(launches)
        with device.current():
            processes = artifact.threads or len(os.sched_getaffinity(0))
            programs = Programs(device).of(sources.values(), processes)
            kernels = {}
            for kernel, grids in launches.grids.items():
                for name, _, threads in grids:
                    kernels[name] = device.cl.Kernel(programs[sources[kernel]], name)
                    fit.check_compiled(kernels[name], threads)
            self._engine = Engine(device, launches, weights, kernels)

    def _execute(
        self, variant: int, inputs: Sequence[Array], events: list[Any] | None = None
    ) -> list[Array]:
        device, engine = self._device, self._engine
        outputs = [np.empty(y.shape, y.dtype) for y in self.variants[variant].outputs]
        with device.current():
            queue = device.queue if events is None else device.timed_queue
            record = engine.run(queue, variant, inputs, outputs, events)
        self._raise_fault(record, engine.steps.__getitem__)
        return outputs

    def _profile(self, variant: int, inputs: Sequence[Array], runs: int) -> Profile:
        from ngbuild.runtime.profile import EVENT, summarise

        commands = self._engine.commands[variant]
        steps = {id(command.step): command.step for command in commands}  # a loop repeats some
        self._execute(variant, inputs)
        rows, latencies = np.zeros((runs, len(commands)), EVENT), []
        for row in rows:
            start = time.perf_counter()
            self._execute(variant, inputs)
            latencies.append(time.perf_counter() - start)
            self._execute(variant, inputs, events := list[Any]())
            row[:] = [
                (id(step), phase, blocks, event.profile.start, event.profile.end)
                for (step, phase, blocks, _), event in zip(commands, events, strict=True)
            ]
        return summarise(rows, float(np.median(latencies)), lambda key: self._counter(steps[key]))

    def _counter(self, step: Launch | Copy) -> Counter:
        from ngbuild.runtime.profile import Counter

        if isinstance(step, Copy):
            return Counter("copy", "copy", f"{step.size} bytes", (), 0, 2 * step.size)
        work, nodes = self._works[step.kernel], self._node_names(step.origins)
        return Counter(step.kernel[:12], work.op, work.signature, nodes, work.flops, work.bytes)


class _Fit:
    """Refuses a device that is too small for an artifact, and says how to build one that fits."""

    def __init__(self, artifact: Artifact, device: Device) -> None:
        self._folder, self._device = artifact.folder, device

    def check(self, launches: Launches) -> None:
        sizes = (threads for grids in launches.grids.values() for _, _, threads in grids)
        limits = self._device.limits
        self._check_threads(max(sizes, default=1), limits.work_group_size)
        self._check_memory(launches.needs.get("local_memory", 0), limits.local_memory)
        if launches.needs.get("float64") and not limits.float64:
            raise self._refusal(
                "computes in float64 (cl_khr_fp64)",
                "cannot",
                "float64: false",
                ". Tensors of that type need another backend, as in the target opencl+cpu",
            )

    def check_compiled(self, kernel: Any, threads: int) -> None:
        """A kernel's registers can lower the limit, and a driver may add local memory."""
        device, facts = self._device, self._device.cl.kernel_work_group_info
        most, used = (
            kernel.get_work_group_info(fact, device.handle)
            for fact in (facts.WORK_GROUP_SIZE, facts.LOCAL_MEM_SIZE)
        )
        self._check_threads(threads, most, f" in {kernel.function_name}")
        self._check_memory(used, device.limits.local_memory, advice=0.5)

    def _check_threads(self, needed: int, most: int, where: str = "") -> None:
        if needed > most:
            need = f"has work-groups of {needed}"
            raise self._refusal(need, f"allows {most}{where}", f"work_group_size: {most}")

    def _check_memory(self, needed: int, most: int, advice: float = 1) -> None:
        if needed > most:
            need = f"needs {needed:,} bytes of local memory"
            raise self._refusal(need, f"has {most:,}", f"local_memory: {int(most * advice)}")

    def _refusal(self, need: str, offer: str, setting: str, more: str = "") -> ArtifactError:
        return ArtifactError(
            f"{self._folder} {need}, and {self._device.name} {offer}: choose another device, or "
            f"build it for a target with {{base: opencl, {setting}}}{more}"
        )
