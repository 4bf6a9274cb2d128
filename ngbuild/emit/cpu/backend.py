"""The CPU targets: one object per distinct kernel, linked into a shared library."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ngbuild.emit.backend import Generated, Output, truth_of
from ngbuild.emit.cpu.actions import Compile, CompileDriver, Emit, Link
from ngbuild.emit.cpu.target import KIB, CpuTarget, extended, missing_features, resolve
from ngbuild.emit.cpu.toolchain import toolchain_identity
from ngbuild.emit.kernels import Kernel, KernelBackend
from ngbuild.engine.action import Action
from ngbuild.engine.claims import probe
from ngbuild.engine.step import Step
from ngbuild.engine.upkeep import parse_size
from ngbuild.errors import BuildError, PipelineError, choose

_UNITS = ("spare_adders", "half_width")
_SETTINGS = ("l1", "l2", "features", *_UNITS, "glibc")
_CACHE_SIZES = range(4 * KIB, KIB**3 + 1)


class Cpu(KernelBackend):
    lowering = ("sessions", "integers", "lower", "pack", "split-weights", "fuse", "chain")
    open_dims = conditionals = True
    passes: ClassVar = {
        "integers": "ngbuild.emit.cpu.passes.integers:Integers",
        "pack": "ngbuild.emit.cpu.passes.pack:Pack",
        "chain": "ngbuild.emit.cpu.passes.chain:Chain",
    }
    for_size: ClassVar = {"pack": {"winograd": False}}
    file_names: ClassVar = {"library": "libmodel.so"}

    def configure(self, settings: Mapping[str, str]) -> None:
        given = {choose("setting", key, _SETTINGS): x for key, x in settings.items()}
        self._glibc = given.pop("glibc", "")
        if self._glibc and not re.fullmatch(r"2\.(1[7-9]|[2-9]\d)", self._glibc):
            raise PipelineError("glibc is a version such as 2.28, from 2.17 on")
        target = resolve(self.name)
        if "features" in given:
            target = extended(target, given.pop("features").replace(",", " ").split())
        units: dict[str, Any] = {x: truth_of(x, given.pop(x)) for x in _UNITS if x in given}
        if (wanted := [key for key in units if units[key]]) and not target.has("avx512f"):
            raise PipelineError(f"{wanted[0]} needs the 32 registers of x86-64-v4")
        caches: dict[str, Any] = {key: parse_size(text) for key, text in given.items()}
        if wrong := [key for key, size in caches.items() if size not in _CACHE_SIZES]:
            raise PipelineError(f"{wrong[0]} is a size in bytes, from 4K to 1G")
        self._target = replace(target, **units, **caches)

    @property
    def description(self) -> CpuTarget:
        return self._target

    def cannot_build(self) -> str | None:
        try:
            toolchain_identity(self._target, self._glibc)
        except BuildError as error:
            return str(error)
        return None

    def cannot_run(self) -> str | None:
        if not self._target.triple.startswith(f"{platform.machine()}-"):
            return f"this machine is {platform.machine()}"
        lacking = missing_features(self._target)
        return f"this CPU lacks {', '.join(lacking)}" if lacking else None

    def steps(self, path: Sequence[str], lowered: Step, precision: str) -> Generated:
        target = self._target
        support = Step(
            "link",
            (*path, "driver"),
            [],
            lambda: Action.of(CompileDriver(target, self._toolchain(), self._glibc), {}),
        )
        plan, library = self.plan_and_link(path, lowered, precision, [support])
        manifest = {"backend": "cpu", "triple": target.triple, "features": target.features}
        return Generated({"library": Output(library, "library")}, Output(plan, "program"), manifest)

    def emit(self, kernel: str, precision: str) -> Action:
        return Action.of(Emit(self._target), {"kernel": kernel})

    def compile(self, emitted: Step) -> Action:
        return Action.of(Compile(self._target), {"text": emitted["text"]})

    def link(self, plan: Step, kernels: Mapping[str, Kernel], others: Sequence[Step]) -> Action:
        (support,) = others
        inputs = {"plan": plan["plan"], "support": support["object"]}
        labels = {"plan": "the plan", "support": "the driver"}
        for digest, kernel in kernels.items():
            inputs[f"kernel/{digest}"] = kernel.compiled["object"]
            labels[f"kernel/{digest}"] = kernel.label
        return Action.of(Link(self._target, self._toolchain(), self._glibc), inputs, labels)

    def _toolchain(self) -> str:
        return probe(toolchain_identity, self._target, self._glibc)
