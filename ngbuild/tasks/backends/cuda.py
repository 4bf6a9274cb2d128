"""The CUDA targets: one cubin per distinct kernel, with its PTX for newer GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ngbuild.emit.gpu import nvrtc
from ngbuild.emit.gpu.target import TARGETS
from ngbuild.errors import NgbuildError, PipelineError
from ngbuild.passes import GPU_LOWERING
from ngbuild.tasks.action import Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.backends.interface import Generated, Output
from ngbuild.tasks.backends.kernels import Kernel, KernelBackend
from ngbuild.tasks.spec import choose
from ngbuild.tasks.step import Step
from ngbuild.tasks.upkeep import parse_size


class Cuda(KernelBackend):
    lowering = GPU_LOWERING  # with no description, so all SMs share the passes

    def configure(self, settings: Mapping[str, str]) -> None:
        self._target = TARGETS[self.name]
        for key, text in settings.items():
            choose("setting", key, ["multiprocessors"])
            if not 1 <= (count := parse_size(text)) <= 1024:
                raise PipelineError(f"{key} is a number from 1 to 1024")
            self._target = replace(self._target, multiprocessors=count)

    def cannot_build(self) -> str | None:
        try:
            nvrtc.version()
        except NgbuildError as error:
            return str(error)
        return None

    def cannot_run(self) -> str | None:
        from ngbuild.runtime.cuda.device import Device

        try:
            device = Device.open(0)
        except NgbuildError as error:
            return str(error)
        major, minor = device.capability
        is_older = 10 * major + minor < int(self._target.architecture.removeprefix("sm_"))
        return f"{device.name} is sm_{major}{minor}" if is_older else None

    def steps(self, path: Sequence[str], lowered: Step, precision: str) -> Generated:
        plan, linked = self.plan_and_link(path, lowered, precision)
        manifest = {"backend": "cuda", "features": [self._target.architecture]}
        return Generated({}, Output(plan, "program"), manifest, bundle=linked)

    def emit(self, kernel: str, precision: str) -> Action:
        options = {"target": describe(self._target), "precision": precision}
        return Action.of("emit_cuda", {"kernel": kernel}, options)

    def compile(self, emitted: Step) -> Action:
        options = {"architecture": self._target.architecture, "nvrtc": nvrtc.version()}
        return Action.of("compile_cuda", {"text": emitted["text"]}, options)

    def link(self, plan: Step, kernels: Mapping[str, Kernel], others: Sequence[Step]) -> Action:
        inputs, labels = {"plan": plan["plan"]}, {"plan": "the plan"}
        for digest, kernel in kernels.items():
            made = {"grids": kernel.emitted, "cubin": kernel.compiled, "ptx": kernel.compiled}
            for role, step in made.items():
                inputs[f"{role}/{digest}"], labels[f"{role}/{digest}"] = step[role], kernel.label
        return Action.of("link_cuda", inputs, {}, labels=labels)
