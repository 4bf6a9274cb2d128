"""The CPU targets: one object per distinct kernel, linked into a shared library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ngbuild.emit.cpu.target import KIB, CpuTarget, resolve
from ngbuild.emit.cpu.toolchain import toolchain_identity
from ngbuild.errors import PipelineError
from ngbuild.passes import NATIVE_LOWERING
from ngbuild.tasks.action import Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.backends import Backend, Generated, Output
from ngbuild.tasks.spec import choose
from ngbuild.tasks.step import Step

_CACHE_SIZES = range(4 * KIB, KIB**3 + 1)


def backend(name: str, settings: Mapping[str, int]) -> Backend:
    caches: dict[str, Any] = {choose("setting", k, ("l1", "l2")): v for k, v in settings.items()}
    if wrong := [key for key, size in caches.items() if size not in _CACHE_SIZES]:
        raise PipelineError(f"{wrong[0]} is a size in bytes, from 4K to 1G")
    target = replace(resolve(name), **caches)
    return Backend(NATIVE_LOWERING, describe(target), partial(_generate, target))


def _generate(target: CpuTarget, path: Sequence[str], lowered: Step, precision: str) -> Generated:
    options = {"target": describe(target)}
    objects: dict[str, Step] = {}

    def plan_memory() -> Action:
        return Action.of("plan", {"module": lowered["module"]}, {}, labels={"module": "the graph"})

    def kernel(name: str) -> Step:
        def emit() -> Action:
            return Action.of("emit_cpu", {"kernel": plan[name]}, options)

        def compile() -> Action:
            return Action.of("compile_cpu", {"text": text["text"]}, options)

        text = Step("emit", (*path, _short(name)), [plan], emit)
        return Step("compile", (*path, _short(name)), [text], compile)

    def kernels() -> list[Step]:
        objects.update({n: kernel(n) for n in plan.result.outputs if n.startswith("kernel/")})
        return list(objects.values())

    def with_toolchain(name: str, inputs: Mapping[str, str]) -> Action:
        labels = {kernel: f"kernel {_short(kernel)}" for kernel in objects}
        labels |= {"plan": "the plan", "support": "the driver"}
        tools = {**options, "toolchain": toolchain_identity(target)}
        return Action.of(name, inputs, tools, labels=labels, data="ngbuild.emit.cpu.native")

    def link() -> Action:
        inputs = {name: step["object"] for name, step in objects.items()}
        inputs |= {"plan": plan["plan"], "support": support["object"]}
        return with_toolchain("link_cpu", inputs)

    plan = Step("pass", (*path, "plan-memory"), [lowered], plan_memory)
    support = Step("link", (*path, "driver"), [], lambda: with_toolchain("link_cpu:support", {}))
    library = Step("link", path, [plan, support], link, fan_out=kernels)
    manifest = {"backend": "cpu", "triple": target.triple, "features": target.features}
    return Generated({"library": Output(library, "library")}, Output(plan, "program"), manifest)


def _short(kernel: str) -> str:
    return kernel.removeprefix("kernel/")[:12]
