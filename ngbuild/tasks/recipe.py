"""The steps that make one model's artifact for one target, but for those of the backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ngbuild.errors import PipelineError, suggestion
from ngbuild.passes import PASSES
from ngbuild.tasks.action import Action
from ngbuild.tasks.artifact import Package
from ngbuild.tasks.backends import Output, Target
from ngbuild.tasks.sources import weight_labels
from ngbuild.tasks.spec import Gradient, ModelSpec
from ngbuild.tasks.step import Step


def artifact_steps(spec: ModelSpec, imported: Step, target: Target, folder: Path | None) -> Package:
    path = (spec.name, target.name)
    module = _passes(spec, imported, target)
    made = target.backend.generate(path, module)
    files = {**made.files, "weights": Output(_weights(path, imported, made.program), "weights")}

    def describe() -> Action:
        names = imported.result.facts
        gradients = [f"grad/{name}" for name in spec.grad.wrt] if spec.grad else []
        inputs = {role: output.digest for role, output in files.items()}
        inputs |= {"signature": module["signature"], "nodes": imported["nodes"]}
        options = {"inputs": names["inputs"], "outputs": [*names["outputs"], *gradients]}
        options |= {"target": target.name, **made.manifest}
        return Action.of("package", inputs, options, labels={"nodes": "node names"})

    needs = dict.fromkeys([*(output.step for output in files.values()), module, imported])
    return Package(path, list(needs), describe, folder)


def _passes(spec: ModelSpec, imported: Step, target: Target) -> Step:
    """Chain the passes. Optimisations are not told the target, so targets share them."""
    lowering = {"target": target.backend.description, "precision": spec.precision}
    chain: list[tuple[str, Mapping[str, Any]]] = [("grad", {})] if spec.grad else []
    chain += [(name, {}) for name in spec.optimisations]
    chain += [(name, lowering) for name in target.backend.lowering]
    step, seen = imported, Counter[str]()
    for name, context in chain:
        seen[name] += 1
        label = name if seen[name] == 1 else f"{name}#{seen[name]}"
        describe = _pass(spec, name, context, step)
        where = spec.places.get(name, "")
        step = Step("pass", (spec.name, target.name, label), [step], describe, where=where)
    return step


def _pass(
    spec: ModelSpec, name: str, context: Mapping[str, Any], previous: Step
) -> Callable[[], Action]:
    def describe() -> Action:
        options = spec.options.get(name, {})
        if name == "grad" and spec.grad:
            options = _positions(spec.grad, previous.result.facts)
        reference, project = PASSES.get(name, name), None if name in PASSES else spec.project
        return Action.of(
            "rewrite",
            {"module": previous["module"]},
            {"pass": reference, "options": options, **context},
            labels={"module": "the graph"},
            loads=[reference.partition(":")[0]],
            project=project,
        )

    return describe


def _positions(gradient: Gradient, names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """No pass sees names, so this one is told positions."""
    outputs = names["outputs"]
    if gradient.of not in outputs:
        hint = suggestion(gradient.of, outputs) or f" (they are {', '.join(outputs)})"
        raise PipelineError(f"{gradient.of!r} is not one of the model's outputs{hint}")
    known = {name: ("weight", slot) for slot, name in enumerate(names["weights"])}
    known |= {name: ("input", position) for position, name in enumerate(names["inputs"])}
    for name in gradient.wrt:
        if name not in known:
            hint = suggestion(name, known) or "; if it is a scalar, list it under `inputs`"
            raise PipelineError(f"{name!r} is not an input, or a weight that the model uses{hint}")
    return {"of": outputs.index(gradient.of), "wrt": [known[name] for name in gradient.wrt]}


def _weights(path: Sequence[str], imported: Step, program: Output) -> Step:
    def describe() -> Action:
        labels = weight_labels(imported.result)
        inputs = {program.name: program.digest, **{name: imported[name] for name in labels}}
        labels[program.name] = "the weights program"
        return Action.of("weights", inputs, {}, labels=labels)

    return Step("weights", path, [program.step, imported], describe)
