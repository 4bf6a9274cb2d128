"""The target `opencl`: OpenCL C for each distinct kernel, which a device compiles at load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ngbuild.emit.gpu.target import OPENCL, GpuTarget
from ngbuild.errors import ArtifactError, PipelineError
from ngbuild.runtime.opencl.limits import Limits, default_limits
from ngbuild.tasks.action import Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.backends.gpu import GpuBackend, number_within
from ngbuild.tasks.spec import choose
from ngbuild.tasks.step import Step

if TYPE_CHECKING:
    from ngbuild.ir import Node

_PORTABLE = Limits(OPENCL.block_threads, OPENCL.block_memory, float64=True)
_RANGES = {
    "work_group_size": (1, 1 << 20),
    "local_memory": (0, 1 << 30),
    "compute_units": (1, 1024),
}


class OpenCl(GpuBackend):
    dialect, forms = "opencl", ("source",)

    def configure(self, settings: Mapping[str, str]) -> None:
        self._given: dict[str, Any] = {}
        for key, text in settings.items():
            if choose("setting", key, [*_RANGES, "float64"]) in _RANGES:
                self._given[key] = number_within(key, text, *_RANGES[key])
            elif text.lower() in ("true", "false"):
                self._given[key] = text.lower() == "true"
            else:
                raise PipelineError(f"{key} is true or false")

    @cached_property
    def target(self) -> GpuTarget:  # type: ignore[override]
        """Each limit is its setting, or else the lower of the portable one and the device's."""
        limits = vars(_PORTABLE) | self._given
        if unset := vars(_PORTABLE).keys() - self._given.keys():
            try:
                offered = vars(default_limits())
            except ArtifactError:
                offered = limits
            limits |= {key: min(limits[key], offered[key]) for key in unset}
        return replace(
            OPENCL,
            multiprocessors=limits.get("compute_units", OPENCL.multiprocessors),
            block_threads=1 << min(limits["work_group_size"], 1024).bit_length() - 1,
            block_memory=limits["local_memory"],
            has_float64=limits["float64"],
        )

    @property
    def description(self) -> Mapping[str, Any]:  # type: ignore[override]
        return describe(self.target)

    def unsupported(self, node: Node) -> str | None:
        types = (x.dtype.value for x in (*node.operands, *node.results))
        return (
            "the device has no float64" if "f64" in types and not self.target.has_float64 else None
        )

    def cannot_run(self) -> str | None:
        try:
            default_limits()
        except ArtifactError as error:
            return str(error)
        return None

    def compile(self, emitted: Step) -> Action:
        return Action.of("compile_opencl", {"text": emitted["text"]}, {})
