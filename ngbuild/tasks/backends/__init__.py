"""The registry of backends, by the names of their targets. None is imported until it is used."""

from __future__ import annotations

from collections.abc import Mapping

from ngbuild.emit.cpu.target import TARGETS
from ngbuild.emit.gpu import target as gpu
from ngbuild.runtime import entry_points
from ngbuild.tasks.action import resolve
from ngbuild.tasks.backends.interface import Generated, Output, StagedBackend

__all__ = ["BUILT_IN", "Generated", "Output", "StagedBackend", "backend_of", "plugins"]

BUILT_IN = {
    **dict.fromkeys(["cpu", *TARGETS], "cpu:Cpu"),
    **dict.fromkeys(gpu.TARGETS, "cuda:Cuda"),
    "interpreter": "interpreter:Interpreter",
    "opencl": "opencl:OpenCl",
    "openvino": "openvino:OpenVino",
}


def plugins() -> list[str]:
    """The targets that installed packages add. Looking is too slow to do in every build."""
    names = entry_points.names(entry_points.BACKENDS)
    return [name for name in names if name.lower() not in BUILT_IN]


def backend_of(name: str, settings: Mapping[str, str]) -> StagedBackend:
    kind = resolve(f"{__name__}.{BUILT_IN.get(name, 'plugged:Plugged')}")
    backend: StagedBackend = kind(name, settings)
    return backend
