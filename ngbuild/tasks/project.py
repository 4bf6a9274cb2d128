"""A set of models and targets, and the goals that can be chosen from it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ngbuild.errors import PipelineError, suggestion
from ngbuild.tasks.artifact import Package
from ngbuild.tasks.backends import BUILT_IN, Backend, backend_of, plugins
from ngbuild.tasks.recipe import Target, artifact_steps
from ngbuild.tasks.sources import import_step
from ngbuild.tasks.spec import ModelSpec, choose

MODEL_SUFFIXES = (".onnx", ".json", ".json.gz", ".ngb")
Pair = tuple[str, str]  # a model and a target
# A name is a folder's, and part of the names of doit tasks, which give `:`, `*` and `=` a meaning.
NAME = re.compile(r"\w[\w.+ ()-]{0,99}(?<![ .])")


@dataclass(frozen=True)
class Project:
    folder: Path
    models: Mapping[str, ModelSpec]
    targets: Mapping[str, Backend] = field(default_factory=dict)  # the user's own

    def select(self, models: Sequence[str] = (), targets: Sequence[str] = ()) -> list[Pair]:
        """Pair models, or else all of them, with targets, or else with their own."""
        names = [choose("model", name, list(self.models)) for name in models] or self.models
        chosen = [choose_target(name, self.targets) for name in targets]
        return list(dict.fromkeys((m, t) for m in names for t in chosen or self.models[m].targets))

    def target(self, name: str) -> Target:
        return Target(name, self.targets.get(name) or backend_of(name, {}))

    def artifact(self, pair: Pair) -> Path:
        return self.folder.joinpath("artifacts", *pair)

    def goals(
        self, pairs: Sequence[Pair], refresh: bool = False, publish: bool = True
    ) -> dict[Pair, Package]:
        """Make the steps of one build."""
        imports = {m: import_step(self.models[m], refresh) for m in dict(pairs)}
        targets: dict[str, Target] = {}
        goals = {}
        for model, name in pairs:
            spec = self.models[model]
            if name not in targets:
                try:
                    targets[name] = self.target(name)
                except PipelineError as error:
                    where = spec.places.get("targets") if name in spec.targets else None
                    raise PipelineError(f"{where}: {error}" if where else str(error)) from None
            folder = self.artifact((model, name)) if publish else None
            goals[model, name] = artifact_steps(spec, imports[model], targets[name], folder)
        return goals


def choose_target(name: str, own: Iterable[str]) -> str:
    known = [*own, *BUILT_IN]
    if name in known:
        return name
    known += [plugin for plugin in plugins() if plugin not in known]
    if len(spelled := [k for k in known if k.lower() == name.strip().lower()]) == 1:
        return spelled[0]
    if name in known:
        return name
    hint = suggestion(name, known)
    raise PipelineError(f"unknown target {name!r}{hint}: choose from {', '.join(known)}")


def name_for(file: str) -> str:
    """A model's name, made of its file's."""
    suffix = next(filter(file.lower().endswith, MODEL_SUFFIXES), "")
    stem = file[: len(file) - len(suffix)][:60]
    return stem if NAME.fullmatch(stem) else re.sub(r"\W+", "_", stem) or "model"
