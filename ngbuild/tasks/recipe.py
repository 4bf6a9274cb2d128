"""The steps that make one model's artifact for one target, but for those of the backend."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ngbuild.errors import GraphError, PipelineError, suggestion
from ngbuild.passes import PASSES
from ngbuild.tasks.action import Action
from ngbuild.tasks.artifact import Package
from ngbuild.tasks.backends import Backend, Output
from ngbuild.tasks.sources import weight_labels
from ngbuild.tasks.spec import Gradient, ModelSpec
from ngbuild.tasks.step import Site, Step
from ngbuild.tasks.store import Result
from ngbuild.tasks.verification import Verify


@dataclass(frozen=True)
class Target:
    name: str
    backend: Backend


def artifact_steps(spec: ModelSpec, imported: Step, target: Target, folder: Path | None) -> Package:
    path = (spec.name, target.name)
    reference = _Differentiate(spec, spec.grad, target, imported) if spec.grad else imported
    module = _passes(spec, reference, target)
    made = target.backend.steps(path, module, spec.precision)
    files = {**made.files, "weights": Output(_weights(path, imported, made.program), "weights")}

    def describe() -> Action:
        inputs = {role: output.digest for role, output in files.items()}
        inputs |= made.bundle.result.outputs if made.bundle else {}
        inputs |= {"signature": module["signature"], "nodes": imported["nodes"]}
        names = imported.result.facts
        gradients = [f"grad/{name}" for name in spec.grad.wrt] if spec.grad else []
        options = {
            "model": spec.name,
            "target": target.name,
            "inputs": names["inputs"],
            "outputs": [*names["outputs"], *gradients],
            **made.manifest,
        }
        labels = {"nodes": "node names"}
        return Action.of("package", inputs, options, labels=labels, data="ngbuild.emit.cpu.native")

    needs = [*(output.step for output in files.values()), made.bundle, module, imported]
    steps = list(dict.fromkeys(filter(None, needs)))
    if spec.verify and target.name in (spec.verify.targets or [target.name]):
        draft = Package((*path, "draft"), steps, describe, None)
        steps.append(Verify(path, spec, imported, reference, draft))
    return Package(path, steps, describe, folder)


def _passes(spec: ModelSpec, step: Step, target: Target) -> Step:
    """Chain the passes. Optimisations are not told the target, so targets share them."""
    lowering = {"target": target.backend.description, "precision": spec.precision}
    chain: list[tuple[str, Mapping[str, Any]]] = [(name, {}) for name in spec.optimisations]
    chain += [(name, lowering) for name in target.backend.lowering]
    seen = Counter[str]()
    for name, context in chain:
        seen[name] += 1
        path = (spec.name, target.name, name if seen[name] == 1 else f"{name}#{seen[name]}")
        request = {"options": spec.options.get(name, {}), **context}
        describe = partial(_rewrite, name, request, step, spec.project)
        step = Step("pass", path, [step], describe, where=spec.places.get(name, ""))
    return step


def _rewrite(name: str, request: Mapping[str, Any], previous: Step, project: Path) -> Action:
    reference = PASSES.get(name, name)
    return Action.of(
        "rewrite",
        {"module": previous["module"]},
        {"pass": reference, **request},
        labels={"module": "the graph"},
        loads=[reference.partition(":")[0]],
        project=None if name in PASSES else project,
    )


class _Differentiate(Step):
    """No pass sees names. This one is told positions, and its errors get their names back."""

    def __init__(self, spec: ModelSpec, gradient: Gradient, target: Target, imported: Step) -> None:
        path = (spec.name, target.name, "grad")
        super().__init__("pass", path, [imported], where=spec.places.get("grad", ""))
        self._gradient, self._imported, self._project = gradient, imported, spec.project

    def identify(self, site: Site) -> Action:
        names, of = self._imported.result.facts, self._gradient.of
        if of not in (outputs := names["outputs"]):
            hint = suggestion(of, outputs) or f" (they are {', '.join(outputs)})"
            raise PipelineError(f"{of!r} is not one of the model's outputs{hint}")
        known = {name: ("weight", slot) for slot, name in enumerate(names["weights"])}
        known |= {name: ("input", position) for position, name in enumerate(names["inputs"])}
        for name in self._gradient.wrt:
            if name not in known:
                hint = suggestion(name, known) or "; if it is a scalar, list it under `inputs`"
                raise PipelineError(f"{name!r} is no input, nor a weight that the model uses{hint}")
        options = {"of": outputs.index(of), "wrt": [known[name] for name in self._gradient.wrt]}
        return _rewrite("grad", {"options": options}, self._imported, self._project)

    def execute(self, site: Site, action: Action) -> Result:
        try:
            return super().execute(site, action)
        except GraphError as error:
            names, numbered = self._imported.result.facts, re.compile(r"\b(input|weight) (\d+)")
            text = numbered.sub(lambda m: f"{m[1]} {names[m[1] + 's'][int(m[2])]!r}", str(error))
            raise GraphError(text) from None


def _weights(path: Sequence[str], imported: Step, program: Output) -> Step:
    def describe() -> Action:
        labels = weight_labels(imported.result)
        inputs = {program.name: program.digest, **{name: imported[name] for name in labels}}
        labels[program.name] = "the weights program"
        return Action.of("weights", inputs, {}, labels=labels)

    return Step("weights", path, [program.step, imported], describe)
