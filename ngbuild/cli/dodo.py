"""A pipeline's goals as tasks in the user's own dodo.py.

There is one task for each artifact, which runs a build of its own, as `ngbuild build` would. So the
user's database, runner and reporter are not involved in the steps, and may be any that doit has.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from doit.action import PythonAction
from doit.dependency import Dependency, UptodateCalculator
from doit.exceptions import TaskFailed
from doit.task import Task

from ngbuild.cli import exit_status
from ngbuild.cli.progress import Lines
from ngbuild.cli.selection import PIPELINE, shown
from ngbuild.engine.build import Listener
from ngbuild.engine.cluster import cluster_named
from ngbuild.engine.remote.settings import RemoteSettings
from ngbuild.engine.session import building
from ngbuild.engine.store import Store, default_root
from ngbuild.errors import NgbuildError, choose
from ngbuild.pipeline.reader import Pair
from ngbuild.runtime.manifest import MANIFEST
from ngbuild.tasks import scheduler
from ngbuild.tasks.artifact import withdraw
from ngbuild.tasks.origins import is_folder, local_files
from ngbuild.tasks.orphans import orphans, remove_orphans
from ngbuild.tasks.project import Project, read_pipeline

Goal = tuple[Project, Pair]

_offered: list[Project] = []  # while doit loads a dodo.py


def doit_tasks(pipeline: str | os.PathLike[str] = PIPELINE) -> dict[str, Any]:
    """Return what a dodo.py defines to build a pipeline: `globals().update(doit_tasks())`."""
    try:
        project = read_pipeline(Path(shown(Path(pipeline))))
    except NgbuildError as error:
        raise _refusal(error) from None
    # doit calls creators in the order of their lines. So the one `task_ngbuild` that is left after
    # several calls has heard of every pipeline.
    return {
        f"task_ngbuild {os.path.abspath(pipeline)}": lambda: _offered.append(project),
        "task_ngbuild": lambda: _tasks(project),
        "DOIT_CONFIG": _config(),
    }


def _config() -> dict[str, Any]:
    """The caller's own, as far as it stands yet. Plain `doit` builds unless the user says else."""
    scopes = (frame.f_globals for frame, _ in traceback.walk_stack(None))
    config = dict(next((scope["DOIT_CONFIG"] for scope in scopes if "DOIT_CONFIG" in scope), {}))
    if not {"clean", "forget"} & {*sys.argv}:  # which would leave out all other tasks
        config.setdefault("default_tasks", ["build"])
    return config


def _refusal(error: NgbuildError) -> SystemExit:
    print(f"error: {error}", file=sys.stderr)
    return SystemExit(exit_status([error]))


def _tasks(last: Project) -> Iterator[Task]:
    projects, _offered[:] = [*(x for x in _offered if x is not last), last], []
    listed = [(project, pair) for project in projects for pair in project.select()]
    try:
        extra = [goal for goal in _named_goals(projects) if goal not in listed]
    except NgbuildError as error:
        raise _refusal(error) from None
    for project in projects:
        _warn_of_orphans(project, [pair for _, pair in extra])
    by_pair: dict[Pair, list[Goal]] = {}  # two pipelines may give their models one name
    for goal in (*listed, *extra):
        by_pair.setdefault(goal[1], []).append(goal)
    checks: dict[Pair, _InStore] = {}
    for pair, goals in by_pair.items():
        folders = [project.artifact(pair) for project, _ in goals]
        sources = [path for project, _ in goals for path in local_files(project.models[pair[0]])]
        checks[pair] = _InStore(goals, sources)
        yield Task(
            _name(pair),
            [partial(_build, goals)],
            file_dep=_spellings(sources),
            targets=_spellings([folder / MANIFEST for folder in folders]),
            uptodate=[checks[pair]],
            clean=[_Removal(folder) for folder in folders],
            doc=f"build {' and '.join(map(shown, folders))}",
            io={"capture": False},  # capturing swaps sys.stdout, which threads cannot share
        )

    def group(name: str, goals: Sequence[Goal], **more: Any) -> Task:
        def artifacts_are_current() -> bool:
            return all(checks[pair].has_passed or checks[pair].passes() for _, pair in goals)

        return Task(name, None, uptodate=[artifacts_are_current], **more)

    models = {model: [x for x in listed if x[1][0] == model] for _, (model, _) in listed}
    for model, goals in models.items():
        names = list(dict.fromkeys(_name(pair) for _, pair in goals))
        clean = list(map(_Removal, dict.fromkeys(x.artifact((model, "")) for x, _ in goals)))
        yield group(f"build:{model}", goals, task_dep=names, clean=clean, subtask_of="build")
    names = [f"build:{model}" for model in models]
    yield group("build", listed, task_dep=names, has_subtask=True, doc="build every model")


def _warn_of_orphans(project: Project, named: Sequence[Pair]) -> None:
    """A task of the user's may still have one as its `file_dep`, and would ship it."""
    for folder, reason in orphans(project, Store([default_root()]), named).items():
        problem = f"{shown(folder)} is left over: {reason}"
        print(f"warning: {problem}; `ngbuild build` removes it", file=sys.stderr)


def _name(pair: Pair) -> str:
    return ":".join(["build", *pair])


def _named_goals(projects: Sequence[Project]) -> Iterator[Goal]:
    """`doit build:MODEL:TARGET` takes any target, as -t does."""
    for word in dict.fromkeys(sys.argv):
        match word.split(":"):
            case ["build", model, target] if "*" not in word:
                model = choose("model", model, [name for x in projects for name in x.models])
                for project in (project for project in projects if model in project.models):
                    yield project, project.select([model], [target])[0]


def _spellings(paths: Sequence[Path]) -> list[str]:
    """doit links a `file_dep` to a `target` only if they are the same text."""
    forms = ((os.path.relpath(x), f"./{os.path.relpath(x)}", os.path.abspath(x)) for x in paths)
    return list(dict.fromkeys(text for texts in forms for text in texts))


def _build(goals: Sequence[Goal]) -> TaskFailed | None:
    for project, pair in goals:
        try:
            cluster, remote = cluster_named(None), project.remote.overridden()
            with (
                closing(Lines()) as listener,  # as other tasks may be printing too
                building(project.folder, listener, cluster=cluster, remote=remote) as build,
            ):
                for _ in build.attempts():
                    scheduler.run(build, list(project.goals([pair]).values()))
                remove_orphans(project, build, [pair])
        except NgbuildError as error:
            return TaskFailed(str(error))
        print(listener.summary(), flush=True)
        if build.errors:  # which the listener has shown
            return TaskFailed(f"{shown(project.artifact(pair))} could not be built")
    return None


class _InStore(UptodateCalculator):  # type: ignore[misc]
    """The store decides, as doit's records go by time stamps and do not survive a kill."""

    def __init__(self, goals: Sequence[Goal], sources: Sequence[Path] = ()) -> None:
        self._goals, self._sources = goals, sources
        self.has_passed = False

    def passes(self) -> bool:
        self.has_passed = all(_is_current(*goal) for goal in self._goals)
        return self.has_passed

    def __repr__(self) -> str:
        return "ngbuild's store (`ngbuild explain` says what changed)"

    def setup(self, dep_manager: Dependency, tasks_dict: Mapping[str, Task]) -> None:
        self._database = dep_manager

    def __call__(self, task: Task) -> bool:
        # The tasks are in order by now, so each file needs one name only, and guesses can go.
        specs = [project.models[model] for project, (model, _) in self._goals]
        named = [x.source for x in specs if isinstance(x.source, Path) and not is_folder(x.source)]
        named += [path for spec in specs for path in spec.needs if not path.is_dir()]
        task.file_dep = set(map(os.path.relpath, (*named, *filter(Path.is_file, self._sources))))
        task.targets = list(dict.fromkeys(map(os.path.relpath, task.targets)))
        if self.passes():
            self._database.save_success(task)  # `ngbuild build` may have done the work
        return self.has_passed


def _is_current(project: Project, pair: Pair) -> bool:
    try:
        (goal,), remote = project.goals([pair]).values(), project.remote.overridden()
        remote = remote if remote.is_writable else RemoteSettings()  # to upload what it lacks
        with building(None, Listener(), remote=remote) as build:
            is_done = scheduler.finish_from_store(build, goal)
    except NgbuildError:  # the task will say so
        return False
    return is_done and not build.errors


class _Removal(PythonAction):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        super().__init__(withdraw, [folder])

    def __str__(self) -> str:
        return f"remove {shown(self.args[0])}"
