"""The CUDA targets: one cubin per distinct kernel, with its PTX for newer GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ngbuild.emit.gpu import nvrtc
from ngbuild.emit.gpu.target import TARGETS, GpuTarget
from ngbuild.errors import PipelineError
from ngbuild.passes import GPU_LOWERING
from ngbuild.tasks.action import Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.backends import Backend, Generated, Output
from ngbuild.tasks.spec import choose
from ngbuild.tasks.step import Site, Step
from ngbuild.tasks.store import Result


def backend(name: str, settings: Mapping[str, int]) -> Backend:
    target = TARGETS[name]
    for key, count in settings.items():
        choose("setting", key, ["multiprocessors"])
        if not 1 <= count <= 1024:
            raise PipelineError(f"{key} is a number from 1 to 1024")
        target = replace(target, multiprocessors=count)
    return Backend(GPU_LOWERING, None, partial(_generate, target))  # all SMs share the passes


class _Compile(Step):
    def execute(self, site: Site, action: Action) -> Result:
        result = super().execute(site, action)
        if digest := result.outputs.get("warnings"):
            site.say(f"{self.name}: {site.store.blob(digest).read_text()}")
        return result


def _generate(target: GpuTarget, path: Sequence[str], lowered: Step, precision: str) -> Generated:
    steps: dict[str, tuple[Step, Step]] = {}  # that emit and compile each kernel

    def plan_memory() -> Action:
        return Action.of("plan", {"module": lowered["module"]}, {}, labels={"module": "the graph"})

    def kernel(digest: str) -> Step:
        def emit() -> Action:
            options = {"target": describe(target), "precision": precision}
            return Action.of("emit_cuda", {"kernel": plan[f"kernel/{digest}"]}, options)

        def compile() -> Action:
            options = {"architecture": target.architecture, "nvrtc": nvrtc.version()}
            return Action.of("compile_cuda", {"text": text["text"]}, options)

        text = Step("emit", (*path, digest[:12]), [plan], emit)
        steps[digest] = text, _Compile("compile", (*path, digest[:12]), [text], compile)
        return steps[digest][1]

    def kernels() -> list[Step]:
        names = [name.partition("/") for name in plan.result.outputs]
        return [kernel(digest) for kind, _, digest in names if kind == "kernel"]

    def link() -> Action:
        inputs, labels = {"plan": plan["plan"]}, {"plan": "the plan"}
        for digest, (text, code) in steps.items():
            for role, step in {"grids": text, "cubin": code, "ptx": code}.items():
                inputs[f"{role}/{digest}"] = step[role]
                labels[f"{role}/{digest}"] = f"kernel {digest[:12]}"
        return Action.of("link_cuda", inputs, {}, labels=labels)

    plan = Step("pass", (*path, "plan-memory"), [lowered], plan_memory)
    linked = Step("link", path, [plan], link, fan_out=kernels)
    manifest = {"backend": "cuda", "features": [target.architecture]}
    return Generated({}, Output(plan, "program"), manifest, bundle=linked)
