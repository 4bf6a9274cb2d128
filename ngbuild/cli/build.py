"""Build models into artifacts/MODEL/TARGET, beside the pipeline file.

Only what a change touched is redone. The rest comes from the store.

examples:
  ngbuild build                          every model in pipeline.yaml, for its own targets
  ngbuild build resnet18 -t x86-64-v3    one model, for one target
  ngbuild build net.onnx -d batch=1      a file, with no pipeline, into artifacts/net/cpu
  ngbuild build --check                  fail if an artifact is out of date, as in CI
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ngbuild import runtime
from ngbuild.cli import exit_status
from ngbuild.cli.progress import display, in_units
from ngbuild.cli.remote import add_remote, remote_of
from ngbuild.cli.selection import add_selection, select, shown
from ngbuild.cli.summary import Account, summarised
from ngbuild.engine.build import Mode, Outcome
from ngbuild.engine.cluster import cluster_named
from ngbuild.engine.session import building
from ngbuild.errors import PipelineError
from ngbuild.formats import MANIFEST
from ngbuild.frontends.torch.checkpoint import CONFIG
from ngbuild.tasks import scheduler
from ngbuild.tasks.artifact import is_published
from ngbuild.tasks.orphans import orphans, remove_orphans

_SWOLLEN, _NOTABLE = 1.25, 1 << 20  # an artifact's size over its source's weights, and their bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a name in the pipeline file, or a source")
    add_selection(parser)
    add("-j", "--jobs", type=_jobs, metavar="N", help="tasks to run at once (default: usable CPUs)")
    add("--report", type=Path, metavar="FILE", help="write each task's status and reason as JSON")
    add("--summary", type=Path, metavar="FILE", help="append what was rebuilt and why, as Markdown")
    add("--scheduler", metavar="ADDRESS", help="run tasks on the workers of a Dask scheduler")
    add_remote(parser)
    add("--check", action="store_true", help="change nothing; exit 1 if an artifact is out of date")
    add("--refresh", action="store_true", help="ask the hub again which commit hf:// sources mean")
    add("-q", "--quiet", action="store_true", help="show only notices, errors and the closing line")


def run(arguments: argparse.Namespace) -> int:
    with summarised(arguments.summary) as account:
        return _build(arguments, account)


def _build(arguments: argparse.Namespace, account: Account) -> int:
    project, pairs = select(arguments, arguments.models)
    if arguments.report and arguments.report.is_dir():
        raise PipelineError(f"--report needs a file, and {arguments.report} is a folder")
    new_goals = partial(project.goals, pairs, publish=not arguments.check)
    goals = new_goals(arguments.refresh)
    cluster, remote = cluster_named(arguments.scheduler), remote_of(arguments, project.remote)
    mode = Mode.TRIAL if arguments.check else Mode.BUILD
    is_quiet = arguments.quiet or arguments.check
    with (
        display(is_quiet) as listener,
        building(
            project.folder, listener, arguments.jobs, mode, cluster=cluster, remote=remote
        ) as build,
    ):
        account.build = build
        try:
            for attempt in build.attempts():
                goals = new_goals() if attempt else goals
                scheduler.run(build, list(goals.values()))
        finally:
            if arguments.report:
                arguments.report.parent.mkdir(parents=True, exist_ok=True)
                arguments.report.write_text(report(list(build.outcomes.values())))
        if not arguments.check:
            remove_orphans(project, build, pairs)
        left_over = orphans(project, build.site.store, pairs) if arguments.check else {}
        stale = [
            project.artifact(pair)
            for pair, goal in goals.items()
            if arguments.check
            and goal.done
            and not is_published(build.site.store, goal.done.outputs, project.artifact(pair))
        ]
        # Read now, as the store may not keep them past the build.
        written = {
            project.artifact(pair): _size(build.site.store.blob(goal[MANIFEST]))
            for pair, goal in goals.items()
            if goal.done and build.outcomes[goal].status == "ran" and not is_quiet
        }
    problems = [f"{shown(folder)} is out of date" for folder in stale]
    problems += [f"{shown(folder)} is left over: {why}" for folder, why in left_over.items()]
    account.problems += problems
    for problem in problems:
        print(problem)
    if not arguments.check:
        for folder, size in written.items():
            print(f"built {shown(folder)} ({size})")
        print(listener.summary())
    elif not problems and not build.errors:
        print("all artifacts are up to date")
    return exit_status(build.errors) or int(bool(problems))


def _size(path: Path) -> str:
    from ngbuild.runtime.manifest import Manifest

    manifest = Manifest.parse(path.read_bytes())
    size, made = sum(file.size for file in manifest.files.values()), manifest.provenance
    source = made["source"].get("weight_bytes", 0)
    if manifest.backend != "cpu" or not _NOTABLE < source < size / _SWOLLEN:
        return in_units(size)
    advice = "; `prefer: size` may save some" * (made["options"]["prefer"] != "size")
    return f"{in_units(size)}, from {in_units(source)} of weights{advice}"


def artifact_of(arguments: argparse.Namespace, model: str) -> Path:
    """For commands that take one model: its artifact, built first unless `model` names one."""
    if os.path.isfile(os.path.join(model, MANIFEST)):
        return Path(model)
    if "/" in model and os.path.isdir(model) and not os.path.isfile(os.path.join(model, CONFIG)):
        best = runtime.load(model).folder
        print(f"{best} is the best target that runs here", file=sys.stderr)
        return best
    project, (pair, *_) = select(arguments, [model])
    with (
        display(quiet=True) as listener,
        building(project.folder, listener, remote=project.remote.overridden()) as build,
    ):
        for _ in build.attempts():
            scheduler.run(build, list(project.goals([pair]).values()))
    if status := exit_status(build.errors):
        raise SystemExit(status)  # the listener has shown why
    if listener.counts["ran"]:
        listener.say(f"built {shown(project.artifact(pair))}: {listener.summary()}")
    return project.artifact(pair)


def report(outcomes: Iterable[Outcome]) -> str:
    tasks = [
        {
            "name": outcome.name,
            "stage": outcome.stage,
            "status": outcome.status,
            "seconds": round(outcome.seconds, 6),
            "reason": outcome.reason,
            **({"worker": outcome.worker} if outcome.worker else {}),
        }
        for outcome in outcomes
    ]
    return json.dumps({"tasks": tasks}, indent=1) + "\n"


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 1024")
    return int(text)
