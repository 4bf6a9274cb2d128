"""The steps from a module to the files of one backend: its passes, its code and its weights."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ngbuild.emit.actions import PackWeights
from ngbuild.emit.backend import Output, StagedBackend
from ngbuild.emit.registry import all_passes
from ngbuild.engine.action import Action
from ngbuild.engine.step import Site, Step
from ngbuild.engine.store import Result, name_of
from ngbuild.passes import PASSES
from ngbuild.pipeline.limits import Limits
from ngbuild.pipeline.spec import ModelSpec
from ngbuild.records import frozen
from ngbuild.tasks.actions.rewrite import Rewrite


@frozen
class Payload:
    """What goes into an artifact. `files` gives digests by role, once `needs` have results."""

    needs: Sequence[Step]
    files: Callable[[], dict[str, str]]
    manifest: Mapping[str, Any]


class Passes:
    """A chain of passes. `module` is the result of the last."""

    def __init__(self, spec: ModelSpec, path: Sequence[str], module: Output) -> None:
        self.spec, self.path, self.module = spec, path, module
        self._seen = Counter[str]()

    def add(self, name: str, backend: StagedBackend | None = None) -> None:
        """Only a backend's lowering is told the target, so that targets share the other passes."""
        spec, module = self.spec, self.module
        self._seen[name] += 1
        label = name if self._seen[name] == 1 else f"{name}#{self._seen[name]}"
        step_path, where = (*self.path, label), spec.passes.places.get(name, "")
        implied = backend.for_size if backend and spec.prefer == "size" else {}
        options = {**implied.get(name, {}), **spec.passes.options.get(name, {})}
        target, precision = (backend.description, spec.precision) if backend else (None, None)
        if ":" in name:
            from ngbuild.tasks.actions.own_rewrite import OwnRewrite
            from ngbuild.tasks.own_passes import OwnPass

            identity = backend.identity if backend else None
            own = OwnRewrite(name, options, target, precision, backend=identity)
            describe = partial(rewrite, own, module, spec.project)
            needs = () if backend else spec.needs
            step: Step = OwnPass(
                "pass", step_path, [module.step], describe, where=where, declared=needs
            )
        else:
            known = {**PASSES, **(backend.passes if backend else {})}
            function = known.get(name) or all_passes()[name]
            quantize = spec.quantize if backend or name == "quantize" else None
            work = Rewrite(function, options, target, precision, quantize=quantize)
            step = Step(
                "pass", step_path, [module.step], partial(rewrite, work, module), where=where
            )
        self.module = Output(step, "module")


def rewrite(work: Rewrite, module: Output, project: Path | None = None) -> Action:
    return Action.of(work, {"module": module.digest}, {"module": "the graph"}, project=project)


def lower(
    passes: Passes, backend: StagedBackend, imported: Step, slots: Sequence[int] | None = None
) -> Payload:
    """`slots` are the source's weights that the module's own stand for, if it is a part."""
    path, precision = passes.path, passes.spec.precision
    for name in backend.lowering:
        passes.add(name, backend)
    made = backend.steps(path, passes.module.step, precision)
    describe = partial(_weights, made.program, imported, slots, passes.spec.limits)
    weights = _Weights("weights", path, [made.program.step, imported], describe)
    outputs = {**made.files, "weights": Output(weights, "weights")}

    def files() -> dict[str, str]:
        bundled = made.bundle.result.outputs if made.bundle else {}
        return {role: output.digest for role, output in outputs.items()} | dict(bundled)

    needs = [*(output.step for output in outputs.values()), *filter(None, [made.bundle])]
    return Payload(list(dict.fromkeys(needs)), files, made.manifest)


def _weights(
    program: Output, imported: Step, slots: Sequence[int] | None, limits: Limits
) -> Action:
    names = imported.result.facts["weights"]
    inputs, labels = {program.name: program.digest}, {program.name: "the weights program"}
    for own, slot in enumerate(range(len(names)) if slots is None else slots):
        inputs[f"weight/{own}"], labels[f"weight/{own}"] = imported[f"weight/{slot}"], names[slot]
    return Action.of(PackWeights(limits.constants, limits.operations), inputs, labels)


class _Weights(Step):
    """It offers the worker the last result of the same program, to copy what has not changed."""

    def execute(self, site: Site, action: Action) -> Result:
        own = {name: x for name, x in action.inputs.items() if name.startswith("weight/")}
        program = {name: x for name, x in action.inputs.items() if name not in own}
        note, places = name_of("packed", self.name, replace(action, inputs=program).key), {}
        if (last := site.store.use("notes", note)) and (path := site.store.find(last["result"])):
            changed = [x.partition("/")[2] for x in own if own[x] != last["from"].get(x)]
            places = {"last": str(path), "changed": " ".join(changed)}
        result = super().execute(site, replace(action, places=places))
        site.store.note("notes", note, {"from": own, "result": result.outputs["weights"]})
        return result
