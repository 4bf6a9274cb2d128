"""The CPU targets: one object per distinct kernel, linked into a shared library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ngbuild.emit.cpu.target import KIB, CpuTarget, resolve
from ngbuild.emit.cpu.toolchain import toolchain_identity
from ngbuild.errors import PipelineError
from ngbuild.passes import NATIVE_LOWERING
from ngbuild.tasks.action import ACTIONS, Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.backends import Backend, Generated, Output
from ngbuild.tasks.code import code_of
from ngbuild.tasks.spec import choose
from ngbuild.tasks.step import Step

_CACHE_SIZES = range(4 * KIB, KIB**3 + 1)


def backend(name: str, settings: Mapping[str, int]) -> Backend:
    caches: dict[str, Any] = {choose("setting", k, ("l1", "l2")): v for k, v in settings.items()}
    if wrong := [key for key, size in caches.items() if size not in _CACHE_SIZES]:
        raise PipelineError(f"{wrong[0]} is a size in bytes, from 4K to 1G")
    target = replace(resolve(name), **caches)
    return Backend(NATIVE_LOWERING, describe(target), partial(_generate, target))


def _generate(target: CpuTarget, path: Sequence[str], lowered: Step) -> Generated:
    options = {"target": describe(target)}
    objects: dict[str, Step] = {}

    def plan_memory() -> Action:
        action = Action.of("plan", {"module": lowered["module"]}, {})
        return replace(action, labels={"module": "the graph"})

    def kernel(name: str) -> Step:
        own = (*path, name.removeprefix("kernel/")[:12])
        emit = Step(
            "emit", own, [plan], lambda: Action.of("emit_cpu", {"kernel": plan[name]}, options)
        )
        return Step(
            "compile",
            own,
            [emit],
            lambda: Action.of("compile_cpu", {"text": emit["text"]}, options),
        )

    def kernels() -> list[Step]:
        objects.update({n: kernel(n) for n in plan.result.outputs if n.startswith("kernel/")})
        return list(objects.values())

    def with_toolchain(function: str, inputs: Mapping[str, str]) -> Action:
        code = code_of(f"{ACTIONS}.link_cpu", data="ngbuild.emit.cpu.native")
        toolchain = {**options, "toolchain": toolchain_identity(target)}
        return Action(f"{ACTIONS}.link_cpu:{function}", code, inputs, toolchain)

    def link() -> Action:
        inputs = {name: step["object"] for name, step in objects.items()}
        action = with_toolchain(
            "run", {**inputs, "plan": plan["plan"], "support": support["object"]}
        )
        labels = {name: f"kernel {step.name.rpartition(':')[2]}" for name, step in objects.items()}
        return replace(action, labels={**labels, "plan": "the plan", "support": "the driver"})

    plan = Step("pass", (*path, "plan-memory"), [lowered], plan_memory)
    support = Step("link", (*path, "driver"), [], lambda: with_toolchain("support", {}))
    library = Step("link", path, [plan, support], link, fan_out=kernels)
    manifest = {"backend": "cpu", "triple": target.triple, "features": target.features}
    return Generated({"library": Output(library, "library")}, Output(plan, "program"), manifest)
