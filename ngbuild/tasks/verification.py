"""The step that a model's `verify` key puts between making an artifact and publishing it."""

from collections.abc import Mapping
from pathlib import Path

from ngbuild.emit.registry import BUILT_IN
from ngbuild.engine.action import Action
from ngbuild.engine.step import Site, Step
from ngbuild.errors import PipelineError
from ngbuild.pipeline.spec import Function, ModelSpec, Verification
from ngbuild.pipeline.targets import Target
from ngbuild.runtime import entry_points
from ngbuild.tasks.actions.verify import Compare, Reference, Standard
from ngbuild.tasks.imported import weight_labels
from ngbuild.tasks.origins import is_checkpoint, source_file


class Verify(Step):
    """`reference` has the unoptimised module, and `draft` the files of the artifact."""

    def __init__(
        self, spec: ModelSpec, target: Target, imported: Step, reference: Step, draft: Step
    ) -> None:
        needs = list(dict.fromkeys([draft, reference, imported]))
        path = (spec.name, target.name, "verify")
        super().__init__("package", path, needs, where=spec.places.get("verify", ""))
        self._spec, self._imported, self._reference, self._draft = spec, imported, reference, draft
        self._backends = target.backends

    def identify(self, site: Site) -> Action:
        settings = self._spec.verify or Verification()
        labels = weight_labels(self._imported.result)
        inputs = {name: self._imported[name] for name in labels}
        for name, digest in self._draft.result.outputs.items():
            inputs[f"file/{name}"], labels[f"file/{name}"] = digest, name
        inputs["module"], labels["module"] = self._reference["module"], "the graph"
        if settings.inputs:
            if not settings.inputs.is_file():
                raise PipelineError(f"{settings.inputs}: the file does not exist")
            inputs["npz"] = site.store.put(settings.inputs.read_bytes())
            labels["npz"] = settings.inputs.name
        plugins = [backend for backend in self._backends if backend.name not in BUILT_IN]
        loads = [x for p in plugins for x in entry_points.modules(entry_points.LOADERS, p.name)]
        (reference, places), imported = reference_for(self._spec, settings), self._imported.action
        work = Compare(
            standard_for(self._spec, settings),
            settings.seed,
            [backend.identity for backend in plugins],
            loads,
            reference,
            imported.key if places and imported else None,
            [site.store.fingerprint(file) for file in _with_its_data(settings.original)],
        )
        return Action.of(work, inputs, labels, **places)


def _with_its_data(model: Path | None) -> list[Path]:
    beside = sorted(model.parent.iterdir()) if model else []
    return [x for x in beside if model and x.name.startswith(model.name) and x.is_file()]


def standard_for(spec: ModelSpec, settings: Verification) -> Standard:
    metric = settings.metric or ("distance" if settings.original else None)
    named = metric.values() if isinstance(metric, Mapping) else [metric]
    if "distance" in named and not settings.original:
        raise PipelineError("the metric distance needs `original`: the float model's .onnx file")
    if "distance" in named and spec.quantize:
        raise PipelineError(
            "onnxruntime would run the model without `quantize`, so there is no distance to "
            "compare with: leave out `original`, and use the metric cosine or top1"
        )
    return Standard(metric, settings.tolerance, spec.precision, spec.quantize)


def reference_for(spec: ModelSpec, settings: Verification) -> tuple[Reference, dict[str, Path]]:
    """The reference, and the places that it reads."""
    name, source, path = settings.against, spec.source, source_file(spec)
    if settings.original and not settings.original.is_file():
        raise PipelineError(f"{settings.original}: the file does not exist")
    if name == "onnxruntime" or settings.original:
        if path is None or path.suffix.lower() != ".onnx":
            raise PipelineError(f"onnxruntime needs an .onnx file, and {spec.name} has none")
        if spec.weights:
            raise PipelineError("onnxruntime would run the file's own weights, and not `weights`")
        original = {"original": settings.original} if settings.original else {}
        return Reference("onnxruntime"), {"source": path, **original}
    if name != "pytorch":
        return Reference(name), {}
    places = {"weights": spec.weights} if spec.weights else {}
    if isinstance(source, Function):
        return Reference(name, spec.imports, source.reference), {"project": spec.project, **places}
    if path is None or not is_checkpoint(path):
        raise PipelineError(f"PyTorch needs a checkpoint or a .pt2 file, and {spec.name} has none")
    return Reference(name, spec.imports), {"source": path, **places}
