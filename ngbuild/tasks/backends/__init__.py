"""The registry of backends, by the names of their targets. None is imported until it is used."""

from __future__ import annotations

from collections.abc import Mapping

from ngbuild.emit.cpu.target import TARGETS
from ngbuild.emit.gpu import target as gpu
from ngbuild.errors import BuildError
from ngbuild.runtime import entry_points
from ngbuild.tasks.action import resolve
from ngbuild.tasks.backends.interface import Backend, Generated, Output

__all__ = ["BUILT_IN", "Backend", "Generated", "Output", "backend_of", "plugins"]

BUILT_IN = {
    **dict.fromkeys(["cpu", *TARGETS], "cpu:Cpu"),
    **dict.fromkeys(gpu.TARGETS, "cuda:Cuda"),
    "interpreter": "interpreter:Interpreter",
    "opencl": "opencl:OpenCl",
    "openvino": "openvino:OpenVino",
}


def plugins() -> list[str]:
    """The targets that installed packages add. Looking takes longer than a build may."""
    return [
        name for name in entry_points.names(entry_points.BACKENDS) if name.lower() not in BUILT_IN
    ]


def backend_of(name: str, settings: Mapping[str, str]) -> Backend:
    if name in BUILT_IN:
        built_in: Backend = resolve(f"{__name__}.{BUILT_IN[name]}")(name, settings)
        return built_in
    plugin = entry_points.load(entry_points.BACKENDS, name, BuildError)
    if not (isinstance(plugin.value, type) and issubclass(plugin.value, Backend)):
        raise BuildError(f"{plugin} is not a subclass of ngbuild.plugin.Backend")
    with plugin.blamed(BuildError):
        backend = plugin.value(name, settings)
    backend.package = plugin.package
    return backend
