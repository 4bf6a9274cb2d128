"""Artifacts that a pipeline wrote and no longer keeps up to date, though `load` would take them.

Pipelines may share a folder, so a note says which of them last built each artifact there, and
whether it listed that target or was given it with -t.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ngbuild.engine.build import Build
from ngbuild.engine.store import Store, locked, name_of
from ngbuild.errors import ArtifactError
from ngbuild.formats import MANIFEST
from ngbuild.pipeline.reader import Pair, Pipeline
from ngbuild.tasks.artifact import retract


def orphans(pipeline: Pipeline, store: Store, pairs: Sequence[Pair] = ()) -> dict[Path, str]:
    """Each with the reason, given that `pairs` are up to date."""
    return {
        pipeline.artifact(pair): reason
        for pair, was_listed in _owned(pipeline, store)
        if (reason := _reason(pipeline, pair, was_listed, pairs))
    }


def remove_orphans(pipeline: Pipeline, build: Build, pairs: Sequence[Pair]) -> None:
    """After `pairs` were built."""
    if build.errors:  # an old artifact may be the only good one
        return
    store, file = build.site.store, pipeline.file and str(pipeline.file)
    before = store.use("notes", _note(pipeline)) or {}
    owners = before | {"/".join(pair): [file, _is_listed(pipeline, pair)] for pair in pairs}
    for pair, was_listed in _owned(pipeline, store):
        if _is_listed(pipeline, pair):
            continue
        folder = pipeline.artifact(pair)
        # Another build may be publishing this very target.
        with suppress(FileNotFoundError), locked(folder.parent, fcntl.LOCK_EX):
            if reason := _reason(pipeline, pair, was_listed, pairs):
                del owners["/".join(pair)]
                if retract(folder):
                    build.listener.say(f"removed {folder}: {reason}")
    if owners != before:
        store.note("notes", _note(pipeline), owners)


def _owned(pipeline: Pipeline, store: Store) -> Iterator[tuple[Pair, bool]]:
    for name, (owner, was_listed) in (store.read("notes", _note(pipeline)) or {}).items():
        model, target = name.split("/")
        if pipeline.file and owner == str(pipeline.file):
            yield (model, target), was_listed


def _reason(pipeline: Pipeline, pair: Pair, was_listed: bool, pairs: Sequence[Pair]) -> str | None:
    (model, target), folder = pair, pipeline.artifact(pair)
    if _is_listed(pipeline, pair) or pair in pairs or not (folder / MANIFEST).exists():
        return None
    if model not in pipeline.models:
        return f"the pipeline no longer has {model}"
    if was_listed:
        return f"{model} no longer has the target {target}"
    sources = (_source(pipeline.artifact(other)) for other in pairs if other[0] == model)
    if any(source not in (None, _source(folder)) for source in sources):
        return f"it was built from an earlier source of {model}"
    return None


def _is_listed(pipeline: Pipeline, pair: Pair) -> bool:
    return pair[0] in pipeline.models and pair[1] in pipeline.models[pair[0]].targets


def _source(folder: Path) -> object:
    from ngbuild.runtime.manifest import Manifest

    with suppress(ArtifactError):
        return Manifest.read(folder).provenance.get("source")
    return None


def _note(pipeline: Pipeline) -> str:
    return name_of("artifacts", os.path.realpath(pipeline.artifact(("", ""))))
