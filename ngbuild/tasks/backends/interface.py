"""What a backend is: the passes that lower a module for it, and the steps that make its files."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ngbuild.errors import PipelineError
from ngbuild.tasks.action import Action
from ngbuild.tasks.step import Step

if TYPE_CHECKING:
    from ngbuild.ir import Module, Node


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


class Backend:
    """Turns optimised modules into the files of artifacts. A plugin overrides `generate`.

    Worker processes make their own instances from the same name and settings, so these two must
    decide all that it does.
    """

    lowering: Sequence[str] = ("split-weights",)  # the passes that follow the optimisations
    description: Mapping[str, Any] | None = None  # what those passes are given as `target`
    version = ""  # of any tool that it runs: its Python code and its package are keyed already
    package = ""  # the distribution that installed it and its version, if it is a plugin

    def __init__(self, name: str, settings: Mapping[str, str]) -> None:
        self.name, self.settings = name, dict(settings)
        self.configure(self.settings)

    def configure(self, settings: Mapping[str, str]) -> None:
        """Take a target's settings, as text, and raise `PipelineError` for a wrong one."""
        if settings:
            raise PipelineError(f"the target {self.name} has no settings")

    def unsupported(self, node: Node) -> str | None:
        """Say why it cannot run a node of the optimised graph, if it cannot."""
        return None

    def generate(self, module: Module, precision: str) -> Mapping[str, bytes]:
        """Make the files that the backend's loader will be given, by name."""
        raise NotImplementedError(f"{type(self).__name__} does not define generate")

    def cannot_build(self) -> str | None:
        """Say what this machine lacks for building, and the command that supplies it."""
        return None

    def cannot_run(self) -> str | None:
        """Say what this machine lacks for running, and the command that supplies it."""
        return None

    def steps(self, path: Sequence[str], lowered: Step, precision: str) -> Generated:
        """Make the steps that follow the one whose `module` is the lowered one.

        The built-in backends override this, for finer tasks than one call of `generate`.
        """
        options = {"backend": self.identity, "precision": precision}
        folder = sys.modules[self.module].__package__ or None  # which may hold its templates

        def describe() -> Action:
            inputs, labels = {"module": lowered["module"]}, {"module": "the graph"}
            loads = [self.module]
            return Action.of("generate", inputs, options, labels=labels, loads=loads, data=folder)

        generated = Step("compile", path, [lowered], describe)
        return Generated(
            {}, Output(lowered, "module"), {"backend": f"plugin:{self.name}"}, generated
        )

    @property
    def module(self) -> str:
        return type(self).__module__

    @property
    def identity(self) -> dict[str, Any]:
        """What a key holds of it besides its code, from which a worker makes it again."""
        return {
            "class": f"{self.module}:{type(self).__qualname__}",
            "name": self.name,
            "settings": self.settings,
            "package": self.package,
            "version": self.version,
        }

    @property
    def takes_every_op(self) -> bool:
        return type(self).unsupported is Backend.unsupported
