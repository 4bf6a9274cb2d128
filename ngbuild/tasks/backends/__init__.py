"""Targets, and the backends that turn an optimised module into their files.

A backend is a module here with a function `backend(name, settings) -> Backend`. It is imported
only when one of its targets is built.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngbuild.emit.cpu.target import TARGETS
from ngbuild.emit.gpu import target as gpu
from ngbuild.errors import PipelineError
from ngbuild.tasks.action import resolve
from ngbuild.tasks.step import Step

BUILT_IN = {
    "cpu": "cpu",
    **dict.fromkeys(TARGETS, "cpu"),
    **dict.fromkeys(gpu.TARGETS, "cuda"),
    "interpreter": "interpreter",
}
NOT_IMPLEMENTED = ("opencl", "openvino")


@dataclass(frozen=True)
class Output:
    """A blob that a step will make."""

    step: Step
    name: str

    @property
    def digest(self) -> str:
        return self.step[self.name]


@dataclass(frozen=True)
class Generated:
    files: Mapping[str, Output]  # by their roles in the manifest, but for the weights
    program: Output  # `program`, the weights program, or a `module` that holds it
    manifest: Mapping[str, Any]  # `backend`, and what the artifact needs of a machine
    bundle: Step | None = None  # for roles not known in advance: each of its outputs is a file


@dataclass(frozen=True)
class Backend:
    lowering: Sequence[str]  # the passes that follow the optimisations
    description: Mapping[str, Any] | None  # what those passes are given as `target`
    # Makes the steps of a model and target, from the step whose `module` is the lowered one,
    # and the precision.
    generate: Callable[[Sequence[str], Step, str], Generated]


@dataclass(frozen=True)
class Target:
    name: str
    backend: Backend


def built_in(name: str, settings: Mapping[str, int]) -> Backend:
    """The backend of a built-in target, with some of its description overridden."""
    if name in NOT_IMPLEMENTED:
        raise PipelineError(
            f"the target {name} is not implemented yet: choose from {', '.join(BUILT_IN)}"
        )
    backend: Backend = resolve(f"{__name__}.{BUILT_IN[name]}:backend")(name, settings)
    return backend
